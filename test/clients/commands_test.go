//go:build clients

package clients

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// lackingPrefix opens the answer of a route that gives a reason for lacking. A
// path that the server has never heard of is answered otherwise.
const lackingPrefix = "This is not supported by geminga. "

// wholeGroups are the groups of which no command may be left out.
var wholeGroups = []string{
	"clusters", "tenants", "namespaces", "topics", "topicPolicies", "schemas",
	"brokers", "bookies", "broker-stats", "resource-quotas", "ns-isolation-policy",
}

// script runs testdata/commands.txt, which explains its own format.
type script struct {
	tool      adminTool
	recorder  *recorder
	client    pulsar.Client
	variables map[string]string
	outcomes  outcomes
}

// checkEveryCommand runs every command of pulsar-admin, and compares the outcomes with the docs.
func checkEveryCommand(t *testing.T, classpath string, java func(...string) []string) {
	// Grants are in force, and a caller with no certificate is a superuser.
	server := harness.Start(t, harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "tls"),
		harness.Set("authorizationEnabled", "true"), harness.Set("anonymousUserRole", superuser), harness.Set("superUserRoles", superuser),
		harness.Set("brokerDeleteInactiveTopicsEnabled", "false"),
		harness.Set("managedLedgerOffloadDriver", "filesystem"), harness.Set("fileSystemURI", "file://"+t.TempDir()))
	var bookies struct{ Bookies []struct{ BookieID string } }
	must(t, json.Unmarshal([]byte(server.MustDo(t, "GET", "/admin/v2/bookies/all", "")), &bookies))
	jars := filepath.SplitList(classpath)
	s := script{
		recorder: startRecorder(t, server.HTTPURL), client: server.Client(t), outcomes: outcomes{},
		variables: map[string]string{
			"broker": strings.TrimPrefix(server.HTTPURL, "http://"),
			"bookie": bookies.Bookies[0].BookieID,
			"jar":    jars[slices.IndexFunc(jars, func(jar string) bool { return strings.Contains(jar, "pulsar-client-admin-api") })],
		},
	}
	s.tool = startAdminTool(t, java("AdminDriver", s.recorder.URL))

	text, err := os.ReadFile("testdata/commands.txt")
	must(t, err)
	for i, line := range strings.Split(string(text), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		if err := s.runLine(os.Expand(line, func(name string) string { return s.variables[name] })); err != nil {
			t.Errorf("commands.txt:%d: %v", i+1, err)
		}
	}
	if status, _ := server.AwaitExit(t); status != 0 {
		t.Errorf("the last command shuts the server down, which exited with %d", status)
	}
	for _, group := range wholeGroups {
		for command := range strings.FieldsSeq(s.tool.run("? " + group)) {
			if _, ran := s.outcomes[group][command]; !ran {
				t.Errorf("commands.txt does not run %s %s", group, command)
			}
		}
	}
	if !t.Failed() {
		s.outcomes.compareWithDocs(t)
	}
}

func (s *script) runLine(line string) error {
	command, expected, checked := strings.Cut(line, " => ")
	var wanted []string
	if checked {
		wanted = strings.Split(expected, " && ")
	}
	switch words := strings.Fields(command); words[0] {
	case "policy":
		var errs []error
		for group := range strings.SplitSeq(words[1], ",") {
			errs = append(errs, s.runPolicy(group, words[2], words[3:], wanted))
		}
		return errors.Join(errs...)
	case "publish":
		return s.publish(words[1], words[2])
	case "eventually":
		harness.EventuallyEvery(s.tool.T, 100*time.Millisecond, func() error { return s.run(words[1:], wanted) })
		return nil
	default:
		return s.run(words, wanted)
	}
}

func (s *script) runPolicy(group, name string, options, wanted []string) error {
	get := "get-" + name
	if len(options) > 0 && strings.HasPrefix(options[0], "get=") {
		get, options = strings.TrimPrefix(options[0], "get="), options[1:]
	}
	target := []string{"acme/policies/topic"}
	if group == "namespaces" {
		target = []string{"acme/policies"}
	}
	// These say whose policy is meant, so they come last and go to every command.
	if i := slices.IndexFunc(options, func(o string) bool { return o == "--global" || o == "--subscription" }); i >= 0 {
		options, target = options[:i], append(target, options[i:]...)
	}
	var gone []string
	for _, text := range wanted {
		gone = append(gone, "!"+text)
	}
	command := func(verb string) []string { return append([]string{group, verb}, target...) }
	return errors.Join(
		s.run(append(command("set-"+name), options...), nil),
		s.run(command(get), wanted),
		s.run(command("remove-"+name), nil),
		s.run(command(get), gone),
	)
}

func (s *script) publish(topic, count string) error {
	n, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	producer, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	if err != nil {
		return err
	}
	defer producer.Close()
	for i := range n {
		id, err := producer.Send(s.tool.Context(), &pulsar.ProducerMessage{Key: fmt.Sprint(i), Payload: fmt.Append(nil, "message-", i)})
		if err != nil {
			return err
		}
		s.variables["ledger"] = fmt.Sprint(id.LedgerID())
	}
	return nil
}

// run notes a command's outcome, and returns an error if that is neither a
// success that prints what is wanted nor a 501 with a reason.
func (s *script) run(words, wanted []string) error {
	command := strings.Join(words, " ")
	output, ok := s.tool.try(command)
	seen := s.recorder.take()
	// One command does not wait for its answer.
	for deadline := time.Now().Add(harness.Patience); ok && len(seen) == 0 && time.Now().Before(deadline); seen = s.recorder.take() {
		time.Sleep(10 * time.Millisecond)
	}
	outcome, err := judge(ok, seen)
	s.outcomes.add(words[0], words[1], outcome)
	if err == nil && len(wanted) > 0 {
		err = prints(ok, output, wanted)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\nanswers: %+v\noutput: %.1000s", command, err, seen, output)
	}
	return nil
}

// judge returns an outcome as the docs give it.
func judge(ok bool, seen []exchange) (string, error) {
	outcome := works
	for _, e := range seen {
		if reason, lacks := strings.CutPrefix(e.Reason, lackingPrefix); lacks && e.Status == http.StatusNotImplemented {
			return "501. " + reason, nil
		}
		if e.Status >= http.StatusBadRequest {
			return "", errors.New("it was refused, and not for a reason that says what geminga lacks")
		}
		for _, header := range e.Warnings {
			warning, err := strconv.Unquote(strings.TrimPrefix(header, "299 - "))
			if err != nil {
				return "", fmt.Errorf("the warning is malformed: %w", err)
			}
			outcome = "Accepted with a warning: " + warning
		}
	}
	switch {
	case !ok:
		return "", errors.New("it failed")
	case len(seen) == 0:
		return "", errors.New("it sent no request")
	}
	return outcome, nil
}

func prints(ok bool, output string, wanted []string) error {
	if !ok {
		return errors.New("it should work")
	}
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), "") }
	for _, want := range wanted {
		if text, absent := strings.CutPrefix(want, "!"); strings.Contains(squeeze(output), squeeze(text)) == absent {
			return fmt.Errorf("want %s", want)
		}
	}
	return nil
}
