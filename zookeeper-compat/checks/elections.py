"""Keeps kazoo writing and watching on one server while leaders are killed or hand over.

It must see no disconnect and no error, each write once and in order, and every event. Then the
majority is lost, of which it must hear, and a client that asks for it is served read-only.
"""

import logging
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import NotReadOnlyCallError
from kazoo.protocol.states import KeeperState
from kazoo.retry import KazooRetry
from real_clients import run
from zk_cluster import (
    PATIENCE,
    SUPER_LOGIN,
    CheckError,
    Cluster,
    Server,
    command_line,
    eventually,
    require,
)

ROUNDS = 3
# How many steps are in flight at a time, and how many end between two changes of leader.
WINDOW = 20


@contextmanager
def kazoo(server: Server, **options: Any) -> Iterator[KazooClient]:
    retry = KazooRetry(max_tries=-1, max_delay=0.2)
    client = KazooClient(server.address, timeout=40, connection_retry=retry, **options)
    client.start(PATIENCE)
    try:
        yield client
    finally:
        client.stop()
        client.close()


class Load:
    """Each step watches for the next item, creates it, reads it, and counts it."""

    def __init__(self, client: KazooClient) -> None:
        self.client = client
        self.steps = 0
        self.heard: list[str] = []
        self.ending = threading.Event()

    def run(self) -> None:
        client, in_flight = self.client, deque[list[Any]]()
        client.create("/items")
        while in_flight or not self.ending.is_set():
            while len(in_flight) < WINDOW and not self.ending.is_set():
                path = item(self.steps + len(in_flight))
                calls = [
                    client.exists_async(path, lambda event: self.heard.append(event.path)),
                    client.create_async("/items/", sequence=True),
                    client.exists_async(path),
                    client.set_async("/items", b""),
                ]
                in_flight.append(calls)
            if in_flight:
                before, path, after, counted = (it.get(timeout=PATIENCE) for it in in_flight[0])
                found = (before, path, bool(after), counted.version)
                require(found == (None, item(self.steps), True, self.steps + 1), f"got {found}")
                in_flight.popleft()
                self.steps += 1


def item(number: int) -> str:
    return f"/items/{number:010}"


def administer(zabra: Path, cluster: Cluster, *command: object) -> None:
    run(zabra, *command, f"--server={cluster.hosts}", f"--login={SUPER_LOGIN}")


def ride(zabra: Path, cluster: Cluster, client: KazooClient, states: list[str]) -> None:
    own, *others = cluster.servers
    load = Load(client)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(load.run)

        def await_progress() -> None:
            wanted = load.steps + 2 * WINDOW
            eventually("progress", lambda: load.steps > wanted or running.done() or states)
            require(not states, f"kazoo saw {states}")
            if running.done():
                running.result()

        try:
            for number in range(ROUNDS):
                # To the client's server, away from it, and between the other two.
                for successor in [own, others[number % 2], others[1 - number % 2]]:
                    await_progress()
                    administer(
                        zabra, cluster, "member", "lead", cluster.servers.index(successor) + 1
                    )
                await_progress()
                require(cluster.leader() is not own, "the client's server leads")
                cluster.fail_over()
            await_progress()
        finally:
            load.ending.set()
        running.result()
    items = [item(number) for number in range(load.steps)]
    eventually("every event", lambda: len(load.heard) >= len(items))
    require(load.heard == items, "the events are not those of the writes, in their order")
    require(client.exists("/items").numChildren == len(items), "a write took effect twice")
    print(f"{2 * len(items)} writes rode through {ROUNDS} kills and {3 * ROUNDS} handovers")


def lose_majority(cluster: Cluster, client: KazooClient, states: list[str]) -> None:
    own, *others = cluster.servers
    for server in others:
        server.stop(signal.SIGKILL)
    eventually("kazoo to hear of it", lambda: states == [KazooState.SUSPENDED])
    eventually("read-only mode", lambda: own.ask("isro") == "ro" and own.mode() == "read-only")
    with kazoo(own, read_only=True) as reader:
        require(reader.client_state == KeeperState.CONNECTED_RO, "it was not told of the mode")
        require(bool(reader.get_children("/items")), "it read nothing")
        try:
            reader.create("/refused")
            raise CheckError("a server without a majority took a write")
        except NotReadOnlyCallError:
            pass
        require(not client.connected, "a client that did not ask is served read-only")
        others[0].start()
        eventually("the reader to move on", lambda: reader.client_state == KeeperState.CONNECTED)
        reader.retry(reader.ensure_path, "/taken")
    eventually("the first session", lambda: client.connected)
    require(states == [KazooState.SUSPENDED, KazooState.CONNECTED], f"kazoo saw {states}")
    print("without a majority, only a client that asks is served, and read-only")


def main() -> None:
    args = command_line(__doc__).parse_args()
    logging.getLogger("kazoo").setLevel(logging.CRITICAL)
    with Cluster(args.zabra, settings={"readonlymode.enabled": "true"}) as cluster:
        # A handover needs version 2.
        administer(args.zabra, cluster, "upgrade", "finish")
        with kazoo(cluster.servers[0]) as client:
            states: list[str] = []
            client.add_listener(states.append)
            ride(args.zabra, cluster, client, states)
            lose_majority(cluster, client, states)


if __name__ == "__main__":
    main()
