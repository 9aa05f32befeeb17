import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Properties;
import org.apache.pulsar.admin.cli.PulsarAdminTool;

/**
 * Runs pulsar-admin many times in one JVM. Usage: AdminDriver HTTP_URL
 *
 * <p>Each line of input is one command's arguments. Its output is followed by the line "== ok" or
 * "== failed".
 */
public final class AdminDriver extends PulsarAdminTool {
    private AdminDriver(Properties settings) throws Exception {
        super(settings);
    }

    public static void main(String[] args) throws Exception {
        System.setErr(System.out);
        var settings = new Properties();
        settings.setProperty("webServiceUrl", args[0]);
        var tool = new AdminDriver(settings);
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.println(tool.run(line.split(" ")) ? "\n== ok" : "\n== failed");
        }
        System.exit(0);
    }
}
