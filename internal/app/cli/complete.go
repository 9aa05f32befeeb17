package cli

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"geminga/internal/base/name"
)

// completionTimeout bounds how long a shell hangs on the tab key.
const completionTimeout = 2 * time.Second

// argumentKinds says what NAME stands for, in the commands whose usage has it.
var argumentKinds = map[string]string{
	"brokers cordon": "BROKER", "brokers uncordon": "BROKER", "brokers drain": "BROKER", "bookies decommission": "BOOKIE",
}

// flagWords are the values of flags that take one of a few, by command and flag.
var flagWords = map[string][]string{
	"produce input": {"lines", "json", "raw"},
	"consume from":  {"earliest", "latest"},
	"consume type":  subscriptionTypes,
	"perf type":     subscriptionTypes,
}

var (
	subscriptionTypes = []string{"exclusive", "failover", "shared", "key_shared"}
	placeholder       = regexp.MustCompile(`(--\S+ )?\b[A-Z][A-Z|=]*\b(\.\.\.)?`)
)

// addCompletions completes arguments and flags by the placeholders in their
// usage, such as TOPIC, unless the command has its own way.
func addCompletions(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeName(cmd, argumentKind(cmd, len(args)), args, typed)
		}
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		kind, _ := pflag.UnquoteUsage(flag)
		complete := func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeName(cmd, kind, args, typed)
		}
		if words, ok := flagWords[shortPath(cmd)+" "+flag.Name]; ok {
			complete = cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
		} else if nameFinders[kind] == nil {
			return
		}
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // It fails if the flag has its own.
	})
}

func argumentKind(cmd *cobra.Command, index int) string {
	kinds := slices.DeleteFunc(placeholder.FindAllString(cmd.Use, -1), func(word string) bool { return strings.HasPrefix(word, "--") })
	if kind, ok := argumentKinds[shortPath(cmd)]; ok {
		kinds = []string{kind}
	}
	if len(kinds) == 0 {
		return ""
	}
	kind, repeats := strings.CutSuffix(kinds[min(index, len(kinds)-1)], "...")
	if index >= len(kinds) && !repeats {
		return ""
	}
	return kind
}

// completeName offers the names of a kind that start with what is typed. A
// failure offers nothing, since a shell has no place to show it.
func completeName(cmd *cobra.Command, kind string, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if kind == "FILE" {
		return nil, cobra.ShellCompDirectiveDefault
	}
	directive := cobra.ShellCompDirectiveNoFileComp
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var names []string
	for alternative := range strings.SplitSeq(kind, "|") {
		if find := nameFinders[alternative]; find != nil {
			names = append(names, find(nameQuery{ctx, cmd, args, typed})...)
		}
	}
	names = slices.DeleteFunc(names, func(found string) bool {
		return !strings.HasPrefix(found, typed) || !isShellWord(found)
	})
	slices.Sort(names)
	if len(names) == 1 && strings.HasSuffix(names[0], "/") {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return slices.Compact(names), directive
}

// isShellWord admits no name that a shell would act on. Other users choose
// names, and the scripts for bash and zsh pass words through eval.
func isShellWord(text string) bool {
	return text != "" && !strings.ContainsAny(text[:1], "-=") && !strings.HasPrefix(text, "_activeHelp_") &&
		!strings.ContainsFunc(text, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:=@+,", r)
		})
}

// A nameQuery is a command line up to the cursor.
type nameQuery struct {
	ctx   context.Context
	cmd   *cobra.Command
	args  []string
	typed string
}

// get asks the server that the command would call, and leaves result empty if it cannot.
func (q nameQuery) get(path string, query url.Values, result any) {
	var client adminClient
	twin := &cobra.Command{}
	client.addFlag(twin)
	q.cmd.Flags().Visit(func(flag *pflag.Flag) {
		_ = twin.Flags().Set(flag.Name, flag.Value.String()) // It lacks the flags that do not say whom to call.
	})
	twin.SetErr(&strings.Builder{})
	// Nothing tells which admin URL goes with a pulsar:// URL that was typed.
	if service := q.cmd.Flags().Lookup("url"); service != nil && service.Changed {
		if !strings.HasPrefix(service.Value.String(), "http") || twin.Flags().Set("admin-url", service.Value.String()) != nil {
			return
		}
	}
	if len(query) > 0 {
		path += "?" + query.Encode()
	}
	if twin.PreRunE(twin, nil) == nil {
		_ = client.call(q.ctx, http.MethodGet, path, nil, result)
	}
}

// topic returns the topic among the arguments.
func (q nameQuery) topic() (name.Topic, bool) {
	for i, arg := range q.args {
		if argumentKind(q.cmd, i) == "TOPIC" {
			topic, err := name.ParseTopic(arg)
			return topic, err == nil
		}
	}
	return name.Topic{}, false
}
