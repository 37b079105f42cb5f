import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryForever;

/** Connects to the servers in its first argument, and writes once they include the second. */
public class FollowsMembers {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework client =
                CuratorFrameworkFactory.newClient(arguments[0], new RetryForever(100))) {
            client.start();
            client.blockUntilConnected();
            System.out.println("connected");
            while (!client.getZookeeperClient().getCurrentConnectionString().contains(arguments[1])) {
                Thread.sleep(50);
            }
            client.create().orSetData().forPath("/followed");
        }
    }
}
