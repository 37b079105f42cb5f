"""Trials of thousands of clients that each make a server hold something for them."""

from __future__ import annotations

import selectors
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ensemble import HOST, Ensemble
from heavy import MEGABYTE
from session import CLOSE, TIMEOUT_SECONDS, Session, create, dial, get, packet, put, sessions
from trial import Trial

CLIENTS, REQUESTS_EACH, MAX_MIB = 5000, 200, 512
HOLD_SECONDS = 10


def with_large_node(trial: Trial) -> tuple[Ensemble, str]:
    """An ensemble and its leader's address."""
    ensemble = trial.ensemble()
    address = ensemble.hosts(ensemble.leader())
    Session(address).welcomed().call(create("/large", MEGABYTE))
    return ensemble, address


def read_large_node(trial: Trial, address: str) -> None:
    """A newcomer's large requests are served too, not only a bystander's small ones."""
    began = time.monotonic()
    newcomer = Session(address).welcomed()
    trial.require(newcomer.call(get("/large"))[4:][: len(MEGABYTE)] == MEGABYTE, "a wrong value")
    trial.figures["large_read_ms"] = round((time.monotonic() - began) * 1000)
    began = time.monotonic()
    newcomer.call(put("/large", MEGABYTE))
    trial.figures["large_write_ms"] = round((time.monotonic() - began) * 1000)


def push(links: Iterable[socket.socket], data: bytes, seconds: float) -> None:
    """Sends as much of `data` on each link as the server takes in that time."""
    deadline = time.monotonic() + seconds
    with selectors.DefaultSelector() as unfinished:
        for link in links:
            link.setblocking(False)
            unfinished.register(link, selectors.EVENT_WRITE, [memoryview(data)])
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in unfinished.select(left):
                assert isinstance(key.fileobj, socket.socket)
                rest, key.data[0] = key.data[0], None
                with suppress(ConnectionError):
                    key.data[0] = rest[key.fileobj.send(rest) :]
                if not key.data[0]:
                    unfinished.unregister(key.fileobj)


def keep_open(trial: Trial, links: Sequence[socket.socket]) -> Sequence[socket.socket]:
    return [trial.cleanup.enter_context(link) for link in links]


def crowd_on_tcp(trial: Trial, data: bytes) -> None:
    ensemble, address = with_large_node(trial)
    with trial.watching(ensemble, MAX_MIB):
        crowd = sessions(address, trial.scaled(CLIENTS), is_narrow=True)
        push(keep_open(trial, [client.link for client in crowd]), data, trial.seconds(HOLD_SECONDS))
        read_large_node(trial, address)


def unread(trial: Trial) -> None:
    """5,000 clients of the ZooKeeper port each ask 200 times for 1 MB, and never read"""
    crowd_on_tcp(trial, packet(get("/large")) * REQUESTS_EACH)


def unread_closing(trial: Trial) -> None:
    """The same clients each ask once, close their session, and never read"""
    crowd_on_tcp(trial, packet(get("/large")) + packet((CLOSE, b"")))


def unread_backlog(trial: Trial) -> None:
    """The same clients each ask once, and then send 8 MB of requests for a long path"""
    crowd_on_tcp(trial, packet(get("/large")) + packet(get("/" + "a" * 4000)) * 2000)


def unread_writing(trial: Trial) -> None:
    """The same clients each ask once, and then send 2,000 small reads and a write of 1 MB"""
    small_reads = packet(get("/")) * 2000
    crowd_on_tcp(trial, packet(get("/large")) + small_reads + packet(put("/large", MEGABYTE)))


def unfinished(trial: Trial) -> None:
    """5,000 clients of the ZooKeeper port each send all but the last byte of a 1 MB write"""
    crowd_on_tcp(trial, packet(put("/large", MEGABYTE))[:-1])


def native_crowd(trial: Trial, habit: str, route: str) -> None:
    ensemble, address = with_large_node(trial)
    command = [trial.options.crowd, habit, route, address, f"--clients={trial.scaled(CLIENTS)}"]
    with trial.watching(ensemble, MAX_MIB):
        crowd = trial.cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        trial.cleanup.callback(crowd.kill)
        if not crowd.stdout or crowd.stdout.readline() != b"ready\n":
            raise RuntimeError("the crowd could not connect")
        time.sleep(trial.seconds(HOLD_SECONDS))
        read_large_node(trial, address)


def unread_quic(trial: Trial) -> None:
    """As `unread`, over QUIC"""
    native_crowd(trial, "unread", "quic")


def deaf_quic(trial: Trial) -> None:
    """The same from clients that offer large windows, and then acknowledge nothing"""
    native_crowd(trial, "deaf", "quic")


def unfinished_quic(trial: Trial) -> None:
    """As `unfinished`, over QUIC"""
    native_crowd(trial, "unfinished", "quic")


def unread_tls(trial: Trial) -> None:
    """As `unread`, in the native protocol over TLS and TCP"""
    native_crowd(trial, "unread", "tls")


def unfinished_tls(trial: Trial) -> None:
    """As `unfinished`, in the native protocol over TLS and TCP"""
    native_crowd(trial, "unfinished", "tls")


def unread_http(trial: Trial) -> None:
    """2,000 clients of `config serve` each ask 200 times for a file of 500 KB, and never read"""
    ensemble = trial.ensemble()
    config = [trial.options.zabra, "config", "--server", ensemble.hosts()]
    file = ensemble.directory / "application.properties"
    file.write_text("".join(f"key{n}={'v' * 990}\n" for n in range(500)))
    publish = [*config, "publish", f"shop/default/{file.name}", file]
    subprocess.run(publish, check=True, stdout=subprocess.DEVNULL)
    # The ensemble has reserved 30 ports, and leaves the first one free.
    address, path = f"{HOST}:{ensemble.base_port}", "/configs/shop/default/application"
    quiet = subprocess.DEVNULL
    service = subprocess.Popen([*config, "serve", "--listen", address], stdout=quiet, stderr=quiet)
    trial.cleanup.enter_context(service)
    trial.cleanup.callback(service.kill)

    def milliseconds_to_fetch() -> int:
        began, direct = (
            time.monotonic(),
            urllib.request.build_opener(urllib.request.ProxyHandler({})),
        )
        while time.monotonic() < began + TIMEOUT_SECONDS:
            with suppress(OSError), direct.open(f"http://{address}{path}", timeout=10) as answer:
                trial.require(len(answer.read()) > 495_000, "the file came incomplete")
                return round((time.monotonic() - began) * 1000)
            time.sleep(0.05)
        raise TimeoutError("the service does not serve the file")

    milliseconds_to_fetch()
    requests = f"GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n".encode() * REQUESTS_EACH
    with trial.watching(ensemble), trial.measuring_memory("service", [service.pid], MAX_MIB):
        crowd = [dial(address, is_narrow=True) for _ in range(trial.scaled(2000))]
        push(keep_open(trial, crowd), requests, trial.seconds(HOLD_SECONDS))
        trial.figures["large_read_ms"] = milliseconds_to_fetch()


TRIALS = [
    unread,
    unread_closing,
    unread_backlog,
    unread_writing,
    unfinished,
    unread_quic,
    deaf_quic,
    unfinished_quic,
    unread_tls,
    unfinished_tls,
    unread_http,
]
