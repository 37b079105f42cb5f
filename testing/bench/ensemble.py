"""Start, stop and inspect a ZooKeeper or zabra ensemble on this machine (Linux, Python 3.11+).

    with Ensemble(ZooKeeper(), base_port=21000) as ensemble:
        ensemble.kill(ensemble.leader())

Server N (from 1) uses base_port + N for clients, + 10 + N for replication and
+ 20 + N for elections. Both systems get the same zoo.cfg and myid files.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

HOST = "127.0.0.1"
POLL_SECONDS = 0.01


class PortInUse(RuntimeError):
    pass


class Placement(Protocol):
    """Where the servers run."""

    def host(self, server: int) -> str:
        """Its IPv4 address."""

    def launcher(self, server: int) -> list[str]:
        """The words that make a command run there, in the same process."""


class Loopback:
    def host(self, server: int) -> str:
        return HOST

    def launcher(self, server: int) -> list[str]:
        return []


LOOPBACK = Loopback()


class System(Protocol):
    """What differs between the servers under test."""

    name: str
    extra_config: tuple[str, ...]

    def command(self, config: Path) -> list[str]:
        """The command that runs one server in the foreground."""

    def live_heap_mib(self, pid: int) -> float | None:
        """Heap in use after a full collection, if there is a collector."""


def fetched_classpath() -> str:
    """That of ZooKeeper 3.9.5, which is downloaded on first use."""
    script = Path(__file__).resolve().parents[1] / "zookeeper-jars"
    return subprocess.check_output([script], text=True).strip() + "/*"


@dataclass
class ZooKeeper:
    """Apache ZooKeeper. The heap is not pre-touched, so RSS means something."""

    classpath: str = field(default_factory=fetched_classpath)
    jvm_flags: tuple[str, ...] = ("-Xms1g", "-Xmx2g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=50")
    name: str = "zookeeper"
    extra_config: tuple[str, ...] = ()
    ca: Path | None = None  # What its clients trust, if they use TLS.

    def command(self, config: Path) -> list[str]:
        return [
            "java",
            *self.jvm_flags,
            "-XX:+PerfDisableSharedMem",
            "-Dzookeeper.admin.enableServer=false",
            "-Dzookeeper.jmx.log4j.disable=true",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            self.classpath,
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            str(config),
        ]

    def live_heap_mib(self, pid: int) -> float | None:
        def jcmd(request: str) -> str:
            return subprocess.check_output(["jcmd", str(pid), request], text=True, timeout=60)

        jcmd("GC.run")
        used = re.findall(r"total \d+K, used (\d+)K", jcmd("GC.heap_info"))
        return sum(map(int, used)) / 1024 if used else None


@dataclass
class Zabra:
    """zabra, run from the given binary. With a `transport`, its load uses the native protocol."""

    binary: Path
    transport: str | None = None
    name: str = "zabra"
    extra_config: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def command(self, config: Path) -> list[str]:
        return [str(self.binary.resolve()), "server", "--config", str(config), *self.flags]

    def live_heap_mib(self, pid: int) -> float | None:
        return None


class Ensemble:
    """A fresh ensemble in a temporary directory (TMPDIR picks the disk)."""

    def __init__(
        self, system: System, base_port: int, size: int = 3, placement: Placement = LOOPBACK
    ) -> None:
        if not 1 <= size <= 9:
            raise ValueError("size must be from 1 to 9")
        self.system = system
        self.placement = placement
        self.base_port = base_port
        self.ids = list(range(1, size + 1))
        self._require_free_ports()
        self.directory = Path(tempfile.mkdtemp(prefix=f"ensemble-{system.name}-"))
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._paused: set[int] = set()
        for server in self.ids:
            self._configure(server)

    def __enter__(self) -> Ensemble:
        try:
            self.start()
            self.wait_serving()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Exception):
            for server in self.ids:
                error.add_note(f"--- {self.system.name} {server} log ---\n{self.log_tail(server)}")
        self.close()

    def close(self) -> None:
        """Kill every server and delete their data."""
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self, *servers: int) -> None:
        """Start the given servers (default: all that are down) without waiting."""
        for server in servers or self.ids:
            if server in self._processes:
                continue
            home = self.home(server)
            with (home / "server.log").open("ab") as log:
                self._processes[server] = subprocess.Popen(
                    self.placement.launcher(server) + self.system.command(home / "zoo.cfg"),
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )

    def stop(self, *servers: int) -> None:
        """SIGTERM the given servers (default: all) and wait for them to exit."""
        self._end(servers, signal.SIGTERM)

    def kill(self, *servers: int) -> None:
        """SIGKILL the given servers (default: all) and wait for them to exit."""
        self._end(servers, signal.SIGKILL)

    def pause(self, server: int) -> None:
        """Freeze a server with SIGSTOP: its sockets stay open but silent."""
        self._processes[server].send_signal(signal.SIGSTOP)
        self._paused.add(server)

    def resume(self, server: int) -> None:
        self._processes[server].send_signal(signal.SIGCONT)
        self._paused.discard(server)

    def home(self, server: int) -> Path:
        return self.directory / str(server)

    def log_tail(self, server: int) -> str:
        return (self.home(server) / "server.log").read_text(errors="replace")[-2000:]

    def pid(self, server: int) -> int:
        return self._processes[server].pid

    def hosts(self, *servers: int) -> str:
        """The connect string for the given servers (default: all)."""
        return ",".join(
            f"{self.placement.host(n)}:{self.base_port + n}" for n in servers or self.ids
        )

    def srvr(self, server: int) -> dict[str, str]:
        """The fields of the `srvr` four-letter word; empty if there is no answer."""
        address = (self.placement.host(server), self.base_port + server)
        try:
            with socket.create_connection(address, timeout=1) as link:
                link.sendall(b"srvr")
                with link.makefile(errors="replace") as answer:
                    return dict(re.findall(r"^([^:\n]+): (.*)$", answer.read(), re.MULTILINE))
        except OSError:
            return {}

    def wait_serving(self, timeout: float = 120) -> dict[int, str]:
        """Wait until all running servers serve under one leader; return their modes."""
        deadline = time.monotonic() + timeout
        modes: dict[int, str] = {}
        while time.monotonic() < deadline:
            self._require_alive()
            running = sorted(self._processes.keys() - self._paused)
            modes = {server: self.srvr(server).get("Mode", "") for server in running}
            if all(modes.values()) and sum(mode != "follower" for mode in modes.values()) == 1:
                return modes
            time.sleep(POLL_SECONDS)
        raise TimeoutError(f"{self.system.name} is not serving: {modes}")

    def leader(self) -> int:
        return next(server for server, mode in self.wait_serving().items() if mode != "follower")

    def followers(self) -> list[int]:
        return [server for server, mode in self.wait_serving().items() if mode == "follower"]

    def cpu_seconds(self) -> float:
        """User plus system time of all running servers."""
        return sum(_cpu_seconds(Path(f"/proc/{p.pid}")) for p in self._processes.values())

    def thread_seconds(self, name: str) -> float:
        """The part of cpu_seconds spent in threads that have this in their name."""
        seconds = 0.0
        for process in self._processes.values():
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                with suppress(OSError):  # The thread has just ended.
                    if name in (thread / "comm").read_text():
                        seconds += _cpu_seconds(thread)
        return seconds

    def rss_mib(self, server: int) -> float:
        pages = int(Path(f"/proc/{self.pid(server)}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def _configure(self, server: int) -> None:
        data = self.home(server) / "data"
        data.mkdir(parents=True)
        (data / "myid").write_text(f"{server}\n")
        base, host = self.base_port, self.placement.host
        lines = [
            "tickTime=2000",
            "initLimit=10",
            "syncLimit=5",
            "forceSync=yes",
            "maxClientCnxns=0",
            "4lw.commands.whitelist=srvr,mntr,ruok",
            f"dataDir={data}",
            f"clientPortAddress={host(server)}",
            f"clientPort={base + server}",
            *(f"server.{n}={host(n)}:{base + 10 + n}:{base + 20 + n}" for n in self.ids),
            *self.system.extra_config,
        ]
        (self.home(server) / "zoo.cfg").write_text("\n".join(lines) + "\n")

    def _end(self, servers: tuple[int, ...], how: signal.Signals) -> None:
        ending = [server for server in servers or self.ids if server in self._processes]
        for server in ending:
            self._processes[server].send_signal(how)
            self.resume(server)
        for server in ending:
            self._processes[server].wait(timeout=60)
            del self._processes[server]

    def _require_alive(self) -> None:
        for server, process in self._processes.items():
            if process.poll() is not None:
                log = self.log_tail(server)
                raise RuntimeError(f"server {server} exited ({process.returncode}):\n{log}")

    def _require_free_ports(self) -> None:
        """Fail early rather than measure, or write to, somebody else's server."""
        for port in (self.base_port + step + n for step in (0, 10, 20) for n in self.ids):
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                try:
                    probe.bind((HOST, port))
                except OSError as error:
                    raise PortInUse(f"port {port} is in use; pick another base port") from error


def _cpu_seconds(task: Path) -> float:
    fields = (task / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
