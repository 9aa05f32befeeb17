//go:build clients

package clients

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"geminga/test/harness"
)

// kafkaAddr gives a test a server of Kafka's protocol.
func kafkaAddr(t *testing.T) string {
	if addr := os.Getenv("GEMINGA_TEST_KAFKA_ADDR"); addr != "" {
		return addr
	}
	return harness.Start(t).KafkaAddr()
}

// TestKafkaJava shares a server and a JVM among all that uses the current release.
func TestKafkaJava(t *testing.T) {
	t.Parallel()
	classes := t.TempDir()
	classpath := func(pom string) string { return classes + string(os.PathListSeparator) + fetchJars(t, pom) }
	current := classpath("java/kafka/pom.xml")
	mustRun(t, "javac", "-J"+quickStart, "-proc:none", "-cp", current, "-d", classes, "java/kafka/KafkaDriver.java", "java/kafka/KafkaChecks.java")
	java := func(classpath string, args ...string) []string {
		return append([]string{"java", quickStart, "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classpath}, args...)
	}

	addr, tokenFile := kafkaAddr(t), filepath.Join(t.TempDir(), "token")
	tools := startAdminTool(t, java(current, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file://"+tokenFile, "KafkaDriver", addr))
	part := func(name string, check func(kafkaTools)) {
		t.Run(name, func(t *testing.T) { check(kafkaTools{adminTool{T: t, in: tools.in, out: tools.out}}) })
	}
	part("topics", kafkaTools.checkTopics)
	part("configs", kafkaTools.checkConfigs)
	part("console", kafkaTools.checkConsole)
	part("consumer-groups", kafkaTools.checkConsumerGroups)
	part("verifiable", kafkaTools.checkVerifiable)
	part("oauthbearer", func(k kafkaTools) { k.checkBearerLogin(tokenFile) })
	part("client", func(k kafkaTools) {
		out, ok := k.try("checks current")
		if reportVerdicts(k.T, out, nil); !ok {
			k.Fatal(out)
		}
	})
	t.Run("client-2.1", func(t *testing.T) {
		reportChecks(t, java(classpath("java/kafka/old/pom.xml"), "KafkaChecks", addr, "old"))
	})
}

// kafkaTools is a running KafkaDriver.
type kafkaTools struct{ adminTool }

// lacks returns an error unless each of the rows, with single spaces between its
// columns, is within a line of the output. Some tools exit with 0 after an error.
func lacks(output string, rows ...string) (err error) {
	var lines strings.Builder
	for line := range strings.Lines(output) {
		lines.WriteString(" " + strings.Join(strings.Fields(line), " ") + " \n")
	}
	for _, row := range rows {
		if !strings.Contains(lines.String(), " "+row+" ") {
			err = errors.Join(err, fmt.Errorf("no %q in:\n%s", row, output))
		}
	}
	return err
}

// prints expects a command to succeed, and to print each of some rows.
func (k kafkaTools) prints(command string, rows ...string) {
	k.Helper()
	if err := lacks(k.run(command), rows...); err != nil {
		k.Fatalf("%s: %v", command, err)
	}
}

func (k kafkaTools) file(content string) string {
	path := filepath.Join(k.TempDir(), "file")
	must(k.T, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (k kafkaTools) checkTopics() {
	k.prints("topics --create --topic orders --partitions 3 --replication-factor 1", "Created topic orders.")
	k.refuses("topics --create --topic orders", "exists")
	k.run("topics --create --topic orders --if-not-exists")
	k.refuses("topics --create --topic no/such/name", "InvalidTopicException")
	k.prints("topics --list", "orders")
	k.prints("topics --describe --topic orders", "PartitionCount: 3 ReplicationFactor: 1", "Topic: orders Partition: 2")
	k.run("topics --alter --topic orders --partitions 5")
	k.refuses("topics --alter --topic orders --partitions 2", "InvalidPartitionsException")
	k.prints("topics --describe", "PartitionCount: 5", "Topic: orders Partition: 4")
	for _, trouble := range []string{"unavailable", "under-replicated", "under-min-isr"} {
		if out := k.run("topics --describe --" + trouble + "-partitions"); out != "" {
			k.Errorf("a sound server has %s partitions:\n%s", trouble, out)
		}
	}
	k.run("topics --delete --topic orders")
	k.refuses("topics --describe --topic orders", "does not exist")
	k.run("topics --create --topic orders --partitions 2")
	k.prints("topics --describe --topic orders", "PartitionCount: 2")

	k.shows("cluster cluster-id", "Cluster ID: ")
	k.shows("broker-api-versions", "Produce(0): ", "ConsumerGroupHeartbeat(68): 0")
}

func (k kafkaTools) checkConfigs() {
	const topic = "configs --entity-type topics --entity-name kept "
	k.run("topics --create --topic kept --config retention.ms=3600000")
	k.prints(topic+"--describe", "retention.ms=3600000")
	k.run(topic + "--alter --add-config retention.bytes=1073741824,cleanup.policy=compact")
	k.prints(topic+"--describe", "retention.ms=3600000", "retention.bytes=1073741824", "cleanup.policy=compact")
	k.shows("topics --describe --topic kept", "cleanup.policy=compact")
	k.run(topic + "--alter --delete-config retention.ms,cleanup.policy")
	k.prints(topic+"--describe --all", "retention.ms=604800000", "retention.bytes=1073741824", "cleanup.policy=delete")
	k.refuses(topic+"--alter --add-config retention.ms=soon", "retention.ms")
	k.refuses(topic+"--alter --add-config no.such.config=1", "no.such.config")
	k.shows("configs --entity-type brokers --describe --all", "auto.create.topics.enable=true")
}

func (k kafkaTools) checkConsole() {
	k.run("console-producer --topic console < one two")
	k.run("console-producer --topic console --compression-codec zstd --reader-property parse.key=true --reader-property key.separator=: < k:three")
	const consume = "console-consumer --topic console --timeout-ms 30000 --formatter-property print.offset=true --formatter-property print.key=true "
	k.prints(consume+"--from-beginning --max-messages 3", "Offset:0 null one", "Offset:1 null two", "Offset:2 k three")
	k.prints(consume+"--partition 0 --offset 1 --max-messages 1", "Offset:1 null two")
	k.prints("get-offsets --topic console", "console:0:3")

	k.prints("delete-records --offset-json-file "+k.file(`{"version": 1, "partitions": [{"topic": "console", "partition": 0, "offset": 2}]}`), "low_watermark: 2")
	k.prints("get-offsets --topic console --time earliest", "console:0:2")
	k.prints(consume+"--from-beginning --max-messages 1 --command-property group.protocol=consumer", "Offset:2 k three")
}

func (k kafkaTools) checkConsumerGroups() {
	const (
		group   = "consumer-groups --group billing "
		reset   = group + "--topic bills --reset-offsets --execute "
		consume = "console-consumer --topic bills --group billing --timeout-ms 30000 --from-beginning --max-messages 2"
	)
	k.run("console-producer --topic bills < a b c d e")
	k.prints(consume, "a", "b")
	k.prints("consumer-groups --list --state", "billing Empty")
	k.prints("groups --list", "billing Classic consumer")
	k.prints(group+"--describe", "billing bills 0 2 5 3")
	k.prints(consume, "c", "d")

	k.prints(reset+"--to-earliest", "billing bills 0 0")
	k.prints(reset+"--to-latest", "billing bills 0 5")
	k.prints(reset+"--to-datetime 2020-01-01T00:00:00.000", "billing bills 0 0")
	k.prints(reset+"--shift-by 1", "billing bills 0 1")
	k.prints(consume, "b", "c")

	k.prints(group+"--delete-offsets --topic bills", "bills 0 Successful")
	k.prints(consume, "a", "b")
	k.shows(group+"--delete", "was successful")
	if groups := strings.Fields(k.run("consumer-groups --list")); slices.Contains(groups, "billing") {
		k.Fatalf("a deleted group is listed: %v", groups)
	}
}

// checkBearerLogin takes the one file that the JVM may read a token from.
func (k kafkaTools) checkBearerLogin(tokenFile string) {
	const oauth = "org.apache.kafka.common.security.oauthbearer."
	s := startSecureServer(k.T)
	options := " --bootstrap-server " + s.KafkaTLSAddr() + " --command-config " + k.file(strings.Join([]string{
		"security.protocol=SASL_SSL", "ssl.truststore.type=PEM", "ssl.truststore.location=" + s.caFile,
		"sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url=file://" + tokenFile,
		"sasl.jaas.config=" + oauth + "OAuthBearerLoginModule required;",
		"sasl.login.callback.handler.class=" + oauth + "OAuthBearerLoginCallbackHandler",
	}, "\n"))
	logIn := func(role string) {
		token := harness.Run(k, "tokens", "create", "--secret-key", s.keyFile, "--subject", role, "--expiry-time", "1h").Succeeds()
		must(k.T, os.WriteFile(tokenFile, []byte(strings.TrimSpace(token)), 0o600))
	}
	logIn(superuser)
	k.run("console-producer --topic private" + options + " < secret")
	k.prints("console-consumer --topic private --from-beginning --max-messages 1 --timeout-ms 30000"+options, "secret")
	logIn("stranger")
	k.refuses("topics --create --topic other"+options, "TopicAuthorizationException")
	if listed := k.run("topics --list" + options); listed != "" {
		k.Fatalf("a role with no grant sees %q", listed)
	}
}
