"""Has Patroni elect a PostgreSQL primary through zabra, and fail over when that one dies.

It needs Debian's patroni, python3-kazoo and postgresql packages. Run as root, it runs them
as the user postgres.
"""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from zk_cluster import (
    HOST,
    PATIENCE,
    Cluster,
    command_line,
    eventually,
    free_ports,
    with_reference,
)

POSTGRES_BIN = max(Path("/usr/lib/postgresql").glob("*/bin"))
USER = "postgres" if os.geteuid() == 0 else None


class Database:
    """One PostgreSQL server under its Patroni."""

    def __init__(self, name: str, cluster: Cluster, port: int, api_port: int) -> None:
        self.name, self.port = name, port
        self.home = cluster.root / name
        self.home.mkdir()
        if USER:
            shutil.chown(self.home, USER)
        address, api = f"{HOST}:{port}", f"{HOST}:{api_port}"
        config: dict[str, Any] = {
            "scope": "orders",
            "name": name,
            "zookeeper": {"hosts": cluster.hosts.split(",")},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {
                "dcs": {"ttl": 20, "loop_wait": 2, "retry_timeout": 9},
                "initdb": [{"auth": "trust"}, "no-sync"],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self.home / "data"),
                "bin_dir": str(POSTGRES_BIN),
                "pgpass": str(self.home / "pgpass"),
                "parameters": {"unix_socket_directories": str(self.home)},
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator", "password": "check"},
                },
            },
            "watchdog": {"mode": "off"},
        }
        # JSON is YAML.
        (self.home / "patroni.yml").write_text(json.dumps(config))
        with open(self.home / "patroni.log", "wb") as log:
            command = ["patroni", "patroni.yml"]
            self.patroni = subprocess.Popen(
                command, cwd=self.home, user=USER, stdout=log, stderr=log
            )

    def query(self, sql: str) -> str:
        """Empty if the server does not answer."""
        command = [
            f"{POSTGRES_BIN}/psql",
            "-h",
            HOST,
            "-p",
            str(self.port),
            "-U",
            "postgres",
        ]
        done = subprocess.run([*command, "-Atc", sql], capture_output=True, text=True)
        return done.stdout.strip()

    def is_primary(self) -> bool:
        return self.query("select pg_is_in_recovery()") == "f"

    def crash(self) -> None:
        """As when its machine dies: Patroni gets no chance to give up the leader key."""
        self.patroni.kill()
        self.patroni.wait(PATIENCE)
        pid_file = self.home / "data" / "postmaster.pid"
        with suppress(OSError):
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
            eventually("PostgreSQL to stop", lambda: not pid_file.exists())


def main() -> None:
    args = with_reference(command_line(__doc__)).parse_args()
    with (
        Cluster(None if args.zookeeper else args.zabra) as cluster,
        ExitStack() as stack,
    ):
        cluster.root.chmod(0o755)
        ports = iter(free_ports(4))
        databases = []
        for name in ("first", "second"):
            databases.append(Database(name, cluster, next(ports), next(ports)))
            stack.callback(databases[-1].crash)

        eventually(
            "a replica",
            lambda: any(d.query("select pg_is_in_recovery()") == "t" for d in databases),
        )
        [primary] = [database for database in databases if database.is_primary()]
        [replica] = [database for database in databases if database is not primary]
        print(f"{primary.name} is the primary")

        cluster.fail_over()
        primary.query("create table orders as select 42 as id")
        eventually("replication", lambda: replica.query("select id from orders") == "42")
        assert primary.is_primary() and not replica.is_primary()
        print("it still is after the ensemble's leader was killed")

        began = time.monotonic()
        primary.crash()
        eventually("the replica's promotion", replica.is_primary)
        assert replica.query("update orders set id = id + 1 returning id").startswith("43")
        print(f"{replica.name} took over, with its data, in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
