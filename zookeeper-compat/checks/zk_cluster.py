"""A loopback ensemble of zabra or of ZooKeeper, started from zoo.cfg and myid files."""

import argparse
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

HOST = "127.0.0.1"
# How long a check waits for anything. Only a failing one takes this long.
PATIENCE = 90
JARS = Path(os.environ.get("JAVA_JARS", "/usr/share/java"))
JAVA = [
    "java",
    "-Xmx256m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
    "-Djava.net.preferIPv4Stack=true",
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
]
SUPER_LOGIN = "super:test"
SETTINGS = {
    "tickTime": "2000",
    "initLimit": "10",
    "syncLimit": "5",
    # Few of the clients' tests survive an election that only a loaded machine caused.
    "zabra.timing.failure_timeout": "5s",
    "maxClientCnxns": "0",
    "admin.enableServer": "false",
    "4lw.commands.whitelist": "*",
    "extendedTypesEnabled": "true",
    "preAllocSize": "1024",
    "DigestAuthenticationProvider.superDigest": "super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
}
REAP_INTERVAL = "znode.container.checkIntervalMs"
# ZooKeeper heeds these settings only as JVM properties.
PROPERTIES = (REAP_INTERVAL, "jute.maxbuffer", "readonlymode.enabled")


class CheckError(Exception):
    pass


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


def classpath(*names: str) -> str:
    jars = ("zookeeper", "slf4j-simple", *names)
    return os.pathsep.join(str(JARS / f"{name}.jar") for name in jars)


def server_classpath() -> str:
    """ZooKeeper's server is Debian's, or with ZOOKEEPER_JARS the one among that folder's jars."""
    folder = os.environ.get("ZOOKEEPER_JARS")
    return f"{folder}/*" if folder else classpath()


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` gives something true."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise CheckError(f"timed out waiting for {what}")
        time.sleep(0.05)
    return found


def free_ports(count: int) -> list[int]:
    """Below the range that the system hands out, so they stay free during a restart."""

    def is_free(port: int) -> bool:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind((HOST, port))
                udp.bind((HOST, port))
            except OSError:
                return False
        return True

    candidates = filter(is_free, random.sample(range(10_000, 32_000), 1000))
    return [next(candidates) for _ in range(count)]


@dataclass
class Server:
    port: int
    home: Path
    command: list[str]
    process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        self.require_no_crash()
        if self.process is None:
            with open(self.home / "server.log", "ab") as log:
                self.process = subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(PATIENCE)
        self.process = None

    def require_no_crash(self) -> None:
        if self.process is not None and not self.running:
            raise CheckError("\n".join([f"{self.address} exited:", *self.log_tail()]))

    def ask(self, word: str) -> str:
        """Empty if it does not answer."""
        with suppress(OSError), socket.create_connection((HOST, self.port), 2) as link:
            link.sendall(word.encode())
            return link.makefile("rb").read().decode()
        return ""

    def mode(self) -> str | None:
        found = re.search(r"^Mode: ([\w-]+)$", self.ask("srvr"), re.M)
        return found[1] if found else None

    def log(self) -> str:
        return (self.home / "server.log").read_text(errors="replace")

    def log_tail(self) -> list[str]:
        return self.log().splitlines()[-15:]


class Cluster:
    """`zabra` is the binary to run; with None, the servers are ZooKeeper's.

    `settings` go in every server's zoo.cfg, and `each` gives more for the server with an id.
    """

    def __init__(
        self,
        zabra: Path | None,
        size: int = 3,
        settings: Mapping[str, str] = {},
        each: Callable[[int], Mapping[str, object]] = lambda _: {},
    ) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="zabra-check-"))
        self.servers: list[Server] = []
        ports, shared = iter(free_ports(3 * size)), {**SETTINGS, **settings}
        self._properties = [f"-D{k}={v}" for k, v in shared.items() if k in PROPERTIES]
        ids = range(1, size + 1)
        if size > 1:
            for myid in ids:
                shared[f"server.{myid}"] = f"{HOST}:{next(ports)}:{next(ports)}"
        for myid in ids:
            home, port = self.root / str(myid), next(ports)
            (home / "data").mkdir(parents=True)
            (home / "data" / "myid").write_text(f"{myid}\n")
            own = {
                "dataDir": home / "data",
                "clientPort": port,
                "clientPortAddress": HOST,
                **each(myid),
            }
            config = home / "zoo.cfg"
            config.write_text("".join(f"{k}={v}\n" for k, v in {**shared, **own}.items()))
            self.servers.append(Server(port, home, self._command(zabra, home)))

    def _command(self, zabra: Path | None, home: Path) -> list[str]:
        config = str(home / "zoo.cfg")
        if zabra:
            return [str(zabra), "server", "--config", config]
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        return [*JAVA, *self._properties, "-cp", server_classpath(), main, config]

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            for server in self.servers:
                error.add_note("\n".join([f"--- {server.address}", *server.log_tail()]))
        self.close()

    @property
    def hosts(self) -> str:
        return ",".join(server.address for server in self.servers)

    def start(self) -> None:
        """Starts every server that is down, and waits until all serve."""
        for server in self.servers:
            server.start()
        self.leader()

    def leader(self) -> Server:
        """Waits until every running server serves, and just one leads."""

        def probe() -> Server | None:
            for server in self.servers:
                server.require_no_crash()
            modes = [(s, s.mode()) for s in self.servers if s.running]
            leaders = [s for s, mode in modes if mode in ("leader", "standalone")]
            is_settled = len(leaders) == 1 and all(m not in (None, "read-only") for _, m in modes)
            return leaders[0] if is_settled else None

        return eventually("the servers to serve", probe)

    def fail_over(self) -> None:
        """Kills the leader, waits for its successor, and brings it back."""
        self.leader().stop(signal.SIGKILL)
        self.leader()
        self.start()

    def trade_places(self, zabra: Path | None, convert: Callable[[Path, Path], object]) -> None:
        """Stops the servers, the leader last, and starts the other kind on the same addresses.

        `convert` fills each new data directory from the leader's old one.
        """
        leader, old = self.leader(), Path(tempfile.mkdtemp(dir=self.root))
        for server in sorted(self.servers, key=lambda server: server is leader):
            server.stop()
            (server.home / "data").rename(old / server.home.name)
        for server in self.servers:
            convert(old / leader.home.name, server.home / "data")
            shutil.copy(old / server.home.name / "myid", server.home / "data")
            server.command = self._command(zabra, server.home)
        self.start()

    def close(self) -> None:
        for server in self.servers:
            server.stop(signal.SIGKILL)
        shutil.rmtree(self.root, ignore_errors=True)


def command_line(description: str | None) -> argparse.ArgumentParser:
    """What every check takes. It also makes SIGTERM stop the check's servers."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("zabra", type=lambda path: Path(path).resolve(), help="the binary")
    return parser


def with_reference(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Adds the option that tells a fault of the check from a fault of zabra."""
    help = "run against ZooKeeper's servers instead"
    parser.add_argument("--zookeeper", action="store_true", help=help)
    return parser
