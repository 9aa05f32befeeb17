import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;

/**
 * Moves a topic between two brokers while the stock Java client uses it.
 * Usage: HandOverChecks PULSAR_URL HTTP_URL BROKER_ID BROKER_ID
 *
 * <p>It prints "ok NAME" or "FAIL NAME" for each check. The exit status is 1 if any failed.
 */
public final class HandOverChecks {
    private static final String NAMESPACE = "public/default";
    private static final int MOVES = 4;
    private static final int IN_FLIGHT = 20;
    /** The messages that pass between one move and the next. */
    private static final int STRETCH = 100;
    private static final int PATIENCE_SECONDS = 30;

    private final PulsarClient client;
    private final PulsarAdmin admin;
    private final String topic;
    private final List<CompletableFuture<MessageId>> receipts = new ArrayList<>();
    private final Semaphore window = new Semaphore(IN_FLIGHT);
    private int consumed;

    private HandOverChecks(PulsarClient client, PulsarAdmin admin, String topic) {
        this.client = client;
        this.admin = admin;
        this.topic = topic;
    }

    public static void main(String[] args) throws Exception {
        PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build();
        PulsarAdmin admin = PulsarAdmin.builder().serviceHttpUrl(args[1]).build();
        int status = 0;
        for (String name : List.of("unbatched", "batched")) {
            try {
                new HandOverChecks(client, admin, NAMESPACE + "/" + name).run(name.equals("batched"), args[2], args[3]);
                System.out.println("ok " + name);
            } catch (Exception | AssertionError e) {
                status = 1;
                System.out.println("FAIL " + name);
                e.printStackTrace(System.out);
            }
        }
        System.exit(status);
    }

    private void run(boolean batched, String... brokers) throws Exception {
        String bundle = admin.lookups().getBundleRange(topic);
        admin.namespaces().unloadNamespaceBundle(NAMESPACE, bundle, brokers[0]);
        admin.topics().createSubscription(topic, "keeps-all", MessageId.earliest);
        try (Consumer<Integer> consumer = client.newConsumer(Schema.INT32).topic(topic).subscriptionName("live").subscribe();
                Producer<Integer> producer = client.newProducer(Schema.INT32).topic(topic).enableBatching(batched).create()) {
            passStretch(producer, consumer);
            for (int move = 1; move <= MOVES; move++) {
                var moving = admin.namespaces().unloadNamespaceBundleAsync(NAMESPACE, bundle, brokers[move % 2]);
                while (!moving.isDone()) {
                    send(producer);
                }
                moving.get();
                passStretch(producer, consumer);
            }
        }
        checkStored();
    }

    private void send(Producer<Integer> producer) throws InterruptedException {
        expect("a receipt in time", true, window.tryAcquire(PATIENCE_SECONDS, SECONDS));
        receipts.add(producer.sendAsync(receipts.size()).whenComplete((id, error) -> window.release()));
    }

    /** A move may bring a message again, if its acknowledgement was on the way, but skips none. */
    private void passStretch(Producer<Integer> producer, Consumer<Integer> consumer) throws Exception {
        for (int i = 0; i < STRETCH; i++) {
            send(producer);
        }
        while (consumed < receipts.size()) {
            Message<Integer> message = consumer.receive(PATIENCE_SECONDS, SECONDS);
            expect("message " + consumed + " arrives", true, message != null);
            if (message.getValue() >= consumed) {
                expect("the next message", consumed++, message.getValue());
            }
            consumer.acknowledge(message);
        }
    }

    private void checkStored() throws Exception {
        try (Reader<Integer> reader = client.newReader(Schema.INT32).topic(topic).startMessageId(MessageId.earliest).create()) {
            for (int i = 0; i < receipts.size(); i++) {
                Message<Integer> message = reader.readNext(PATIENCE_SECONDS, SECONDS);
                expect("the stored message", i, message == null ? null : message.getValue());
                expect("the place of message " + i, place(receipts.get(i).get(PATIENCE_SECONDS, SECONDS)), place(message.getMessageId()));
            }
            expect("more messages than were sent", false, reader.hasMessageAvailable());
        }
        long ledgers = receipts.stream().map(receipt -> place(receipt.join()).get(0)).distinct().count();
        expect("ledgers, one for each owner", MOVES + 1L, ledgers);
    }

    private static List<Long> place(MessageId id) {
        return List.of(((MessageIdAdv) id).getLedgerId(), ((MessageIdAdv) id).getEntryId());
    }

    private static void expect(String what, Object want, Object got) {
        if (!want.equals(got)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }
}
