"""Runs servers, commands and applications of any build, on loopback."""

import json
import os
import queue
import random
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from sources import Build

PATIENCE = 90
SUPERUSER = "root:secret"
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
CLEAN_ENVIRONMENT = {key: value for key, value in os.environ.items() if "ZABRA" not in key}
# Small enough that a short load writes snapshots, and that a restarted server is sent one.
SMALL_STORAGE = {
    "ZABRA_SEGMENT_BYTES": "16KiB",
    "ZABRA_SNAPSHOT_BYTES": "64KiB",
    "ZABRA_HISTORY_BYTES": "32KiB",
}


def eventually(what: str, condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)
    return result


def free_ports(number: int) -> int:
    """The first of consecutive free ports, below those that the kernel hands out."""
    for _ in range(100):
        first = random.randrange(10_000, 30_000)
        try:
            for port in range(first, first + number):
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    with socket.socket(type=kind) as probe:
                        probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        return first
    raise OSError("no loopback ports are free")


def is_answering(url: str) -> bool:
    try:
        HTTP.open(url, timeout=PATIENCE).close()
    except OSError:
        return False
    return True


class Process:
    def __init__(self, command: list[Any], environment: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as stderr:
            self.child = subprocess.Popen(
                command,
                env=environment,
                cwd=log.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        self.lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self.collect, daemon=True).start()

    def collect(self) -> None:
        for line in self.child.stdout or []:
            self.lines.put(line.rstrip("\n"))
        self.lines.put(None)

    def send(self, line: str) -> None:
        self.assert_running()
        print(line, file=self.child.stdin, flush=True)

    def read(self) -> str:
        line = self.lines.get(timeout=PATIENCE)
        assert line is not None, f"{self.log.stem} ended: {self.log.read_text()}"
        return line

    def ask(self, line: str) -> str:
        self.send(line)
        return self.read()

    def assert_running(self) -> None:
        assert self.child.poll() is None, f"{self.log.stem} ended: {self.log.read_text()}"

    def stop(self) -> int:
        self.assert_running()
        self.child.terminate()
        return self.child.wait(PATIENCE)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Site:
    """A folder and an environment to run programs in. They end when it is left."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.environment = folder, dict(CLEAN_ENVIRONMENT)
        self.cleanup, self.serial = ExitStack(), count(1)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def launch(self, name: str, command: list[Any], **variables: str) -> Process:
        log = self.folder / f"{next(self.serial):03}-{name}.log"
        process = Process(command, self.environment | variables, log)
        self.cleanup.callback(process.kill)
        return process

    def spawn(self, build: Build, *arguments: Any) -> Process:
        return self.launch(f"{arguments[0]}-{build.name}", [build.zabra, *arguments])

    def application(self, build: Build) -> Process:
        return self.launch(f"application-{build.name}", [build.application])

    def attempt(
        self, build: Build, *arguments: Any, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [build.zabra, *arguments],
            env=self.environment,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def run(self, build: Build, *arguments: Any, stdin: str = "") -> str:
        result = self.attempt(build, *arguments, stdin=stdin)
        assert result.returncode == 0, f"{build.name}: {arguments}: {result.stderr}"
        return result.stdout.strip()

    def records(self, build: Build, *arguments: Any, stdin: str = "") -> list[Any]:
        output = self.run(build, *arguments, "--json", stdin=stdin)
        return [json.loads(line) for line in output.splitlines()]


class Ensemble(Site):
    """Servers under TLS, laid out by `founder`'s own `zabra init`. None runs at first."""

    def __init__(self, folder: Path, founder: Build, size: int = 1) -> None:
        super().__init__(folder)
        self.founder, self.ids = founder, range(1, size + 1)
        self.servers: dict[int, Process] = {}
        self.builds: dict[int, Build] = {}
        self.port = free_ports(3 * size)
        self.peer_port, self.admin_port = self.port + size, self.port + 2 * size
        ports = f"--port {self.port} --peer-port {self.peer_port} --admin-port {self.admin_port}"
        self.run(founder, "init", *["127.0.0.1"] * size, *ports.split())
        user, password = SUPERUSER.split(":")
        self.environment |= {
            "ZABRA_SERVER": ",".join(f"127.0.0.1:{self.port + id - 1}" for id in self.ids),
            "ZABRA_CA": str(folder / "ensemble/ca.pem"),
            "ZABRA_CONNECT_TIMEOUT": f"{PATIENCE}s",
            "ZABRA_SESSION_TIMEOUT": "120s",
            "ZABRA_LOGIN": SUPERUSER,
            "ZABRA_SUPER_DIGEST": self.run(founder, "digest", user, stdin=password),
        }

    def settings(self, id: int) -> Path:
        return self.folder / f"ensemble/server-{id}/zabra.toml"

    def data(self, id: int) -> Path:
        return self.settings(id).with_name("data")

    def begin(self, id: int, build: Build) -> Process:
        """Starts a server without waiting for it."""
        command = [build.zabra, "server", "--config", self.settings(id)]
        self.servers[id] = self.launch(f"server-{id}-{build.name}", command, **SMALL_STORAGE)
        self.builds[id] = build
        return self.servers[id]

    def start(self, build: Build, *ids: int) -> None:
        """Starts these servers, or all, and waits until every one that runs is serving."""
        for id in ids or self.ids:
            self.begin(id, build)
        for id in self.servers:
            eventually(f"server {id} is ready", lambda: self.is_ready(id))

    def is_ready(self, id: int) -> bool:
        for server in self.servers.values():
            server.assert_running()
        return is_answering(f"http://127.0.0.1:{self.admin_port + id - 1}/readyz")

    def stop(self, *ids: int) -> None:
        for id in ids or list(self.servers):
            server = self.servers.pop(id)
            assert server.stop() == 0, server.log.read_text()

    def swap(self, id: int, build: Build) -> None:
        self.stop(id)
        self.start(build, id)

    def leader(self) -> int:
        def leaders() -> list[int]:
            rows = map(
                json.loads, self.attempt(self.founder, "status", "--json").stdout.splitlines()
            )
            return [row["id"] for row in rows if row.get("role") == "leading" and row["is_serving"]]

        return eventually("a server leads", leaders)[0]
