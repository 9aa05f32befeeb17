package name

import "strings"

// Internal is the domain of what brokers keep for themselves. ParseTopic and Validate
// refuse it, so no client can name such a topic.
const Internal Domain = "internal"

// GroupLog names the topic that holds the offsets and members of a namespace's groups.
func GroupLog(n Namespace) Topic { return Topic{Domain: Internal, Namespace: n, Local: "groups"} }

// ParseStoredTopic is ParseTopic for a name from the cluster's own records, which
// may be Internal.
func ParseStoredTopic(s string) (Topic, error) {
	path, internal := strings.CutPrefix(s, string(Internal)+"://")
	if !internal {
		return ParseTopic(s)
	}
	t, err := ParseTopic(string(Persistent) + "://" + path)
	if err != nil {
		return Topic{}, err
	}
	t.Domain = Internal
	return t, nil
}
