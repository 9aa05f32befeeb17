package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/base/name"
	"geminga/internal/front/view"
)

const (
	// maxPeeked and maxPeekedBytes are the route's limits on a page and on a value.
	maxPeeked      = 500
	maxPeekedBytes = 1 << 20
	// shownBytes keeps a message to about a line of a table.
	shownBytes = 200

	peekHelp = "Keys and values are decoded by the topic's schema. The table cuts long ones short, and --json has up to 1 MiB of each. Nothing is changed."
)

// peeked is a message, and the topic or partition that has it.
type peeked struct {
	Topic string `json:"topic"`
	view.Message
}

type peekFlags struct {
	count int
	raw   bool
}

func (f *peekFlags) add(cmd *cobra.Command) {
	cmd.Flags().IntVarP(&f.count, "count", "n", 10, fmt.Sprintf("show up to `N` messages, at most %d", maxPeeked))
	cmd.Flags().BoolVar(&f.raw, "raw", false, "do not decode; give the stored bytes in Base64")
}

func (f *peekFlags) check() error {
	if f.count < 1 || f.count > maxPeeked {
		return usageErrorf("--count must be from 1 to %d; geminga consume reads any number", maxPeeked)
	}
	return nil
}

// read returns up to n messages of a log, oldest first. A page may be short, so it follows them.
func (f *peekFlags) read(a *action, log name.Topic, start url.Values, n int) (found []peeked, _ error) {
	backward, size := start.Get("from") == latest, shownBytes
	if a.asJSON {
		size = maxPeekedBytes
	}
	for query := start; len(found) < n; {
		var page view.Messages
		path := fmt.Sprintf("%s/messages?%s&limit=%d&maxBytes=%d&decode=%t", topicViewPath(log), query.Encode(), n-len(found), size, !f.raw)
		if err := a.get(path, &page); err != nil {
			return nil, err
		}
		var more []peeked
		for _, m := range page.Messages {
			more = append(more, peeked{log.String(), m})
		}
		if backward {
			found, query = append(more, found...), url.Values{"page": {page.Older}}
		} else {
			found, query = append(found, more...), url.Values{"page": {page.Newer}}
		}
		if backward && page.Older == "" || !backward && page.AtEnd {
			break
		}
	}
	return found, nil
}

func newTopicPeekCommand() *cobra.Command {
	var flags peekFlags
	var from string
	cmd := newAction(&cobra.Command{
		Use: "peek TOPIC", Short: "Show a topic's newest messages, or those from a position on",
		Long: "Show a topic's newest messages, or those from a position on. Partitions are merged by publish time.\n\n" + peekHelp + "\n\n" + positionHelp,
		Example: examples("geminga topics peek orders", "geminga topics peek orders --from 2h --count 50",
			"geminga topics peek orders --from 7:3 --count 1 --json"),
	}, onTopic(func(a *action, t name.Topic) error {
		start, err := parseLogPosition("--from", from)
		if err = cmp.Or(err, flags.check()); err != nil {
			return err
		}
		logs, err := a.logsAt(t, start)
		if err != nil {
			return err
		}
		var all []peeked
		for _, log := range logs {
			found, err := flags.read(a, log, peekQuery(start), flags.count)
			if err != nil {
				return err
			}
			if all = mergeByTime(all, found); start.end == latest {
				all = all[max(len(all)-flags.count, 0):]
			} else {
				all = all[:min(len(all), flags.count)]
			}
		}
		return showPeeked(a, all, len(logs) > 1)
	}))
	flags.add(cmd)
	cmd.Flags().StringVar(&from, "from", latest, "start at this `POSITION`; latest gives the newest messages")
	return cmd
}

func peekQuery(p logPosition) url.Values {
	switch {
	case p.end != "":
		return url.Values{"from": {p.end}}
	case p.id != nil:
		return url.Values{"from": {p.messageID()}}
	}
	return url.Values{"time": {strconv.FormatInt(p.time.UnixMilli(), 10)}}
}

// mergeByTime keeps the order within each list, which producers' clocks may contradict.
func mergeByTime(a, b []peeked) (merged []peeked) {
	for len(a) > 0 && len(b) > 0 {
		if b[0].PublishTime < a[0].PublishTime {
			merged, b = append(merged, b[0]), b[1:]
		} else {
			merged, a = append(merged, a[0]), a[1:]
		}
	}
	return slices.Concat(merged, a, b)
}

func newSubscriptionPeekCommand() *cobra.Command {
	var flags peekFlags
	cmd := newAction(&cobra.Command{
		Use: "peek TOPIC SUBSCRIPTION", Aliases: []string{"peek-messages"}, Short: "Show the start of a subscription's backlog",
		Long: "Show the start of a subscription's backlog, one partition after another. A batch is shown whole, even if part of it " +
			"has been acknowledged.\n\n" + peekHelp,
		Example: examples("geminga subscriptions peek orders billing", "geminga subscriptions peek orders billing --count 1 --json"),
	}, onSubscription(func(a *action, s subscriptionName) error {
		if err := flags.check(); err != nil {
			return err
		}
		// The route would take a subscription that is missing for one at the earliest message.
		if _, err := a.subscriptionStats(s); err != nil {
			return err
		}
		logs, err := a.logsOf(s.topic)
		var all []peeked
		for i := 0; err == nil && i < len(logs) && len(all) < flags.count; i++ {
			all, err = flags.readBacklog(a, subscriptionName{logs[i], s.name}, all)
		}
		if err != nil {
			return err
		}
		return showPeeked(a, all, len(logs) > 1)
	}))
	flags.add(cmd)
	return cmd
}

// readBacklog appends to all. Pulsar's route knows which entries are in a backlog, and ours can decode them.
func (f *peekFlags) readBacklog(a *action, s subscriptionName, all []peeked) ([]peeked, error) {
	var entry string
	client := a.client
	client.heard = func(header http.Header) { entry = header.Get("X-Pulsar-Message-ID") }
	// ahead is what has been read beyond the last entry. The next one is usually there.
	var ahead []peeked
	elsewhere := func(m peeked) bool { return !strings.HasPrefix(m.ID+":", entry+":") }
	for n := 1; len(all) < f.count; n++ {
		err := client.call(a.cmd.Context(), http.MethodGet, fmt.Sprintf("%s/position/%d", s.path(), n), nil, nil)
		if httpStatus(err) == http.StatusNotFound {
			break
		}
		if err == nil && (len(ahead) == 0 || elsewhere(ahead[0])) {
			ahead, err = f.read(a, s.topic, url.Values{"from": {entry}}, f.count-len(all))
		}
		if err != nil {
			return nil, err
		}
		for len(ahead) > 0 && !elsewhere(ahead[0]) {
			all, ahead = append(all, ahead[0]), ahead[1:]
		}
	}
	return all, nil
}

func showPeeked(a *action, all []peeked, partitioned bool) error {
	rows := table{{"PARTITION", "ID", "PUBLISHED", "KEY", "PROPERTIES", "VALUE"}}
	for _, m := range all {
		var properties []string
		for _, p := range m.Properties {
			properties = append(properties, p.Key+"="+p.Value)
		}
		value := cmp.Or(payloadCell(m.Value), "(null)")
		if m.Opaque != "" {
			value += " (" + m.Opaque + ")"
		}
		rows = append(rows, []string{
			m.Topic[strings.LastIndex(m.Topic, "-")+1:], m.ID, timeCell(m.PublishTime), payloadCell(m.Key),
			fmt.Sprintf("%.*s", shownBytes, strings.Join(properties, " ")), value,
		})
	}
	if !partitioned {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return a.show(append([]peeked{}, all...), rows)
}

func payloadCell(p *view.Payload) string {
	if p == nil {
		return ""
	}
	text := cmp.Or(p.Text, `""`)
	if p.Encoding == "base64" {
		text = "base64:" + p.Text
	}
	if p.Truncated {
		text += "... (" + byteSize(int64(p.Size)) + ")"
	}
	if p.Problem != "" {
		text += " (not decoded: " + p.Problem + ")"
	}
	return text
}
