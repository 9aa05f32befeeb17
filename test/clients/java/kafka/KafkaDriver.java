import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import net.sourceforge.argparse4j.inf.ArgumentParser;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.server.util.ThroughputThrottler;
import org.apache.kafka.tools.VerifiableConsumer;
import org.apache.kafka.tools.VerifiableProducer;
import org.apache.kafka.tools.consumer.ConsoleConsumer;

/**
 * Runs Kafka's tools many times in one JVM. Usage: KafkaDriver HOST:PORT
 *
 * <p>Each line of input is a command, whose output is followed by the line "== ok" or "== failed":
 *
 * <pre>
 * TOOL ARGUMENT... [&lt; LINE...]  runs kafka-TOOL.sh, with those lines as its input
 * join FILE ARGUMENT...          starts kafka-verifiable-consumer.sh, with its output in FILE
 * leave FILE                     stops it
 * checks PREFIX                  runs KafkaChecks
 * </pre>
 */
public final class KafkaDriver {
    private static final PrintStream OUT = System.out;
    private static final Map<String, String> TOOLS = Map.of(
            "topics", "TopicCommand",
            "configs", "ConfigCommand",
            "console-producer", "ConsoleProducer",
            "console-consumer", "consumer.ConsoleConsumer",
            "consumer-groups", "consumer.group.ConsumerGroupCommand",
            "groups", "GroupsCommand",
            "get-offsets", "GetOffsetShell",
            "delete-records", "DeleteRecordsCommand",
            "cluster", "ClusterTool",
            "broker-api-versions", "BrokerApiVersionsCommand");

    /** Unwinds a tool that asks to end the process. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private final String server;
    private final Map<String, VerifiableConsumer> members = new HashMap<>();
    private final List<Runnable> shutdownHooks = new ArrayList<>();
    private Integer status;

    private KafkaDriver(String server) {
        this.server = server;
        Exit.setShutdownHookAdder((name, hook) -> shutdownHooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            // A tool may catch Exited, complain and exit again, which a real exit would not let it.
            status = status == null ? code : status;
            printTo(new PrintStream(OutputStream.nullOutputStream()));
            throw new Exited();
        });
    }

    public static void main(String[] args) throws Exception {
        printTo(OUT);
        var driver = new KafkaDriver(args[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.println(driver.succeeds(line) ? "\n== ok" : "\n== failed");
        }
        Runtime.getRuntime().halt(0);
    }

    private boolean succeeds(String line) {
        String[] parts = line.split(" < ", 2);
        System.setIn(new ByteArrayInputStream((parts.length > 1 ? parts[1].replace(' ', '\n') + "\n" : "").getBytes(UTF_8)));
        status = null;
        try {
            run(parts[0].split(" "));
        } catch (Exception e) {
            Throwable cause = e instanceof InvocationTargetException ? e.getCause() : e;
            if (!(cause instanceof Exited)) {
                cause.printStackTrace();
                status = 1;
            }
        }
        printTo(OUT);
        shutdownHooks.forEach(Runnable::run);
        shutdownHooks.clear();
        return status == null || status == 0;
    }

    private void run(String[] words) throws Exception {
        switch (words[0]) {
            case "checks" -> status = new KafkaChecks(server, words[1]).pass() ? 0 : 1;
            case "join" -> join(words[1], arguments(words, 2));
            case "leave" -> members.remove(words[1]).close();
            case "verifiable-producer" -> {
                // Its main leaves the closing to a hook of the JVM's.
                try (var producer = VerifiableProducer.createFromArgs(parserOf(VerifiableProducer.class), arguments(words, 1))) {
                    producer.run(new ThroughputThrottler(-1, System.currentTimeMillis()));
                }
            }
            default -> {
                var consumed = ConsoleConsumer.class.getDeclaredField("messageCount");
                consumed.setAccessible(true);
                consumed.setInt(null, 0); // It would count towards the next --max-messages.
                Class.forName("org.apache.kafka.tools." + TOOLS.get(words[0]))
                        .getMethod("main", String[].class).invoke(null, (Object) arguments(words, 1));
            }
        }
    }

    private void join(String file, String[] args) throws Exception {
        System.setOut(new PrintStream(file, UTF_8)); // The consumer keeps the output that it is made with.
        try {
            members.put(file, VerifiableConsumer.createFromArgs(parserOf(VerifiableConsumer.class), args));
        } finally {
            printTo(OUT);
        }
        new Thread(members.get(file)::run).start();
    }

    private String[] arguments(String[] words, int from) {
        var args = new ArrayList<>(Arrays.asList(words).subList(from, words.length));
        if (!args.contains("--bootstrap-server")) {
            args.addAll(List.of("--bootstrap-server", server));
        }
        return args.toArray(String[]::new);
    }

    private static void printTo(PrintStream stream) {
        System.setOut(stream);
        System.setErr(stream);
    }

    private static ArgumentParser parserOf(Class<?> tool) throws ReflectiveOperationException {
        var method = tool.getDeclaredMethod("argParser");
        method.setAccessible(true);
        return (ArgumentParser) method.invoke(null);
    }
}
