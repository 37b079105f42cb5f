import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooKeeper;

/**
 * Makes one visit for each line of its input, and prints how it went.
 *
 * <p>A line is "java" or "curator", the servers, a path to read and then system properties, with
 * tabs between.
 */
public class SecureClient {
    private static final int SESSION_MILLIS = 30_000;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            List<String> fields = List.of(line.split("\t"));
            List<String[]> properties =
                    fields.stream().skip(3).map(field -> field.split("=", 2)).toList();
            properties.forEach(property -> System.setProperty(property[0], property[1]));
            try {
                System.out.println(
                        fields.get(0).equals("curator")
                                ? withCurator(fields.get(1), fields.get(2))
                                : withJava(fields.get(1), fields.get(2)));
            } catch (KeeperException.NoAuthException denied) {
                System.out.println("denied");
            } catch (KeeperException refused) {
                System.out.println("refused");
            }
            properties.forEach(property -> System.clearProperty(property[0]));
        }
    }

    private static String withJava(String servers, String path) throws Exception {
        try (var client = new ZooKeeper(servers, SESSION_MILLIS, event -> {})) {
            client.getData(path, false, null);
            return names(client);
        }
    }

    private static String withCurator(String servers, String path) throws Exception {
        var builder = CuratorFrameworkFactory.builder().connectString(servers).ensembleTracker(false);
        try (CuratorFramework client = builder.retryPolicy(new RetryOneTime(0)).build()) {
            client.start();
            // Curator's own calls would sit out their timeout on a refusal.
            ZooKeeper handle = client.getZookeeperClient().getZooKeeper();
            handle.exists("/", false);
            var mutex = new InterProcessMutex(client, "/mutex");
            mutex.acquire();
            client.getData().forPath(path);
            mutex.release();
            return names(handle);
        }
    }

    private static String names(ZooKeeper client) throws InterruptedException {
        return client.whoAmI().stream()
                .filter(info -> List.of("sasl", "x509").contains(info.getAuthScheme()))
                .map(info -> info.getAuthScheme() + ":" + info.getUser())
                .sorted()
                .collect(Collectors.joining(" ", "served ", ""))
                .strip();
    }
}
