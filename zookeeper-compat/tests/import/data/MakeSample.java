import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import java.util.StringJoiner;
import java.util.TreeSet;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.jute.OutputArchive;
import org.apache.zookeeper.*;
import org.apache.zookeeper.data.*;
import org.apache.zookeeper.server.*;
import org.apache.zookeeper.server.persistence.FileTxnSnapLog;

/**
 * Runs a ZooKeeper server under random writes, and halts it soon after a snapshot. Arguments: the
 * sample's directory, its log directory, and a seed.
 */
public class MakeSample {
    static final int SNAPSHOTS = 5;
    static final long TTL_MS = 30L * 365 * 24 * 3600 * 1000;
    static final AtomicInteger snapshots = new AtomicInteger();
    static String address;

    /** Dawdles over each node, so that a small tree's snapshot is as fuzzy as a huge one's. */
    static class SlowTree extends DataTree {
        @Override
        public void serializeNodeData(OutputArchive out, String path, DataNode node) throws IOException {
            LockSupport.parkNanos(4_000_000);
            super.serializeNodeData(out, path, node);
        }

        @Override
        public void serialize(OutputArchive out, String tag) throws IOException {
            super.serialize(out, tag);
            snapshots.incrementAndGet();
        }
    }

    static class Server extends ZooKeeperServer {
        Server(FileTxnSnapLog files) {
            super(files, 2000, 4000, 600_000, -1, new ZKDatabase(files) {
                @Override
                public DataTree createDataTree() {
                    return new SlowTree();
                }
            }, "");
        }

        ContainerManager reaper() {
            return new ContainerManager(getZKDatabase(), firstProcessor, 100, 10_000);
        }
    }

    public static void main(String[] args) throws Exception {
        File dataDir = new File(args[0]), logDir = new File(args[1]);
        Server server = new Server(new FileTxnSnapLog(logDir, dataDir));
        var port = ServerCnxnFactory.createFactory(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        port.startup(server);
        address = "127.0.0.1:" + port.getLocalPort();
        ContainerManager reaper = server.reaper();
        reaper.start();
        List<Thread> writers = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            Random random = new Random(Long.parseLong(args[2]) * 3 + i);
            writers.add(new Thread(() -> write(random)));
            writers.get(i).start();
        }
        for (Thread writer : writers) {
            writer.join();
        }
        reaper.stop();
        // Lets the reaper's last deletes and the snapshot's last bytes reach the files.
        Thread.sleep(2000);
        StringJoiner nodes = new StringJoiner(",\n", "{\"nodes\": {\n", "\n}}\n");
        describe(server.getZKDatabase().getDataTree(), "/", nodes);
        Files.writeString(new File(dataDir, "expected.json").toPath(), nodes.toString());
        PurgeTxnLog.purge(logDir, dataDir, 3);
        Runtime.getRuntime().halt(0);
    }

    static void write(Random random) {
        try {
            ZooKeeper client = new ZooKeeper(address, 600_000, event -> {});
            while (snapshots.get() < SNAPSHOTS) {
                try {
                    int choice = random.nextInt(40);
                    if (choice == 0) {
                        client.close();
                        client = new ZooKeeper(address, 600_000, event -> {});
                    } else if (choice < 5) {
                        client.setACL(path(random), acl(random), -1);
                    } else if (choice < 7) {
                        String path = path(random);
                        ZKUtil.deleteRecursive(client, path.lastIndexOf('/') > 0 ? path : path + "/c", 100);
                    } else if (choice < 11) {
                        String path = path(random);
                        client.multi(List.of(Op.check(path, -1), Op.delete(path, -1), create(random, path), Op.setData(path, data(random), -1)));
                    } else if (choice < 16) {
                        client.setData(path(random), data(random), -1);
                    } else if (choice < 19) {
                        client.delete(path(random), -1);
                    } else if (choice < 23) {
                        client.multi(List.of(create(random, path(random))));
                    } else {
                        CreateMode mode = mode(random);
                        client.create(path(random), data(random), acl(random), mode, new Stat(), mode.isTTL() ? TTL_MS : -1);
                    }
                } catch (KeeperException refused) {
                    // A refused write is logged too.
                }
                Thread.sleep(2);
            }
        } catch (IOException | InterruptedException error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static Op create(Random random, String path) {
        CreateMode mode = mode(random);
        return mode.isTTL()
            ? Op.create(path, data(random), acl(random), mode, TTL_MS)
            : Op.create(path, data(random), acl(random), mode);
    }

    static CreateMode mode(Random random) {
        return switch (random.nextInt(14)) {
            case 0, 1 -> CreateMode.EPHEMERAL;
            case 2 -> CreateMode.EPHEMERAL_SEQUENTIAL;
            case 3 -> CreateMode.PERSISTENT_SEQUENTIAL;
            case 4, 5 -> CreateMode.CONTAINER;
            case 6 -> CreateMode.PERSISTENT_WITH_TTL;
            default -> CreateMode.PERSISTENT;
        };
    }

    static String path(Random random) {
        String path = "";
        for (int depth = new int[] {1, 2, 2, 2, 3, 3}[random.nextInt(6)]; depth > 0; depth--) {
            path += "/" + "abc\u914d".charAt(random.nextInt(4));
        }
        return path;
    }

    static byte[] data(Random random) {
        int length = random.nextInt(8);
        return length == 7 ? null : Long.toString(random.nextLong() | 1L << 62).substring(0, length).getBytes();
    }

    /** Many ACLs are new, so a snapshot's nodes refer to some that its table lacks. */
    static List<ACL> acl(Random random) {
        List<ACL> acl = new ArrayList<>(ZooDefs.Ids.OPEN_ACL_UNSAFE);
        if (random.nextBoolean()) {
            acl.add(new ACL(ZooDefs.Perms.READ, new Id("ip", "10.0.0." + random.nextInt(256))));
        }
        return acl;
    }

    static void describe(DataTree tree, String path, StringJoiner nodes) throws KeeperException {
        Stat stat = new Stat();
        byte[] data = tree.getData(path, stat, null);
        StringJoiner acl = new StringJoiner(", ", "[", "]");
        for (ACL entry : tree.getACL(path, null)) {
            acl.add("[%d, \"%s\", \"%s\"]".formatted(entry.getPerms(), entry.getId().getScheme(), entry.getId().getId()));
        }
        String kind = tree.getContainers().contains(path) ? "\"container\""
            : tree.getTtls().contains(path) ? "\"ttl\", \"ttl_ms\": " + TTL_MS
            : stat.getEphemeralOwner() != 0 ? "\"ephemeral\"" : "\"persistent\"";
        nodes.add(("\"%s\": {\"data\": %s, \"acl\": %s, \"stat\": {\"czxid\": %d, \"mzxid\": %d, \"ctime\": %d, "
            + "\"mtime\": %d, \"version\": %d, \"cversion\": %d, \"aversion\": %d, \"ephemeralOwner\": %d, "
            + "\"dataLength\": %d, \"numChildren\": %d, \"pzxid\": %d}, \"kind\": %s}").formatted(
                path, data == null ? "null" : '"' + HexFormat.of().formatHex(data) + '"', acl,
                stat.getCzxid(), stat.getMzxid(), stat.getCtime(), stat.getMtime(), stat.getVersion(),
                stat.getCversion(), stat.getAversion(), stat.getEphemeralOwner(), stat.getDataLength(),
                stat.getNumChildren(), stat.getPzxid(), kind));
        for (String child : new TreeSet<>(tree.getChildren(path, null, null))) {
            describe(tree, (path.equals("/") ? "" : path) + "/" + child, nodes);
        }
    }
}
