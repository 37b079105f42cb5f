"""Three servers and their clients in four network namespaces, joined only by wire.c.

The namespaces have no names and end with their processes, so the machine's network is untouched.
It needs root, cc, ip and nsenter, and no queueing discipline of the kernel's.
"""

from __future__ import annotations

import ctypes
import fcntl
import itertools
import mmap
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

SERVERS, CLIENTS = (1, 2, 3), 4
CLONE_NEWNET, TUNSETIFF, TUN_WITHOUT_HEADER = 0x40000000, 0x400454CA, 0x1001
# The two halves of wire.c's `struct shape`.
SETTINGS, COUNTERS = struct.Struct("4q"), struct.Struct("2q")
LINK_BYTES = SETTINGS.size + COUNTERS.size
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Shape:
    """Loss is random, and like the rate it applies to each direction."""

    round_trip_ms: float = 0
    loss_percent: float = 0
    megabits: float = 0
    queue_ms: float = 0


CLEAR, CUT = Shape(), Shape(loss_percent=100)


class Network:
    """The calling thread, and all that it starts, are among the clients until `cleanup` ends.
    Clients stay close to every server."""

    def __init__(self, cleanup: ExitStack, congestion: str = "cubic") -> None:
        self._cleanup = cleanup
        self._namespaces: dict[int, int] = {}
        cleanup.callback(_enter, self._open("/proc/thread-self/ns/net", os.O_RDONLY))
        devices = [self._add_host(host, congestion) for host in (*SERVERS, CLIENTS)]

        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        program, shapes = scratch / "wire", scratch / "shapes"
        subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("wire.c")], check=True)
        shapes.write_bytes(bytes(CLIENTS**2 * LINK_BYTES))
        self._links = cleanup.enter_context(mmap.mmap(self._open(shapes, os.O_RDWR), 0))
        wire = subprocess.Popen([program, shapes, *map(str, devices)], pass_fds=devices)
        cleanup.enter_context(wire)
        cleanup.callback(wire.kill)

    def host(self, server: int) -> str:
        return f"10.77.0.{server}"

    def launcher(self, server: int) -> list[str]:
        return ["nsenter", f"--net=/proc/{os.getpid()}/fd/{self._namespaces[server]}"]

    @contextmanager
    def at(self, server: int) -> Iterator[None]:
        """Sockets made in the block belong to that server's host."""
        _enter(self._namespaces[server])
        try:
            yield
        finally:
            _enter(self._namespaces[CLIENTS])

    def shape(self, shape: Shape) -> None:
        for sender, receiver in itertools.permutations(SERVERS, 2):
            self.shape_one_way(sender, receiver, shape)

    def shape_one_way(self, sender: int, receiver: int, shape: Shape) -> None:
        delay, loss = shape.round_trip_ms / 2 * 1e6, shape.loss_percent * 1e4
        settings = delay, loss, shape.megabits * 1e6 / 8, shape.queue_ms * 1e6
        SETTINGS.pack_into(self._links, _offset(sender, receiver), *map(round, settings))

    def traffic(self, sender: int, receiver: int) -> tuple[int, int]:
        """The bytes so far that a link has carried, and that its full queue has dropped."""
        return COUNTERS.unpack_from(self._links, _offset(sender, receiver) + SETTINGS.size)

    def _open(self, path: str | Path, flags: int) -> int:
        descriptor = os.open(path, flags)
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _add_host(self, host: int, congestion: str) -> int:
        if LIBC.unshare(CLONE_NEWNET):
            raise SystemExit("cannot make a network namespace; run the trials of links as root")
        self._namespaces[host] = self._open("/proc/thread-self/ns/net", os.O_RDONLY)
        device = self._open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", b"wire", TUN_WITHOUT_HEADER))
        for words in (
            "link set lo up",
            "link set wire mtu 1500 txqueuelen 20000 up",
            f"address add {self.host(host)}/32 dev wire",
            f"route add 10.77.0.0/29 dev wire congctl {congestion}",
        ):
            subprocess.run(["ip", *words.split()], check=True)
        return device


def _offset(sender: int, receiver: int) -> int:
    return ((sender - 1) * CLIENTS + receiver - 1) * LINK_BYTES


def _enter(namespace: int) -> None:
    if LIBC.setns(namespace, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
