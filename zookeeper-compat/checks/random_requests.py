"""Seeded requests on so few paths that they often collide, and often fail."""

import base64
import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass

from zk_cluster import SUPER_LOGIN
from zk_wire import Op, boolean, buffer, int32, int64, string, vector

SESSIONS = 3
NAMES = ["a", "b", "é"]
BAD_ENDINGS = ["/", "//a", "/.", "/..", "/./a", "/\x01", "/\x00", "/\ue000"]
LOGINS = ["ann:secret", "bob:hunter2", "nocolon"]
HOUR_MS = 3_600_000


def entry(permissions: int, scheme: str, name: str) -> bytes:
    return int32(permissions) + string(scheme) + string(name)


def digest(login: str) -> str:
    hashed = base64.b64encode(hashlib.sha1(login.encode()).digest()).decode()
    return f"{login.split(':')[0]}:{hashed}"


OPEN_ACL = vector([entry(31, "world", "anyone")])
IDENTITIES = [
    *[("world", "anyone")] * 4,
    *[("digest", digest(login)) for login in LOGINS[:2]],
    ("auth", ""),
    ("ip", "127.0.0.1"),
    ("ip", "127.0.0.0/8"),
    ("ip", "10.0.0.0/8"),
    ("ip", "127.000.000.001"),
    ("ip", "::/0"),
]
BAD_IDENTITIES = [
    ("world", "all"),
    ("digest", "x"),
    ("ip", "1.2.3.4/33"),
    ("ip", "::/129"),
    ("no", "x"),
]


@dataclass
class Request:
    session: int
    op: Op
    body: bytes = b""
    # A setWatches comes on a new connection, which has seen the state of this step.
    seen_step: int | None = None


def extremes() -> list[Request]:
    """What chance would not come upon, for servers that take the largest packets."""

    def create(path: str, data: bytes = b"", flags: int = 0) -> Request:
        return Request(0, Op.CREATE, string(path) + buffer(data) + OPEN_ACL + int32(flags))

    def read(op: Op, path: str) -> Request:
        return Request(1, op, string(path) + boolean(True))

    long_path, large = "/" + "n" * 65_535, bytes(range(256)) * 65_535
    part = int32(Op.GET_DATA) + boolean(False) + int32(-1) + string("/ab") + boolean(False)
    return [
        create("/ab"),
        read(Op.EXISTS, long_path),
        create(long_path),
        Request(0, Op.SYNC, string(long_path)),
        read(Op.GET_DATA, long_path),
        Request(0, Op.DELETE, string(long_path) + int32(-1)),
        create("/large", large),
        read(Op.GET_DATA, "/large"),
        Request(0, Op.MULTI_READ, part * 40_000 + int32(-1) + boolean(True) + int32(-1)),
        Request(0, Op.GET_CHILDREN, string("") + boolean(False)),
        Request(0, Op.CREATE_CONTAINER, create("/ab/box", flags=4).body),
        Request(0, Op.DELETE_CONTAINER, string("/ab/box")),
        read(Op.EXISTS, "/ab/box"),
    ]


class Requests:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.root = f"/seed-{seed}"
        self.session = 0
        self.step = 0
        # Made by the servers, with sequence numbers.
        self.created: list[str] = []
        # In ZooKeeper 3.8, a watch of one mode replaces a connection's watch of another on
        # the same path. zabra keeps both, as 3.9 does, so each path here has only one mode.
        self.modes: dict[tuple[int, str], int | None] = {}
        self.makers: list[tuple[float, Op, Callable[[Op], bytes]]] = [
            (8, Op.CREATE, self.create),
            (6, Op.CREATE2, self.create),
            (1, Op.CREATE_CONTAINER, self.create),
            (1, Op.CREATE_TTL, self.create),
            (16, Op.DELETE, self.versioned),
            (8, Op.SET_DATA, self.set_data),
            (4, Op.SET_ACL, self.set_acl),
            (8, Op.MULTI, self.multi),
            (2, Op.MULTI_READ, self.multi),
            (8, Op.EXISTS, self.read),
            (8, Op.GET_DATA, self.read),
            (4, Op.GET_CHILDREN, self.read),
            (4, Op.GET_CHILDREN2, self.read),
            (3, Op.GET_ACL, self.only_path),
            (2, Op.GET_ALL_CHILDREN_NUMBER, self.only_path),
            (2, Op.GET_EPHEMERALS, self.only_path),
            (1, Op.SYNC, self.only_path),
            (2, Op.ADD_WATCH, self.add_watch),
            (2, Op.CHECK_WATCHES, self.find_watch),
            (2, Op.REMOVE_WATCHES, self.find_watch),
            (0.5, Op.SET_WATCHES, self.set_watches),
            (0.5, Op.SET_WATCHES2, self.set_watches),
            (1.5, Op.AUTH, self.auth),
            (0.5, Op.WHO_AM_I, lambda _: b""),
            (0.5, Op.CLOSE, lambda _: b""),
            (0.2, Op.PING, lambda _: b""),
            (0.1, Op.SASL, lambda _: buffer(b"")),
            (0.1, Op.RECONFIG, lambda _: string("") * 3 + int64(-1)),
        ]

    def first(self) -> Request:
        return Request(0, Op.CREATE, string(self.root) + buffer(b"") + OPEN_ACL + int32(0))

    def next(self) -> Request:
        self.step += 1
        self.session = self.rng.randrange(SESSIONS)
        weights = [weight for weight, _, _ in self.makers]
        [(_, op, make)] = self.rng.choices(self.makers, weights)
        request = Request(self.session, op, make(op))
        if op in (Op.SET_WATCHES, Op.SET_WATCHES2):
            request.seen_step = max(0, self.step - self.rng.randint(1, 40))
        elif op in (Op.GET_DATA, Op.SET_DATA) and self.chance(0.01):
            request.body = request.body[:-1]
        return request

    def note_created(self, path: str) -> None:
        if "own-" not in path:
            self.created.append(path)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def own_path(self) -> str:
        """A path that no other session uses."""
        return f"{self.root}/own-{self.session}"

    def good_path(self) -> str:
        if self.chance(0.1):
            return self.own_path()
        if self.created and self.chance(0.25):
            return self.rng.choice(self.created[-8:])
        depth = self.rng.choice([1, 1, 1, 2, 2, 3])
        return "/".join([self.root, *self.rng.choices(NAMES, k=depth)])

    def path(self) -> str:
        if self.chance(0.04):
            return self.good_path() + self.rng.choice(BAD_ENDINGS)
        return self.rng.choice(["a", "a/b"]) if self.chance(0.005) else self.good_path()

    def watched_path(self) -> str:
        return self.root if self.chance(0.15) else self.good_path()

    def mode(self, path: str) -> int | None:
        """The addWatch mode that this session uses on `path`; None for one-shot watches."""
        return self.modes.setdefault((self.session, path), self.rng.choice([None] * 4 + [0, 1]))

    def data(self) -> bytes:
        return buffer(self.rng.choice([None, b"", b"same", self.rng.randbytes(9)]))

    def version(self) -> bytes:
        return int32(self.rng.choice([-1] * 8 + [0, 0, 1, 2, -2]))

    def acl(self, open_share: float) -> bytes:
        if self.chance(open_share):
            return OPEN_ACL
        identities = self.rng.choices(IDENTITIES, k=self.rng.choice([0, 1, 2, 2, 3, 3]))
        if self.chance(0.1):
            identities.append(self.rng.choice(BAD_IDENTITIES))
        rights = [31, 31, 1, self.rng.randrange(32), self.rng.randrange(32)]
        return vector(entry(self.rng.choice(rights), *who) for who in identities)

    def create(self, op: Op, is_in_multi: bool = False) -> bytes:
        flags, ttl = self.rng.choice([0] * 7 + [1, 1, 2, 3]), b""
        if op == Op.CREATE_TTL:
            flags = self.rng.choice([5, 5, 6])
            ttl = int64(self.rng.choice([HOUR_MS] * 6 + [0, 1 << 40]))
        elif op == Op.CREATE_CONTAINER:
            flags = 4
        elif self.chance(0.02):
            flags = self.rng.choice([7, -1] if is_in_multi else [5, 7, -1])
        return string(self.path()) + self.data() + self.acl(0.8) + int32(flags) + ttl

    def versioned(self, _: Op) -> bytes:
        return string(self.path()) + self.version()

    def set_data(self, _: Op) -> bytes:
        return string(self.path()) + self.data() + self.version()

    def set_acl(self, _: Op) -> bytes:
        return string(self.path()) + self.acl(0.5) + self.version()

    def multi(self, op: Op) -> bytes:
        creates = [Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL]
        writes = creates + [Op.DELETE, Op.SET_DATA, Op.CHECK] * 2
        kinds = writes if op == Op.MULTI else [Op.GET_DATA, Op.GET_CHILDREN]
        body = b""
        for step in self.rng.choices(kinds, k=self.rng.choice([0, 1, 1, 2, 2, 2, 3, 4])):
            body += int32(step) + boolean(False) + int32(-1)
            if step in creates:
                body += self.create(step, is_in_multi=True)
            elif op == Op.MULTI_READ:
                body += self.read(step)
            else:
                body += self.set_data(step) if step == Op.SET_DATA else self.versioned(step)
        return body + int32(-1) + boolean(True) + int32(-1)

    def read(self, _: Op) -> bytes:
        path = self.root if self.chance(0.1) else self.path()
        return string(path) + boolean(self.mode(path) is None and self.chance(0.7))

    def only_path(self, _: Op) -> bytes:
        return string(self.root if self.chance(0.2) else self.path())

    def add_watch(self, _: Op) -> bytes:
        while (mode := self.mode(path := self.watched_path())) is None:
            if self.chance(0.05):
                return string(f"{self.root}/never") + int32(0)
        return string(path) + int32(mode)

    def find_watch(self, op: Op) -> bytes:
        # In ZooKeeper 3.8, checkWatches also finds the watches of other sessions.
        path = self.own_path() if op == Op.CHECK_WATCHES else self.watched_path()
        children, data, any_kind = 1, 2, 3
        kinds = [children, data, any_kind] if self.mode(path) is None else [any_kind]
        return string(path) + int32(self.rng.choice(kinds))

    def set_watches(self, op: Op) -> bytes:
        """All but the zxid in front, which differs between the servers."""
        modes = [None, None, None] + ([0, 1] if op == Op.SET_WATCHES2 else [])
        lists = b""
        for mode in modes:
            paths = sorted({self.watched_path() for _ in range(4)})
            lists += vector(string(path) for path in paths if self.mode(path) == mode)
        return lists

    def auth(self, _: Op) -> bytes:
        login = SUPER_LOGIN if self.chance(0.15) else self.rng.choice(LOGINS)
        scheme = self.rng.choice(["digest"] * 12 + ["ip", "unknown"])
        return int32(0) + string(scheme) + string(login)
