import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreMutex;
import org.apache.curator.framework.recipes.queue.QueueBuilder;
import org.apache.curator.framework.recipes.queue.QueueConsumer;
import org.apache.curator.framework.recipes.queue.QueueSerializer;
import org.apache.curator.framework.recipes.shared.SharedCount;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;

/**
 * Keeps Curator's recipes busy while the leader is killed. See other_clients.py.
 *
 * <p>Arguments: the connect string, and optionally the zabra binary and a scratch file. It prints
 * "fail over" to have the leader killed, and reads a line when the ensemble is whole again.
 */
public class CuratorRecipes {
    static final int PATIENCE_SECONDS = 90;
    static final int FAILOVERS = 2;
    static final int ROUNDS_BETWEEN_FAILOVERS = 5;

    /** One use of a recipe, which checks its own result. It is repeated until the end. */
    interface Round {
        void run(int number) throws Exception;
    }

    static final AtomicInteger reconnects = new AtomicInteger();
    static volatile boolean isEnding;

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            System.err.println(thread.getName() + " failed");
            error.printStackTrace();
            System.exit(1);
        });
        CuratorFramework one = connect(args[0]), two = connect(args[0]);
        Map<String, Round> recipes = new LinkedHashMap<>();
        recipes.put("mutex", excludes(new InterProcessMutex(one, "/mutex"), new InterProcessMutex(two, "/mutex")));
        recipes.put("read-write lock", excludes(
            new InterProcessReadWriteLock(one, "/rw").readLock(),
            new InterProcessReadWriteLock(two, "/rw").writeLock()));
        recipes.put("semaphore", excludes(
            new InterProcessSemaphoreMutex(one, "/semaphore"), new InterProcessSemaphoreMutex(two, "/semaphore")));
        recipes.put("leader election", election(one, two));
        recipes.put("queue", queue(one, two));
        recipes.put("counters", counters(one, two));
        recipes.put("cache", cache(one, two));
        recipes.put("service discovery", discovery(one, two));
        if (args.length > 1) {
            recipes.put("mutex shared with zabra", sharedMutex(one, args[0], args[1], Path.of(args[2])));
        }

        List<Worker> workers = recipes.entrySet().stream().map(e -> new Worker(e.getKey(), e.getValue())).toList();
        workers.forEach(Thread::start);
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (int failover = 0; failover < FAILOVERS; failover++) {
            awaitProgress(workers);
            System.out.println("fail over");
            require(orders.readLine() != null, "the launcher has gone");
        }
        awaitProgress(workers);
        isEnding = true;
        for (Worker worker : workers) {
            worker.join();
            System.out.println(worker.getName() + ": " + worker.rounds + " rounds");
        }
        require(reconnects.get() > 0, "no client noticed a failover");
        System.exit(0);
    }

    static class Worker extends Thread {
        final AtomicInteger rounds = new AtomicInteger();
        final Round round;

        Worker(String name, Round round) {
            super(name);
            this.round = round;
        }

        @Override
        public void run() {
            try {
                while (!isEnding) {
                    round.run(rounds.get());
                    rounds.incrementAndGet();
                }
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }
    }

    static void awaitProgress(List<Worker> workers) throws Exception {
        int[] before = workers.stream().mapToInt(worker -> worker.rounds.get()).toArray();
        for (int index = 0; index < before.length; index++) {
            Worker worker = workers.get(index);
            int wanted = before[index] + ROUNDS_BETWEEN_FAILOVERS;
            eventually("progress of " + worker.getName(), () -> worker.rounds.get() >= wanted);
        }
    }

    static CuratorFramework connect(String servers) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(servers, 40_000, 30_000, new RetryForever(50));
        client.getConnectionStateListenable().addListener((source, state) -> {
            if (state == ConnectionState.RECONNECTED) {
                reconnects.incrementAndGet();
            } else if (state == ConnectionState.LOST) {
                System.err.println("a session was lost");
                System.exit(1);
            }
        });
        client.start();
        require(client.blockUntilConnected(PATIENCE_SECONDS, SECONDS), "cannot connect");
        return client;
    }

    static Round excludes(InterProcessLock first, InterProcessLock second) {
        return number -> {
            InterProcessLock holder = number % 2 == 0 ? first : second, rival = holder == first ? second : first;
            require(holder.acquire(PATIENCE_SECONDS, SECONDS), "a free lock was not granted");
            require(!rival.acquire(20, MILLISECONDS), "two hold the lock");
            holder.release();
        };
    }

    static Round election(CuratorFramework... clients) throws Exception {
        List<LeaderLatch> line = new ArrayList<>();
        return number -> {
            LeaderLatch latch = new LeaderLatch(clients[number % 2], "/election", "candidate " + number);
            latch.start();
            line.add(latch);
            eventually("one leader whom all know", () -> {
                List<LeaderLatch> leaders = line.stream().filter(LeaderLatch::hasLeadership).toList();
                return leaders.size() == 1
                    && latch.getParticipants().size() == line.size()
                    && latch.getLeader().getId().equals(leaders.get(0).getId());
            });
            if (line.size() == 3) {
                line.remove(0).close();
            }
        };
    }

    static Round queue(CuratorFramework producing, CuratorFramework consuming) throws Exception {
        Set<String> taken = ConcurrentHashMap.newKeySet();
        var text = new QueueSerializer<String>() {
            public byte[] serialize(String item) {
                return item.getBytes(UTF_8);
            }

            public String deserialize(byte[] bytes) {
                return new String(bytes, UTF_8);
            }
        };
        var consumer = new QueueConsumer<String>() {
            public void consumeMessage(String item) {
                taken.add(item);
            }

            public void stateChanged(CuratorFramework client, ConnectionState state) {}
        };
        QueueBuilder.builder(consuming, consumer, text, "/queue").buildQueue().start();
        var queue = QueueBuilder.builder(producing, null, text, "/queue").putInBackground(false).buildQueue();
        queue.start();
        return number -> {
            queue.put("item " + number);
            producing.sync().forPath("/queue");
            eventually("an empty queue", () -> producing.getChildren().forPath("/queue").isEmpty());
            // The consumer deletes an item first, and drops it if that reply is lost.
            eventually("the items", () -> number + 1 - taken.size() <= reconnects.get());
        };
    }

    static Round counters(CuratorFramework one, CuratorFramework two) throws Exception {
        var counter = new DistributedAtomicLong(one, "/counter", new RetryForever(10));
        SharedCount written = new SharedCount(one, "/count", 0), watched = new SharedCount(two, "/count", 0);
        written.start();
        watched.start();
        return number -> {
            var result = counter.increment();
            // Curator repeats an increment whose reply is lost.
            long repeats = result.postValue() - (number + 1);
            require(result.succeeded() && repeats >= 0 && repeats <= 2 * FAILOVERS, "the count is off by " + repeats);
            written.setCount(number + 1);
            eventually("the shared count", () -> watched.getCount() == number + 1);
        };
    }

    static Round cache(CuratorFramework writing, CuratorFramework reading) {
        CuratorCache cache = CuratorCache.build(reading, "/cache");
        cache.start();
        return number -> {
            String path = "/cache/" + number % 3 + "/leaf", value = "value " + number;
            writing.create().orSetData().creatingParentsIfNeeded().forPath(path, value.getBytes(UTF_8));
            eventually("the cached value", () ->
                cache.get(path).map(node -> new String(node.getData(), UTF_8).equals(value)).orElse(false));
            if (number % 2 == 0) {
                writing.delete().quietly().forPath(path);
                eventually("the cached deletion", () -> cache.get(path).isEmpty());
            }
        };
    }

    static Round discovery(CuratorFramework providing, CuratorFramework consuming) throws Exception {
        ServiceDiscovery<Void> steady = registry(providing), consumer = registry(consuming);
        steady.start();
        consumer.start();
        steady.registerService(instance(1));
        // Not started, because a started registry registers its instances again on reconnecting,
        // and so can bring back for good one that is being unregistered meanwhile.
        ServiceDiscovery<Void> provider = registry(providing);
        var found = consumer.serviceCacheBuilder().name("mail").build();
        found.start();
        return number -> {
            ServiceInstance<Void> second = instance(2);
            provider.registerService(second);
            eventually("two instances", () -> found.getInstances().size() == 2);
            provider.unregisterService(second);
            eventually("only the first instance", () ->
                found.getInstances().stream().map(ServiceInstance::getPort).toList().equals(List.of(1)));
        };
    }

    static ServiceDiscovery<Void> registry(CuratorFramework client) {
        return ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/services").build();
    }

    static ServiceInstance<Void> instance(int port) throws Exception {
        return ServiceInstance.<Void>builder().name("mail").address("127.0.0.1").port(port).build();
    }

    /** `zabra lock` holds the Rust Mutex while it runs its command. */
    static Round sharedMutex(CuratorFramework client, String servers, String zabra, Path file) {
        var mutex = new InterProcessMutex(client, "/shared");
        String script = "printf rust > \"$0\"; echo held; read -r _; exit 0";
        var command = List.of(zabra, "lock", "--server", servers, "/shared", "--", "sh", "-c", script, file.toString());
        return number -> {
            require(mutex.acquire(PATIENCE_SECONDS, SECONDS), "a free lock was not granted");
            Files.writeString(file, "java");
            Process rust = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
            eventually("Rust to queue", () -> mutex.getParticipantNodes().size() == 2);
            // Long enough for a wrongly granted command to write, when the machine is quiet.
            Thread.sleep(50);
            require(Files.readString(file).equals("java"), "Rust ran while Curator held the lock");
            mutex.release();
            require("held".equals(rust.inputReader().readLine()), "Rust was not granted the lock");
            require(!mutex.acquire(50, MILLISECONDS), "Curator was granted the lock that Rust holds");
            rust.getOutputStream().close();
            require(rust.waitFor() == 0, "zabra lock failed");
        };
    }

    static void eventually(String what, Callable<Boolean> holds) throws Exception {
        long deadline = System.nanoTime() + SECONDS.toNanos(PATIENCE_SECONDS);
        while (!holds.call()) {
            require(System.nanoTime() < deadline, "timed out waiting for " + what);
            Thread.sleep(10);
        }
    }

    static void require(boolean holds, String otherwise) {
        if (!holds) {
            throw new IllegalStateException(otherwise);
        }
    }
}
