"""Moves an ensemble from ZooKeeper to zabra and back, under clients that keep running."""

import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient, KazooState
from kazoo.retry import KazooRetry
from kazoo.security import make_digest_acl
from other_clients import CURATOR_JARS, HERE, QUIET_CURATOR
from real_clients import run
from zk_cluster import (
    JAVA,
    PATIENCE,
    SUPER_LOGIN,
    Cluster,
    command_line,
    eventually,
    require,
)

SETTINGS = {"maxSessionTimeout": str(PATIENCE * 1000), "jute.maxbuffer": str(4 << 20)}
LONG_PATH = "/app/" + "n" * 60_000


@contextmanager
def kazoo(cluster: Cluster, timeout: int = PATIENCE) -> Iterator[KazooClient]:
    retry, login = KazooRetry(max_tries=-1, max_delay=0.2), [("digest", SUPER_LOGIN)]
    client = KazooClient(cluster.hosts, timeout, connection_retry=retry, auth_data=login)
    client.start(PATIENCE)
    try:
        yield client
    finally:
        client.stop()
        client.close()


@contextmanager
def curator(cluster: Cluster) -> Iterator[Callable[[], None]]:
    """Gives a function that fails unless it still holds what it first took."""
    command = [*JAVA, QUIET_CURATOR, "-cp", CURATOR_JARS, str(HERE / "HoldsOn.java"), cluster.hosts]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as java:
        watchdog = threading.Timer(4 * PATIENCE, java.kill)
        watchdog.start()

        def held() -> bytes:
            assert java.stdout
            return java.stdout.readline()

        def require_same() -> None:
            assert java.stdin
            os.write(java.stdin.fileno(), b"\n")
            require((now := held()) == first != b"", f"Curator held {first!r}, and now {now!r}")

        try:
            first = held()
            yield require_same
        finally:
            watchdog.cancel()
            java.kill()


def fill(client: KazooClient, top: str) -> None:
    client.create(f"{top}/null", None, makepath=True)
    client.create(f"{top}/guarded", b"x", acl=[make_digest_acl("ann", "secret", read=True)])
    client.create(f"{top}/é", b"first")
    client.set(f"{top}/é", bytes(range(256)))
    client.set_acls(f"{top}/é", [make_digest_acl("bob", "secret", all=True)])
    client.create(f"{top}/held", ephemeral=True)
    items = [client.create(f"{top}/queue/item-", sequence=True, makepath=True) for _ in range(3)]
    client.delete(items[0])


def tree(client: KazooClient, path: str = "/app") -> dict[str, Any]:
    nodes = {path: (client.get(path), client.get_acls(path)[0])}
    for child in client.get_children(path):
        nodes |= tree(client, f"{path}/{child}")
    return nodes


def move(
    cluster: Cluster, client: KazooClient, to: Path | None, convert: Callable[[Path, Path], object]
) -> None:
    """Fails unless the client keeps its session, its watch, its tree and its next number."""
    session, expected = client.client_id, tree(client)
    values: list[bytes] = []
    client.DataWatch("/app", lambda value, _: values.append(value))
    _, last = client.create("/last-", sequence=True, include_data=True)
    began = time.monotonic()
    cluster.trade_places(to, convert)
    found = tree(client)
    pause = time.monotonic() - began
    require(client.client_id == session, "kazoo has another session")
    differing = [path[:80] for path in found | expected if found.get(path) != expected.get(path)]
    require(not differing, f"these nodes differ: {differing}")
    item, stat = client.create("/app/old/queue/item-", sequence=True, include_data=True)
    number = max(int(path[-10:]) for path in expected if "/old/queue/" in path) + 1
    require(item.endswith(f"-{number:010}") and stat.czxid > last.czxid, f"next is {item}, {stat}")
    client.set("/app", item.encode())
    eventually("the watch", lambda: item.encode() in values)
    name = "zabra" if to else f"ZooKeeper {'.'.join(map(str, client.server_version()))}"
    print(f"to {name}: {len(found)} nodes and the sessions are kept, {pause:.1f} s", flush=True)


def there_and_back(zabra: Path, size: int) -> None:
    def there(old: Path, new: Path) -> None:
        run(zabra, "import", old, "--data-dir", new)

    def back(old: Path, new: Path) -> None:
        run(zabra, "backup", cluster.root / "backup", "--data-dir", old)
        report = run(zabra, "export", cluster.root / "backup", "--zk-data-dir", new, "--json")
        require("cannot be resumed there" in report, f"the later session is not named: {report}")

    with (
        Cluster(None, size, SETTINGS) as cluster,
        kazoo(cluster) as client,
        curator(cluster) as require_curator_holds_on,
    ):
        fill(client, "/app/old")
        client.create(LONG_PATH, os.urandom(3 << 20))
        client.Lock("/app/lock", "holder").acquire()
        move(cluster, client, zabra, there)
        require_curator_holds_on()
        with kazoo(cluster) as later:
            require(not later.Lock("/app/lock").acquire(blocking=False), "the lock is free")
            fill(later, "/app/new")
            client.sync("/")
            move(cluster, client, None, back)
        require_curator_holds_on()


def dropped_sessions(zabra: Path) -> None:
    def there(old: Path, new: Path) -> None:
        run(zabra, "import", old, "--data-dir", new, "--drop-sessions")

    with Cluster(None, 1) as cluster, kazoo(cluster, timeout=6) as client:
        states: list[str] = []
        client.add_listener(states.append)
        client.create("/held", ephemeral=True)
        cluster.trade_places(zabra, there)
        eventually("a new session", lambda: KazooState.LOST in states and client.connected)
        eventually("the node to go", lambda: not client.exists("/held"))
    print("--drop-sessions ends them")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("jars", type=Path, help="a folder with a ZooKeeper besides Debian's")
    args = parser.parse_args()
    logging.getLogger("kazoo").setLevel(logging.CRITICAL)
    for jars, size in [("", 1), (str(args.jars), 3)]:
        os.environ["ZOOKEEPER_JARS"] = jars
        there_and_back(args.zabra, size)
    dropped_sessions(args.zabra)


if __name__ == "__main__":
    main()
