package config

import (
	"fmt"
	"slices"
	"strings"
)

// guard is a group of Pulsar's keys that ask for a protection geminga lacks.
// Starting without it would leave the operator believing that it is there.
type guard struct {
	feature string
	when    trigger
	keys    []string
}

// trigger recognises the values that ask for a guard's feature.
type trigger struct {
	description string
	remedy      string
	matches     func(value string) bool
	// while, if not nil, says whether the key would have any effect in Pulsar.
	while func(Auth) bool
}

func when(description, remedy string, matches func(string) bool) trigger {
	return trigger{description: description, remedy: remedy, matches: matches}
}

// whenNot fires on anything but Pulsar's default.
func whenNot(usual string) trigger {
	return when("is not "+usual[strings.LastIndex(usual, ".")+1:], "leave it empty", func(v string) bool { return !strings.EqualFold(v, usual) })
}

func (t trigger) with(what string, while func(Auth) bool) trigger {
	t.description, t.while = t.description+", with "+what+" on", while
	return t
}

func authenticating(t trigger) trigger {
	return t.with("authentication", func(a Auth) bool { return a.Enabled })
}

// A switch counts as on unless it is plainly off, so "yes" is not taken for false.
var (
	whenOn  = when("is on", "set it to false", func(v string) bool { return !strings.EqualFold(v, "false") })
	whenSet = when("is set", "leave it empty", func(string) bool { return true })
	// Pulsar takes a URL with no scheme for ZooKeeper's. Its own standalone
	// uses the two local stores, whose place embedded etcd takes.
	whenRemote = when("names a server", "leave it empty", func(v string) bool {
		return !strings.HasPrefix(v, "rocksdb:") && !strings.HasPrefix(v, "memory:")
	})
)

var guards = []guard{
	{"Java's key stores in place of PEM files", whenOn, []string{"tlsEnabledWithKeyStore"}},
	{"a Java plug-in for TLS", whenNot("org.apache.pulsar.common.util.DefaultPulsarSslFactory"), []string{"sslFactoryPlugin"}},
	{"a Java plug-in for TLS", whenSet, []string{"tlsFactoryClassName"}},
	{"a Java plug-in for authorization", authenticating(whenNot("org.apache.pulsar.broker.authorization.PulsarAuthorizationProvider")),
		[]string{"authorizationProvider"}},
	{"proxies that speak for their clients", authenticating(whenSet), []string{"proxyRoles"}},
	{"other names for the settings of tokens", authenticating(whenSet), []string{"tokenSettingPrefix"}},
	{"a refusal of HTTP requests that name no method of authentication", authenticating(whenOn), []string{"strictAuthMethod"}},
	{"roles to be hidden in logs", authenticating(whenNot("NONE")), []string{"authenticationRoleLoggingAnonymizer"}},
	{"issuers that Kubernetes names", whenNot("DISABLED").with("OpenID Connect", func(a Auth) bool { return a.Uses(OpenIDProvider) }),
		[]string{"openIDFallbackDiscoveryMode"}},
	{"Java plug-ins that may guard or filter messages", whenSet, []string{
		"brokerInterceptors", "brokerEntryPayloadProcessors", "entryFilterNames"}},
	{"a metadata store other than that of metadataStoreUrl, such as ZooKeeper or Oxia", whenRemote, []string{
		"configurationMetadataStoreUrl", "zookeeperServers", "configurationStoreServers",
		"globalZookeeperServers", "zkServers", "metadataServiceUri", "bookkeeperMetadataServiceUri"}},
}

// serverGuards are about the traffic between nodes, of which standalone has none.
var serverGuards = []guard{
	{"a refusal to write on too few racks", whenOn, []string{"bookkeeperClientEnforceMinNumRacksPerWriteQuorum", "enforceMinNumRacksPerWriteQuorum"}},
	{"a second file of settings for the metadata store, which may turn on TLS", whenSet, []string{"metadataStoreConfigPath"}},
}

func guardsOf(mode Mode) []guard {
	if mode == Server {
		return slices.Concat(guards, serverGuards)
	}
	return guards
}

func (l *loader) checkGuards(a Assignment) error {
	if a.Value == "" {
		return nil
	}
	if err := refuseOffloadCredentials(a); err != nil {
		return err
	}
	key := fold(a.Key)
	for _, g := range guardsOf(l.mode) {
		guarded := slices.ContainsFunc(g.keys, func(k string) bool { return fold(k) == key })
		if guarded && g.when.matches(a.Value) && (g.when.while == nil || g.when.while(l.settings.Auth)) {
			return fmt.Errorf("%s (%s) asks for %s, which geminga does not support; %s to run without that",
				a.Key, a.Source, g.feature, g.when.remedy)
		}
	}
	return l.checkSpelling(a)
}

// checkSpelling stops a slip of the finger from leaving a server open.
func (l *loader) checkSpelling(a Assignment) error {
	key := fold(a.Key)
	for name, on := range map[string]bool{"authenticationEnabled": l.settings.Auth.Enabled, "authorizationEnabled": l.settings.Auth.Authorization} {
		if !on && key != fold(name) && whenOn.matches(a.Value) && editDistance(key, fold(name)) <= 2 {
			return fmt.Errorf("%s (%s) is not a setting; did you mean %s?", a.Key, a.Source, name)
		}
	}
	return nil
}

// alwaysOn lists BookKeeper's switches that trade durability for speed.
var alwaysOn = map[string]string{
	fold("journalSyncData"):  "geminga always syncs the journal before it confirms a message",
	fold("journalWriteData"): "geminga always writes messages to the journal",
}

// applyForeign deals with a key that is not in the table. Its value is never
// shown, since it may be a secret.
func (l *loader) applyForeign(a Assignment) {
	if reason, ok := alwaysOn[fold(a.Key)]; ok {
		if !strings.EqualFold(a.Value, "true") {
			l.warn("%s=false (%s) is not honoured: %s", a.Key, a.Source, reason)
		}
		return
	}
	if fold(a.Key) == fold("transactionCoordinatorEnabled") && whenOn.matches(a.Value) {
		l.warn("%s=true (%s) is not honoured: geminga has no transactions, and refuses a client that asks for one", a.Key, a.Source)
		return
	}
	l.unused = append(l.unused, a.Key)
}

// describeUnused lists keys in one line, with likely misspellings first.
func describeUnused(keys []string) string {
	var misspelt, others []string
	for _, key := range keys {
		if meant, ok := nearestSetting(key); ok {
			misspelt = append(misspelt, fmt.Sprintf("%s (did you mean %s?)", key, meant))
		} else {
			others = append(others, key)
		}
	}
	what := "1 setting"
	if len(keys) > 1 {
		what = fmt.Sprintf("%d settings", len(keys))
	}
	return fmt.Sprintf("ignoring %s that geminga has no use for: %s", what, strings.Join(append(misspelt, others...), ", "))
}

// nearestSetting returns the setting that is at most two edits from key.
func nearestSetting(key string) (string, bool) {
	nearest, best := "", 3
	key = fold(key)
	if _, known := byKey[key]; known {
		return "", false
	}
	for _, def := range settings() {
		name := fold(def.name)
		if len(name)-len(key) >= best || len(key)-len(name) >= best {
			continue
		}
		if d := editDistance(key, name); d < best {
			nearest, best = def.name, d
		}
	}
	return nearest, nearest != ""
}

// editDistance is Levenshtein's, over bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
