package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Load returns the settings of a node, and warnings of one line each about what
// was asked for and will not happen.
func Load(mode Mode, src Sources) (Settings, []string, error) {
	all, err := src.assignments()
	if err != nil {
		return Settings{}, nil, err
	}
	l := loader{mode: mode, settings: Default(mode), sources: map[string]string{}}
	l.settings.Auth.Passwords, all = javaPasswords(src.Environment), winners(all)
	// Guards come second, since some depend on settings.
	for _, step := range []func(Assignment) error{l.apply, l.checkGuards} {
		for _, a := range all {
			if err := step(a); err != nil {
				return Settings{}, nil, err
			}
		}
	}
	if err := l.settleTLS(all); err != nil {
		return Settings{}, nil, err
	}
	if err := l.fitMemory(src.Host); err != nil {
		return Settings{}, nil, err
	}
	if err := l.checkCombinations(); err != nil {
		return Settings{}, nil, err
	}
	l.warnOfIdleOffload()
	if len(l.unused) > 0 {
		l.warnings = append(l.warnings, describeUnused(l.unused))
	}
	return l.settings, l.warnings, nil
}

var separators = strings.NewReplacer("_", "", "-", "", ".", "")

// fold makes logLevel, LOG_LEVEL and log-level one key.
func fold(key string) string { return strings.ToLower(separators.Replace(key)) }

// byKey indexes the table by folded name and alias.
var byKey = func() map[string]setting {
	index := map[string]setting{}
	for _, def := range settings() {
		index[fold(def.name)] = def
		if def.alias != "" {
			index[fold(def.alias)] = def
		}
	}
	return index
}()

// winners keeps the last assignment to each key, in order of first mention.
// Only that one is judged, so that --set can override a file's mistake.
func winners(all []Assignment) []Assignment {
	var kept []Assignment
	position := map[string]int{}
	for _, a := range all {
		key := fold(a.Key)
		if def, ok := byKey[key]; ok {
			key = fold(def.name)
		}
		a.Value = unquote(strings.TrimSpace(a.Value))
		if i, ok := position[key]; ok {
			kept[i] = a
			continue
		}
		position[key] = len(kept)
		kept = append(kept, a)
	}
	return kept
}

func unquote(text string) string {
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		return text[1 : n-1]
	}
	return text
}

// loader gathers the outcome of assignments.
type loader struct {
	mode     Mode
	settings Settings
	sources  map[string]string // By setting name, for those that were given.
	unused   []string
	warnings []string
}

func (l *loader) apply(a Assignment) error {
	if a.Value == "" {
		return nil // Pulsar's files list many keys with no value, meaning the default.
	}
	def, ok := byKey[fold(a.Key)]
	if !ok {
		l.applyForeign(a)
		return nil
	}
	if def.serverOnly && l.mode == Standalone {
		l.unused = append(l.unused, a.Key)
		return nil
	}
	if def.alwaysBounded && (a.Value == "0" || a.Value == "-1") {
		l.warn("%s=%s (%s) is not honoured: geminga always bounds this memory, and uses %s MiB unless memory is short",
			def.name, a.Value, a.Source, def.fallback)
		return nil
	}
	if err := def.value.set(&l.settings, a.Value); err != nil {
		if def.value.private {
			return fmt.Errorf("%s (%s) must be %s%s", def.name, a.Source, def.value.accepts, urlHint(a.Value))
		}
		return fmt.Errorf("%s (%s) is %s, but must be %s%s",
			def.name, a.Source, quote(a.Value), def.value.accepts, commentHint(a.Value))
	}
	l.sources[def.name] = a.Source
	return nil
}

func commentHint(value string) string {
	if strings.Contains(value, "#") {
		return "; a comment needs a line of its own"
	}
	return ""
}

// urlHint says what is wrong with a metadata URL, without showing it.
func urlHint(url string) string {
	if strings.HasPrefix(url, "etcd:") {
		return "; give a user and password as metadataStoreUser and metadataStorePassword"
	}
	return "; ZooKeeper and Oxia are not supported"
}

func (l *loader) warn(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

// cite names a setting, its value and its source.
func (l *loader) cite(name string, value any) string {
	source, ok := l.sources[name]
	if !ok {
		source = "the default"
	}
	return fmt.Sprintf("%s=%v (%s)", name, value, source)
}

// checkCombinations refuses values that are valid only when taken alone.
func (l *loader) checkCombinations() error {
	s := &l.settings
	advertised, _ := netip.ParseAddr(s.AdvertisedAddress) // A host name gives the zero Addr.
	switch {
	case s.DeletionFrozen && l.sources[FreezeSetting] != dynamicSource:
		return fmt.Errorf("%s would freeze only this node; leave it out, and set it with pulsar-admin brokers update-dynamic-config",
			l.cite(FreezeSetting, s.DeletionFrozen))
	case advertised.IsUnspecified():
		return fmt.Errorf("%s is not an address that clients can connect to; name this host, or leave it unset",
			l.cite("advertisedAddress", s.AdvertisedAddress))
	case s.PublishBufferSize < 2*int64(s.MaxMessageSize):
		return fmt.Errorf("%s must hold at least two messages of %s",
			l.cite("maxMessagePublishBufferSizeInMB", s.PublishBufferSize>>20), l.cite("maxMessageSize", s.MaxMessageSize))
	case s.LedgerMinAge > s.LedgerMaxAge:
		return fmt.Errorf("%s must not exceed %s",
			l.cite("managedLedgerMinLedgerRolloverTimeMinutes", int64(s.LedgerMinAge.Minutes())),
			l.cite("managedLedgerMaxLedgerRolloverTimeMinutes", int64(s.LedgerMaxAge.Minutes())))
	case (s.RetentionMinutes == 0) != (s.RetentionMB == 0):
		return fmt.Errorf("%s with %s would retain nothing; set both, using -1 for no limit",
			l.cite("defaultRetentionTimeInMinutes", s.RetentionMinutes), l.cite("defaultRetentionSizeInMB", s.RetentionMB))
	case !slices.Contains(s.SplitAlgorithms, s.SplitAlgorithm):
		return fmt.Errorf("%s must be among %s",
			l.cite("defaultNamespaceBundleSplitAlgorithm", s.SplitAlgorithm), l.cite("supportedNamespaceBundleSplitAlgorithms", join(s.SplitAlgorithms, ",")))
	}
	if err := s.Offload.Store.Check(); err != nil {
		return err
	}
	if err := l.checkListeners(); err != nil {
		return err
	}
	if err := l.checkAuth(); err != nil {
		return err
	}
	if l.mode == Standalone {
		return l.checkStandalone()
	}
	return l.checkCredentials()
}

func (l *loader) checkCredentials() error {
	for _, pair := range [][2]string{
		{"metadataStoreTlsCertificateFilePath", "metadataStoreTlsKeyFilePath"},
		{"metadataStoreUser", "metadataStorePassword"},
	} {
		for i, name := range pair {
			if source, other := l.sources[name], pair[1-i]; source != "" && l.sources[other] == "" {
				return fmt.Errorf("%s (%s) is no use without %s; set both, or neither", name, source, other)
			}
		}
	}
	return nil
}

func (l *loader) checkStandalone() error {
	if l.settings.MetadataURL != "" {
		return fmt.Errorf("metadataStoreUrl (%s) names an external metadata store, and standalone has its own; leave it empty, or run geminga server",
			l.sources["metadataStoreUrl"])
	}
	for _, quorum := range []struct {
		name string
		size int
	}{
		{"managedLedgerDefaultEnsembleSize", l.settings.EnsembleSize},
		{"managedLedgerDefaultWriteQuorum", l.settings.WriteQuorum},
		{"managedLedgerDefaultAckQuorum", l.settings.AckQuorum},
	} {
		if quorum.size > 1 {
			return fmt.Errorf("%s needs %d bookies, and standalone has one; set it to 1 to accept a single copy",
				l.cite(quorum.name, quorum.size), quorum.size)
		}
	}
	return nil
}
