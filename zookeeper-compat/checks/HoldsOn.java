import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;
import java.util.concurrent.Callable;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/**
 * Takes a lock and a mastership on the servers in its argument, with a rival waiting for the
 * latter. At the start, and for each line that it reads, it prints its session and the nodes by
 * which it holds them. See trading_places.py.
 */
public class HoldsOn {
    static final int PATIENCE_SECONDS = 90;

    public static void main(String[] arguments) throws Exception {
        CuratorFramework holder = connect(arguments[0]), rival = connect(arguments[0]);
        InterProcessMutex mutex = new InterProcessMutex(holder, "/curator/lock");
        LeaderLatch master = new LeaderLatch(holder, "/curator/master", "master");
        LeaderLatch standby = new LeaderLatch(rival, "/curator/master", "standby");
        mutex.acquire();
        master.start();
        await(master::hasLeadership);
        standby.start();
        await(() -> master.getParticipants().size() == 2);

        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        do {
            for (CuratorFramework client : List.of(holder, rival)) {
                client.checkExists().forPath("/");
            }
            await(master::hasLeadership);
            if (standby.hasLeadership() || new InterProcessMutex(rival, "/curator/lock").acquire(0, SECONDS)) {
                System.exit(1);
            }
            long session = holder.getZookeeperClient().getZooKeeper().getSessionId();
            System.out.println(session + " " + master.getOurPath() + " " + mutex.getParticipantNodes().iterator().next());
        } while (orders.readLine() != null);
        System.exit(0);
    }

    static CuratorFramework connect(String servers) {
        int millis = PATIENCE_SECONDS * 1000;
        CuratorFramework client = CuratorFrameworkFactory.newClient(servers, millis, millis, new RetryForever(50));
        client.start();
        return client;
    }

    static void await(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            if (System.nanoTime() > deadline) {
                System.exit(1);
            }
            Thread.sleep(20);
        }
    }
}
