"""zkCli.sh, an import and zabra share one set of quotas, and kazoo is listed and closed."""

import json
import subprocess
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient
from other_clients import zk_cli
from zk_cluster import PATIENCE, SUPER_LOGIN, CheckError, Cluster, command_line, eventually

# ZooKeeper runs this too, so what it must print is ZooKeeper's own answer.
SCRIPT = [
    (f"addauth digest {SUPER_LOGIN}", ""),
    ("create /team 12345", "Created /team"),
    ("setquota -N 3 /team", ""),
    ("create /team/a xy", "Created /team/a"),
    ("create /team/b", "Created /team/b"),
    ("create /team/c", "Quota has exceeded : /team/c"),
    ("listquota /team", "/team count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=3\n"),
    ("listquota /team", "Output stat for /team count=3,bytes=7\n"),
    ("create /soft", "Created /soft"),
    ("setquota -n 1 /soft", ""),
    ("create /soft/over", "Created /soft/over"),
    ("create /sized", "Created /sized"),
    ("setquota -B 4 /sized", ""),
    ("set /sized 12345", "Quota has exceeded : /sized"),
    ("delquota /sized", ""),
    ("create /sized/free 12345", "Created /sized/free"),
]
EXPECTED = {
    "/soft": {"used": 2, "hard": None, "soft": 1},
    "/team": {"used": 3, "hard": 3, "soft": None},
}


def run(zabra: Path, *arguments: object) -> str:
    command = [str(zabra), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode:
        raise CheckError(f"{command} failed:\n{done.stderr}")
    return done.stdout


def ask(zabra: Path, cluster: Cluster, *arguments: str) -> list[Any]:
    """As the superuser."""
    flags = ["--json", "--server", cluster.hosts, "--login", SUPER_LOGIN]
    return [json.loads(line) for line in run(zabra, *arguments, *flags).splitlines()]


def require_quotas(zabra: Path, cluster: Cluster) -> None:
    found = {quota["path"]: quota["nodes"] for quota in ask(zabra, cluster, "quota", "list")}
    if found != EXPECTED:
        raise CheckError(f"zabra lists {found}, not {EXPECTED}")


def imported(zabra: Path) -> None:
    with Cluster(None, size=1, settings={"enforceQuota": "true"}) as source:
        zk_cli(source, SCRIPT)
        source.servers[0].stop()
        target = Cluster(zabra, size=1)
        run(zabra, "import", source.root / "1/data", "--data-dir", target.root / "1/data")
    with target:
        require_quotas(zabra, target)
        zk_cli(target, [("create /team/c", "Quota has exceeded : /team/c")])


def closed_session(zabra: Path, cluster: Cluster) -> None:
    """A client of ZooKeeper's protocol is listed, and hears that it has been closed."""
    states: list[str] = []
    client = KazooClient(cluster.hosts, timeout=4, auth_data=[("digest", "ann:secret")])
    client.add_listener(states.append)
    client.start(PATIENCE)
    try:
        client.create("/mine", ephemeral=True)
        client.exists("/other", watch=lambda _: None)
        name = hex(client.client_id[0] % 2**64)
        (seen,) = [it for it in ask(zabra, cluster, "session", "list") if it["id"] == name]
        wanted = {
            "protocol": "zookeeper",
            "identities": ["digest:ann"],
            "ephemerals": 1,
            "watches": 1,
            "address": "{}:{}".format(*client._connection._socket.getsockname()),
        }
        if {key: seen[key] for key in wanted} != wanted:
            raise CheckError(f"the session is listed as {seen}, not {wanted}")
        ask(zabra, cluster, "session", "close", name)
        eventually("kazoo to lose its session", lambda: "LOST" in states and client.connected)
        if client.exists("/mine"):
            raise CheckError("a closed session's node is left")
    finally:
        client.stop()
        client.close()


def main() -> None:
    zabra = command_line(__doc__).parse_args().zabra
    with Cluster(zabra) as cluster:
        eventually("version 2", lambda: ask(zabra, cluster, "upgrade", "status")[0]["is_finished"])
        zk_cli(cluster, SCRIPT)
        require_quotas(zabra, cluster)
        ask(zabra, cluster, "quota", "set", "/team", "--nodes", "9", "--bytes", "1KiB")
        script = [
            ("listquota /team", "byteHardLimit=1024;countHardLimit=9\n"),
            ("delquota /team", "Insufficient permission"),
        ]
        zk_cli(cluster, script)
        closed_session(zabra, cluster)
    imported(zabra)
    print("quotas and sessions are the same through both protocols")


if __name__ == "__main__":
    main()
