"""A pytest plugin that runs kazoo's tests on a Cluster. See kazoo_suite.py."""

import logging
import os
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from zk_cluster import HOST, CheckError, Cluster, Server

# The value is the reason.
EXCLUDED = {
    "TestSSLClient": "it needs kazoo's own launcher; secure_clients.py tests TLS",
    "test_add_remove_observer": "zabra checks the right to reconfigure before the version",
    "TestReadOnlyMode": "it sleeps for 15 s; elections.py tests that mode",
}
EXPECTED_TESTS = 231
own_ports: set[int] = set()


class Member:
    """A server in the shape that kazoo's tests expect."""

    def __init__(self, cluster: Cluster, server: Server) -> None:
        self._cluster, self._server = cluster, server
        self.address, self.stop = server.address, server.stop

    @property
    def running(self) -> bool:
        return self._server.running

    def run(self) -> None:
        self._server.start()
        self._cluster.leader()


class Launcher:
    """Stands in for kazoo's ZookeeperCluster. Its harness builds one per configuration."""

    current: Cluster | None = None

    def __init__(self, configuration_entries: Sequence[str], **_: Any) -> None:
        stop_cluster()
        settings = dict(entry.split("=", 1) for entry in configuration_entries)
        zabra = Path(binary) if (binary := os.environ["ZABRA_BINARY"]) else None
        self._cluster = Launcher.current = Cluster(zabra, settings=settings)
        self._members = [Member(self._cluster, s) for s in self._cluster.servers]
        own_ports.update(server.port for server in self._cluster.servers)

    def __getitem__(self, index: int) -> Member:
        return self._members[index]

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members)

    def start(self) -> None:
        try:
            self._cluster.start()
        except CheckError as error:
            pytest.exit(f"the cluster does not start: {error}")

    def terminate(self) -> None:
        """Keeps the servers between test classes: every test has a chroot of its own."""

    def get_logs(self) -> list[str]:
        return [line for server in self._cluster.servers for line in server.log_tail()]


def stay_on_own_ports(event: str, args: tuple[Any, ...]) -> None:
    """Some of kazoo's tests name other hosts, or port 2181."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        host, port = (args[1] if event == "socket.connect" else args)[:2]
        if host != HOST or port not in own_ports:
            raise PermissionError(f"{host}:{port} is not one of this run's servers")


def is_wanted(item: pytest.Item) -> bool:
    from kazoo.testing import KazooTestHarness

    test_class = getattr(item, "cls", None) or object
    needs_server = issubclass(test_class, KazooTestHarness)
    return needs_server and EXCLUDED.keys().isdisjoint((test_class.__name__, item.name))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = filter(is_wanted, items)
    if len(items) != EXPECTED_TESTS:
        raise pytest.UsageError(f"found {len(items)} tests, not {EXPECTED_TESTS}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Any:
    """kazoo skips tests of what a server seems to lack, and here that is a failure."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


def pytest_unconfigure() -> None:
    # Some tests leave their clients running, and those would now complain at length.
    logging.disable()
    threading.excepthook = lambda _: None
    stop_cluster()


def stop_cluster() -> None:
    if Launcher.current:
        Launcher.current.close()
    Launcher.current = None
    own_ports.clear()


launcher_module = types.ModuleType("kazoo.testing.common")
launcher_module.ZookeeperCluster = Launcher  # type: ignore[attr-defined]
sys.modules[launcher_module.__name__] = launcher_module
sys.addaudithook(stay_on_own_ports)
