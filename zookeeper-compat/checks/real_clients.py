"""kazoo, the Java client and Curator behind one call, for the checks of TLS and SASL."""

import logging
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import KazooException, NoAuthError
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.retry import KazooRetry
from other_clients import CURATOR_JARS, HERE
from zk_cluster import JARS, JAVA, PATIENCE, CheckError, Server, eventually

CLIENTS = ("kazoo", "java", "curator")
NETTY = [str(JARS / f"netty-{part}.jar") for part in ("codec", "resolver")]


@dataclass
class Credentials:
    """What one client is given: kazoo's arguments, and the same as Java's properties."""

    kazoo: Mapping[str, Any] = field(default_factory=dict)
    java: Mapping[str, object] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)

    def __or__(self, other: "Credentials") -> "Credentials":
        return Credentials({**self.kazoo, **other.kazoo}, {**self.java, **other.java})


def run(*command: object, stdin: str = "") -> str:
    done = subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=PATIENCE
    )
    if done.returncode:
        raise CheckError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def kazoo_client(address: str, credentials: Credentials) -> Iterator[KazooClient]:
    """Tries once. If it is refused, its first call fails."""
    os.environ.update(credentials.environment)
    once = KazooRetry(max_tries=1)
    client = KazooClient(address, timeout=30, connection_retry=once, **credentials.kazoo)
    try:
        connected = client.start_async()
        eventually("kazoo", lambda: connected.is_set() or not is_running(client))
        yield client
    finally:
        client.stop()
        client.close()


def is_running(client: KazooClient) -> bool:
    return bool(client._connection._connection_routine.is_alive())


class Clients:
    def __init__(self, java: subprocess.Popen[str]) -> None:
        self.java = java
        self.visits = 0

    def visit(self, client: str, address: str, path: str, credentials: Credentials) -> str:
        """`refused`, `denied`, or `served` and from Java the names that the server gave it."""
        self.visits += 1
        if client == "kazoo":
            try:
                with kazoo_client(address, credentials) as kazoo:
                    kazoo.get_async(path).get(timeout=PATIENCE if kazoo.connected else 0)
                return "served"
            except NoAuthError:
                return "denied"
            except (KazooException, KazooTimeoutError):
                return "refused"
        assert self.java.stdin and self.java.stdout
        properties = {"zookeeper.sasl.client": "false", **credentials.java}
        fields = [client, address, path, *(f"{k}={v}" for k, v in properties.items())]
        print(*fields, sep="\t", file=self.java.stdin, flush=True)
        return self.java.stdout.readline().strip()

    def expect(
        self,
        outcome: str,
        address: str,
        path: str,
        credentials: Credentials,
        clients: Sequence[str] = CLIENTS,
    ) -> None:
        for client in clients:
            wanted = outcome.split()[0] if client == "kazoo" else outcome
            if (found := self.visit(client, address, path, credentials)) != wanted:
                raise CheckError(f"{client} was {found!r}, not {wanted!r}: {path} {credentials}")

    def expect_refusal(
        self,
        cause: str,
        server: Server,
        address: str,
        credentials: Credentials,
        clients: Sequence[str] = CLIENTS,
    ) -> None:
        """Each client is refused, and the server logs `cause` for it."""

        def is_logged(client: str, earlier: int) -> bool:
            # The server logs few repeats of one cause, so a visit may have to be made again.
            self.expect("refused", address, "/", credentials, [client])
            return cause in server.log()[earlier:]

        for client in clients:
            earlier = len(server.log())
            eventually(f"{cause!r} for {client}", lambda: is_logged(client, earlier))  # noqa: B023


@contextmanager
def start_clients(jaas: Path, *flags: str) -> Iterator[Clients]:
    """`jaas` holds the sections that Java's visits can name."""
    logging.getLogger("kazoo").setLevel(logging.CRITICAL)
    # A refusal ends kazoo's thread with an exception.
    threading.excepthook = lambda _: None
    command = [
        *JAVA,
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={os.environ.get('JAVA_LOG', 'off')}",
        f"-Djava.security.auth.login.config={jaas}",
        *flags,
        *("-cp", os.pathsep.join([CURATOR_JARS, *NETTY]), str(HERE / "SecureClient.java")),
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as java:
        try:
            yield Clients(java)
        finally:
            java.kill()


def require_no_secret(server: Server, *secrets: str) -> None:
    if leaked := [secret for secret in secrets if secret in server.log()]:
        raise CheckError(f"the server's log holds {leaked}")
