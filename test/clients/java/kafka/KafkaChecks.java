import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Checks a server with Kafka's Java client, of any release from 2.1, at its default settings.
 * Usage: KafkaChecks HOST:PORT PREFIX, where PREFIX starts the name of each topic and group.
 */
public final class KafkaChecks {
    private static final Duration PATIENCE = Duration.ofSeconds(60);
    private static final long NOW = System.currentTimeMillis();

    private interface Check {
        void run(String name) throws Exception;
    }

    private final String server;
    private final String prefix;
    private boolean failed;

    KafkaChecks(String server, String prefix) {
        this.server = server;
        this.prefix = prefix;
    }

    public static void main(String[] args) {
        System.exit(new KafkaChecks(args[0], args[1]).pass() ? 0 : 1);
    }

    boolean pass() {
        check("codecs", this::codecs);
        check("group", this::group);
        check("no-transactions", this::noTransactions);
        return !failed;
    }

    private void check(String name, Check check) {
        try {
            check.run(prefix + "-" + name);
            System.out.println("ok " + name);
        } catch (Exception | AssertionError e) {
            failed = true;
            System.out.println("FAIL " + name);
            e.printStackTrace(System.out);
        }
    }

    /** Each codec writes a message and a tombstone to a topic that the first one creates. */
    private void codecs(String topic) {
        var want = new ArrayList<String>();
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            try (var producer = producer(Map.of("compression.type", codec))) {
                for (String value : new String[] {codec.repeat(100), null}) {
                    var record = new ProducerRecord<>(topic, 0, NOW + want.size(), codec, value);
                    record.headers().add("header", codec.getBytes(UTF_8));
                    producer.send(record);
                    want.add(want.size() + " " + record.timestamp() + " " + codec + " " + value + " " + codec);
                }
            }
        }
        var partition = new TopicPartition(topic, 0);
        try (var consumer = consumer(topic)) {
            consumer.assign(Set.of(partition));
            equal(want, poll(consumer, want.size()).stream().map(r -> r.offset() + " " + r.timestamp() + " " + r.key() + " "
                    + r.value() + " " + new String(r.headers().lastHeader("header").value(), UTF_8)).toList());
            equal(3L, consumer.offsetsForTimes(Map.of(partition, NOW + 3)).get(partition).offset());
            equal((long) want.size(), consumer.endOffsets(Set.of(partition)).get(partition));
        }
    }

    /** A group's next member goes on from what the last one committed as it closed. */
    private void group(String name) throws Exception {
        try (var admin = AdminClient.create(settings(Map.of())); var producer = producer(Map.of())) {
            admin.createTopics(Set.of(new NewTopic(name, 3, (short) 1))).all().get();
            for (String round : List.of("first", "second")) {
                var want = new ArrayList<String>();
                for (int i = 10; i < 40; i++) {
                    want.add(round + i);
                    producer.send(new ProducerRecord<>(name, "key" + i, round + i));
                }
                try (var consumer = consumer(name)) {
                    consumer.subscribe(Set.of(name));
                    equal(want, poll(consumer, want.size()).stream().map(ConsumerRecord::value).sorted().toList());
                }
            }
            var committed = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
            equal(60L, committed.values().stream().mapToLong(offset -> offset.offset()).sum());
            admin.deleteConsumerGroups(Set.of(name)).all().get();
            admin.deleteTopics(Set.of(name)).all().get();
        }
    }

    private void noTransactions(String id) {
        try (var producer = producer(Map.of("transactional.id", id))) {
            producer.initTransactions();
        } catch (TimeoutException e) {
            throw new AssertionError("the client kept trying, so the refusal is not clear to it", e);
        } catch (KafkaException refused) {
            return;
        }
        throw new AssertionError("transactions were not refused");
    }

    private Map<String, Object> settings(Map<String, String> extra) {
        var settings = new HashMap<String, Object>(extra);
        settings.put("bootstrap.servers", server);
        return settings;
    }

    private KafkaProducer<String, String> producer(Map<String, String> extra) {
        return new KafkaProducer<>(settings(extra), new StringSerializer(), new StringSerializer());
    }

    private KafkaConsumer<String, String> consumer(String group) {
        var extra = Map.of("group.id", group, "auto.offset.reset", "earliest");
        return new KafkaConsumer<>(settings(extra), new StringDeserializer(), new StringDeserializer());
    }

    private static List<ConsumerRecord<String, String>> poll(KafkaConsumer<String, String> consumer, int count) {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        for (long start = System.nanoTime(); records.size() < count && System.nanoTime() - start < PATIENCE.toNanos(); ) {
            consumer.poll(Duration.ofMillis(200)).forEach(records::add);
        }
        return records;
    }

    private static void equal(Object want, Object got) {
        if (!Objects.equals(want, got)) {
            throw new AssertionError("got " + got + ", want " + want);
        }
    }
}
