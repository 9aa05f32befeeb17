package config

import (
	"encoding/json"
	"flag"
	"fmt"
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
	s, warnings, err := Load(Standalone, src)
	if err != nil {
		t.Fatal(err)
	}
	return s, warnings
}

func TestNoTwoSettingsShareAField(t *testing.T) {
	samples := []string{
		"1", "2", "1048576", "true", "false", "partitioned", "error", "0.5", "etcd://a:1", "topic_count_equally_divide", "a:pulsar://b:1",
		"forward", WhenCaughtUp, "token", "ES256", "TLSv1.3", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "https://a", "Shared", "producer_exception",
		"t/n", "S3", "json",
	}
	before, owner := leaves(Default(Standalone)), map[string]string{"Settings.Kafka.PortGiven": "the loader"}
	for _, def := range settings() {
		filled := 0
		for _, text := range samples {
			s := Default(Standalone)
			if def.value.set(&s, text) != nil {
				continue
			}
			for field, value := range leaves(s) {
				if value == before[field] {
					continue
				}
				if other, taken := owner[field]; taken && other != def.name {
					t.Errorf("%s and %s fill %s", other, def.name, field)
				}
				owner[field] = def.name
				filled++
			}
		}
		if filled == 0 {
			t.Errorf("no sample makes %s fill a field", def.name)
		}
	}
	for field := range before {
		if owner[field] == "" {
			t.Errorf("no setting fills %s", field)
		}
	}
}

// leaves returns the value of each field that is not a struct, by its path.
func leaves(s Settings) map[string]string {
	all := map[string]string{}
	var walk func(string, reflect.Value)
	walk = func(path string, v reflect.Value) {
		if v.Kind() != reflect.Struct {
			all[path] = fmt.Sprintf("%#v", v)
			return
		}
		for field, value := range v.Fields() {
			walk(path+"."+field.Name, value)
		}
	}
	walk("Settings", reflect.ValueOf(s))
	return all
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
	want := Default(Standalone)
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
		got, warnings, err := Load(Standalone, Sources{Files: []string{file(t, text)}})
		if err != nil || len(warnings) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %q, %v", name, got, warnings, err)
		}
	}
}

func TestRefusalsAreOneLineThatNamesTheSource(t *testing.T) {
	for line, want := range map[string]string{
		"maxMessageSize=5MB":                                                 `is "5MB", but must be a whole number of bytes`,
		"maxMessageSize=99999999999999999999":                                "must be a whole number",
		"diskUsageThreshold=NaN":                                             "above 0 and at most 1",
		"webServicePort=65536":                                               "from 0 to 65535",
		"webServicePort=80 # web":                                            "a comment needs a line of its own",
		"ledgerDirectories=/a # big disk":                                    "a comment needs a line of its own",
		"webServicePort=6650":                                                "must differ",
		`clusterName=a\nb`:                                                   `is "a\nb"`,
		"allowAutoTopicCreation=no":                                          "true or false",
		"allowAutoTopicCreationType=both":                                    "non-partitioned or partitioned",
		"advertisedAddress=pulsar://host:6650":                               "no scheme or port",
		"advertisedAddress=0.0.0.0":                                          "not an address that clients can connect to",
		"maxMessagePublishBufferSizeInMB=5":                                  "at least two messages",
		"managedLedgerMaxLedgerRolloverTimeMinutes=1":                        "managedLedgerMinLedgerRolloverTimeMinutes=10 (the default)",
		"defaultRetentionTimeInMinutes=60":                                   "would retain nothing",
		"managedLedgerDefaultWriteQuorum=2":                                  "standalone has one",
		"brokerServicePortTls=6651":                                          "asks for TLS",
		"bindAddresses=a:https://host:8443":                                  "must be",
		"bindAddresses=a:http://host:8081":                                   "NAME:pulsar://HOST:PORT",
		"bindAddresses=a:pulsar://0.0.0.0:6651":                              "advertisedListeners does not",
		"advertisedListeners=pulsar://host:6650":                             "NAME:pulsar://HOST:PORT",
		"advertisedListeners=a:pulsar://host":                                "NAME:pulsar://HOST:PORT",
		"advertisedListeners=a:pulsar://0.0.0.0:1":                           "a host that clients can connect to",
		"advertisedListeners=a:pulsar://b:1,a:pulsar://b:2":                  "its own name",
		"loadBalancerOverrideBrokerNicSpeedGbps=NaN":                         "gigabits",
		"loadBalancerIntervalMillis=0":                                       "from 20 to",
		"supportedNamespaceBundleSplitAlgorithms=halve":                      "some of range_equally_divide",
		"supportedNamespaceBundleSplitAlgorithms=flow_or_qps_equally_divide": "range_equally_divide (the default) must be among",
		"defaultNamespaceBundleSplitAlgorithm=specified_positions_divide":    "must be range_equally_divide or",
		"metadataStoreUrl=zk1:2181":                                          "ZooKeeper and Oxia are not supported",
		"metadataStoreUrl=etcd://127.0.0.1:2379":                             "run geminga server",
		"zookeeperServers=zk1:2181":                                          "such as ZooKeeper",
		"metadataStoreUrl=oxia://host:6648/broker":                           "ZooKeeper and Oxia are not supported",
		"export authenticationEnabled=true":                                  "not of the form name=value",
		`{"authenticationEnabled": true}`:                                    "not of the form name=value",
		"=1":                                                                 "not of the form name=value",
		`logLevel=\u12`:                                                      "not of the form name=value",
	} {
		_, _, err := Load(Standalone, Sources{Files: []string{file(t, "# first\r\n"+line)}})
		if err == nil {
			t.Errorf("%s: accepted", line)
		} else if got := err.Error(); !strings.Contains(got, want) ||
			!strings.Contains(got, `broker.conf" line 2`) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %q, want %q and the source", line, got, want)
		}
	}
}

func TestListsAsPeopleWriteThem(t *testing.T) {
	got, warnings := mustLoad(t, Sources{Sets: []string{
		"advertisedListeners= in : pulsar://Broker-1:6650/ , out:PULSAR://[::1]:16650,",
		"bindAddresses=out:pulsar://0.0.0.0:16650",
		"supportedNamespaceBundleSplitAlgorithms=[range_equally_divide, TOPIC_COUNT_EQUALLY_DIVIDE]",
	}})
	want := Default(Standalone)
	want.AdvertisedListeners = []Listener{{"in", "broker-1", 6650, false}, {"out", "::1", 16650, false}}
	want.BindAddresses, want.SplitAlgorithms = []Listener{{"out", "0.0.0.0", 16650, false}}, want.SplitAlgorithms[:2]
	if !reflect.DeepEqual(got, want) || len(warnings) > 0 {
		t.Errorf("got %+v and %q", got, warnings)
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
		if _, _, err := Load(Standalone, src); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWhatIsNotHonouredIsReportedOnce(t *testing.T) {
	got, warnings := mustLoad(t, Sources{
		Files: []string{file(t, "numIOThreads=4\ntlsKeyStorePassword=hunter2\nauthenticationEnabled=true\n"+
			"journalSyncData=false\nmanagedLedgerMaxReadsInFlightSizeInMB=0\nmaxMesageSize=2048\n")},
		Sets: []string{"numIOThreads=8", "authenticationEnabled=false"},
	})
	if !reflect.DeepEqual(got, Default(Standalone)) {
		t.Errorf("settings changed: %+v", got)
	}
	want := []string{
		"always syncs the journal",
		"always bounds this memory, and uses 64 MiB",
		"ignoring 3 settings that geminga has no use for: " +
			"maxMesageSize (did you mean maxMessageSize?), numIOThreads, tlsKeyStorePassword",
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

func TestDefaultQuorumsFollowTheMode(t *testing.T) {
	for mode, want := range map[Mode][3]int{Standalone: {1, 1, 1}, Server: {3, 3, 2}} {
		s, _, err := Load(mode, Sources{})
		if got := [3]int{s.EnsembleSize, s.WriteQuorum, s.AckQuorum}; err != nil || got != want {
			t.Errorf("mode %d: got %v, %v; want %v", mode, got, err, want)
		}
	}
}

func TestStandaloneReportsSettingsOfAServer(t *testing.T) {
	got, warnings := mustLoad(t, Sources{Sets: []string{"bookiePort=4000", "metadataStoreUrl=rocksdb://data/metadata"}})
	if !reflect.DeepEqual(got, Default(Standalone)) || len(warnings) != 1 || !strings.HasSuffix(warnings[0], "no use for: bookiePort") {
		t.Errorf("got %+v and %q", got, warnings)
	}
}

func TestServerRefusalsShowNoPassword(t *testing.T) {
	for set, want := range map[string]string{
		"metadataStoreUrl=etcd://root:hunter2@127.0.0.1:2379": "metadataStorePassword",
		"metadataStoreUrl=zk:root:hunter2@127.0.0.1:2181":     "ZooKeeper",
		"metadataStorePassword=hunter2":                       "without metadataStoreUser",
		"metadataStorePassword hunter2":                       "KEY=VALUE",
		"metadataStoreTlsKeyFilePath=key.pem":                 "without metadataStoreTlsCertificateFilePath",
		"bookkeeperTLSClientAuthentication=true":              "between nodes",
		"bookieRack=a\x1b[2J":                                 `"a\x1b[2J"`,
	} {
		_, _, err := Load(Server, Sources{Sets: []string{set}})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", set, err, want)
		}
	}
}

func TestPasswordComesFromTheEnvironmentAndDoesNotPrint(t *testing.T) {
	s, _, err := Load(Server, Sources{Environment: []string{"GEMINGA_METADATA_STORE_USER=root", "GEMINGA_METADATA_STORE_PASSWORD=hunter2"}})
	if err != nil || s.MetadataUser != "root" || s.MetadataPassword != "hunter2" {
		t.Fatalf("got %+v, %v", s, err)
	}
	encoded, err := json.Marshal(s)
	if shown := fmt.Sprintf("%+v %s", s, encoded); err != nil || strings.Contains(shown, "hunter2") {
		t.Errorf("the settings print as %s (%v)", shown, err)
	}
}
