package config

import (
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

func TestReferencePageIsCurrent(t *testing.T) {
	const page = "../../../docs/settings.md"
	if *update {
		if err := os.WriteFile(page, []byte(Reference()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(page); err != nil || string(got) != Reference() {
		t.Fatalf("%s is stale (%v); run go test ./internal/base/config -update", page, err)
	}
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "broker.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, src Sources) (Settings, []string) {
	t.Helper()
	s, warnings, err := Load(src)
	if err != nil {
		t.Fatal(err)
	}
	return s, warnings
}

func TestNoTwoSettingsShareAField(t *testing.T) {
	if rows, fields := len(settings()), reflect.TypeFor[Settings]().NumField(); rows != fields {
		t.Fatalf("%d settings for %d fields", rows, fields)
	}
	owner := map[int]string{}
	for _, def := range settings() {
		var s Settings
		for _, text := range []string{"1", "1048576", "true", "partitioned", "error", "0.5"} {
			if def.value.set(&s, text) == nil {
				break
			}
		}
		for i := range reflect.ValueOf(s).NumField() {
			if reflect.ValueOf(s).Field(i).IsZero() {
				continue
			}
			if other, taken := owner[i]; taken {
				t.Errorf("%s and %s fill the same field", other, def.name)
			}
			owner[i] = def.name
		}
	}
	if len(owner) != len(settings()) {
		t.Errorf("%d fields were filled by %d settings", len(owner), len(settings()))
	}
}

func TestStrongerSourcesWin(t *testing.T) {
	var src Sources
	for i, strengthen := range []func(){
		func() { src.Files = append(src.Files, file(t, "brokerServicePort=9\nbrokerServicePort=1")) },
		func() { src.Files = append(src.Files, file(t, "brokerServicePort=2")) },
		func() { src.Environment = []string{"PULSAR_PREFIX_brokerServicePort=3", "brokerServicePort=9"} },
		func() { src.Environment = append([]string{"GEMINGA_BROKER_SERVICE_PORT=4"}, src.Environment...) },
		func() { src.Sets = []string{"brokerServicePort=bad", "brokerServicePort=5"} },
		func() { src.Flags = []Assignment{{"brokerServicePort", "6", "--pulsar-port"}} },
	} {
		strengthen()
		if s, warnings := mustLoad(t, src); s.PulsarPort != i+1 || len(warnings) > 0 {
			t.Errorf("step %d: port %d, warnings %q", i+1, s.PulsarPort, warnings)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "managedLedgerCacheSizeMB=3\nkeepAliveIntervalSeconds=7\nlogLevel=debug\njournalDirectories=/a,/é\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	want := Default()
	want.CacheSize, want.KeepAlive, want.LogLevel = 3<<20, 7*time.Second, slog.LevelDebug
	want.JournalDirs = []string{"/a", "/é"}
	for name, text := range map[string]string{
		"plain":          plain,
		"CRLF":           strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(plain, "\n", "\r"),
		"BOM":            "\ufeff" + plain,
		"UTF-16":         utf16,
		"Latin-1":        strings.ReplaceAll(plain, "é", "\xe9"),
		"escape":         strings.ReplaceAll(plain, "é", `\u00e9`),
		"no last break":  strings.TrimSpace(plain),
		"spaces":         strings.NewReplacer("=", " =\t", "\n", " \n  ", ",", " , ").Replace(plain),
		"no-break space": strings.ReplaceAll(plain, "=", "\u00a0=\u00a0"),
		"colons, quotes": strings.NewReplacer("=", `: "`, "\n", "\"\n").Replace(plain),
		"comments":       "# a comment \\\n" + plain + "\n  ! another\n",
		"continuation":   strings.ReplaceAll(plain, ",", ",\\\r\n    "),
		"empty values":   plain + "maxMessageSize=\nnumIOThreads=\nmetadataStoreUrl=\nwebServicePortTls= \n",
		"older name":     strings.ReplaceAll(plain, "journalDirectories", "journalDirectory"),
	} {
		got, warnings, err := Load(Sources{Files: []string{file(t, text)}})
		if err != nil || len(warnings) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %q, %v", name, got, warnings, err)
		}
	}
}

func TestRefusalsAreOneLineThatNamesTheSource(t *testing.T) {
	for line, want := range map[string]string{
		"maxMessageSize=5MB":                           `is "5MB", but must be a whole number of bytes`,
		"maxMessageSize=99999999999999999999":          "must be a whole number",
		"diskUsageThreshold=NaN":                       "above 0 and at most 1",
		"webServicePort=65536":                         "from 0 to 65535",
		"webServicePort=80 # web":                      "a comment needs a line of its own",
		"ledgerDirectories=/a # big disk":              "a comment needs a line of its own",
		"webServicePort=6650":                          "must differ",
		`clusterName=a\nb`:                             `is "a\nb"`,
		"allowAutoTopicCreation=no":                    "true or false",
		"allowAutoTopicCreationType=both":              "non-partitioned or partitioned",
		"advertisedAddress=pulsar://host:6650":         "no scheme or port",
		"advertisedAddress=0.0.0.0":                    "not an address that clients can connect to",
		"maxMessagePublishBufferSizeInMB=5":            "at least two messages",
		"managedLedgerMaxLedgerRolloverTimeMinutes=1":  "managedLedgerMinLedgerRolloverTimeMinutes=10 (the default)",
		"defaultRetentionTimeInMinutes=60":             "would retain nothing",
		"managedLedgerDefaultWriteQuorum=2":            "standalone has one",
		"authenticationEnabled=true":                   "asks for authentication",
		"AUTHORIZATION_ENABLED=yes":                    "asks for authorization",
		"brokerServicePortTls=6651":                    "asks for TLS",
		"advertisedListeners=a:pulsar+ssl://host:6651": "asks for TLS",
		"brokerDeduplicationEnabled=true":              "asks for deduplication",
		"transactionCoordinatorEnabled=true":           "asks for transactions",
		"metadataStoreUrl=zk1:2181":                    "external metadata store",
		"metadataStoreUrl=oxia://host:6648/broker":     "external metadata store",
		"export authenticationEnabled=true":            "not of the form name=value",
		`{"authenticationEnabled": true}`:              "not of the form name=value",
		"=1":                                           "not of the form name=value",
		`logLevel=\u12`:                                "not of the form name=value",
	} {
		_, _, err := Load(Sources{Files: []string{file(t, "# first\r\n"+line)}})
		if err == nil {
			t.Errorf("%s: accepted", line)
		} else if got := err.Error(); !strings.Contains(got, want) ||
			!strings.Contains(got, `broker.conf" line 2`) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %q, want %q and the source", line, got, want)
		}
	}
}

func TestUnreadableSources(t *testing.T) {
	for want, src := range map[string]Sources{
		"no such file":                          {Files: []string{filepath.Join(t.TempDir(), "absent")}},
		"is a directory":                        {Files: []string{t.TempDir()}},
		"larger than the limit":                 {Files: []string{file(t, strings.Repeat("#", maxFileSize+1))}},
		`--set "logLevel" is not of the form`:   {Sets: []string{"logLevel"}},
		"environment variable GEMINGA_logLevel": {Environment: []string{"GEMINGA_logLevel=loud"}},
	} {
		if _, _, err := Load(src); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWhatIsNotHonouredIsReportedOnce(t *testing.T) {
	got, warnings := mustLoad(t, Sources{
		Files: []string{file(t, "numIOThreads=4\ntokenSecretKey=hunter2\nauthenticationEnabled=true\n"+
			"journalSyncData=false\nmanagedLedgerMaxReadsInFlightSizeInMB=0\nmaxMesageSize=2048\n")},
		Sets: []string{"numIOThreads=8", "authenticationEnabled=false"},
	})
	if !reflect.DeepEqual(got, Default()) {
		t.Errorf("settings changed: %+v", got)
	}
	want := []string{
		"always syncs the journal",
		"always bounds this memory, and uses 64 MiB",
		"ignoring 4 settings that geminga has no use for: " +
			"maxMesageSize (did you mean maxMessageSize?), numIOThreads, tokenSecretKey, authenticationEnabled",
	}
	if len(warnings) != len(want) {
		t.Fatalf("warnings: %q", warnings)
	}
	for i, warning := range warnings {
		if !strings.Contains(warning, want[i]) || strings.Contains(warning, "hunter2") {
			t.Errorf("got %q, want %q", warning, want[i])
		}
	}
}
