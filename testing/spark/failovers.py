"""Kills the leader under a Spark standalone master that is connected to a follower.

It counts the kills that the master outlives, on zabra and on the ZooKeeper that comes with Spark.
A master that exits is replaced. Start it with `run`.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from zk_cluster import (
    HOST,
    PATIENCE,
    SUPER_LOGIN,
    Cluster,
    Server,
    command_line,
    eventually,
    free_ports,
    require,
)

SPARK = Path(os.environ["SPARK_HOME"])


class Master:
    """A master with Spark's default settings, which knows only `follower`."""

    def __init__(self, follower: Server, name: str) -> None:
        port, self.web_port = free_ports(2)
        self.follower = follower
        properties = {
            "spark.deploy.recoveryMode": "ZOOKEEPER",
            "spark.deploy.zookeeper.url": follower.address,
            # Or it would wait for its predecessor's session to end.
            "spark.deploy.zookeeper.dir": f"/{name}",
            "spark.master.rest.enabled": "false",
        }
        options = " ".join(f"-D{key}={value}" for key, value in properties.items())
        command = [
            *("env", f"SPARK_LOCAL_IP={HOST}", f"SPARK_DAEMON_JAVA_OPTS={options}"),
            *("bash", str(SPARK / "bin/spark-class"), "org.apache.spark.deploy.master.Master"),
            *("--host", HOST, "--port", str(port), "--webui-port", str(self.web_port)),
        ]
        home = follower.home.parent / name
        home.mkdir()
        self.process = Server(port, home, command)

    def start(self) -> None:
        self.process.start()
        eventually("Spark to be master", lambda: self.leads() or not self.process.running)
        self.process.require_no_crash()

    def leads(self) -> bool:
        with suppress(OSError, HTTPException, ValueError):
            page = HTTPConnection(HOST, self.web_port, timeout=PATIENCE)
            page.request("GET", "/json/")
            return bool(json.load(page.getresponse())["status"] == "ALIVE")
        return False

    def connections(self) -> set[str]:
        """The client ports of the follower's connections that have a session."""
        return set(re.findall(r":(\d+)\[.*,sid=", self.follower.ask("cons")))

    def outlives_kill(self, cluster: Cluster) -> bool:
        before = self.connections()
        require(bool(before) and cluster.leader() is not self.follower, "it is on no follower")
        cluster.fail_over()
        if self.connections() == before:
            return self.leads()
        with suppress(subprocess.TimeoutExpired):
            assert self.process.process
            self.process.process.wait(PATIENCE)
        return self.leads()


def survived_kills(zabra: Path | None, kills: int) -> int:
    survived = 0
    # zabra's default, which the other checks raise.
    with Cluster(zabra, settings={"zabra.timing.failure_timeout": "500ms"}) as cluster:
        follower, master = cluster.servers[0], None
        try:
            for kill in range(1, kills + 1):
                while cluster.leader() is follower:
                    if zabra:
                        order = ["member", "lead", "2", f"--server={cluster.hosts}"]
                        subprocess.run([zabra, *order, f"--login={SUPER_LOGIN}"], check=True)
                    else:
                        cluster.fail_over()
                if not master:
                    master = Master(follower, f"spark-{kill}")
                    master.start()
                if master.outlives_kill(cluster):
                    survived += 1
                    print(f"kill {kill}: still master", flush=True)
                else:
                    causes = re.findall(r"ERROR Master: (.*)", master.process.log())
                    print(f"kill {kill}: no longer master: {causes}", flush=True)
                    master.process.stop(signal.SIGKILL)
                    master = None
        finally:
            if master:
                master.process.stop(signal.SIGKILL)
    return survived


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--only", choices=["zabra", "ZooKeeper"])
    args = parser.parse_args()
    os.environ["ZOOKEEPER_JARS"] = str(SPARK / "jars")
    results = {}
    for name, zabra in [("zabra", args.zabra), ("ZooKeeper", None)]:
        if args.only in (None, name):
            results[name] = survived_kills(zabra, args.kills)
            print(f"{name}: the master outlived {results[name]} of {args.kills} kills", flush=True)
    return 0 if results.get("zabra", args.kills) == args.kills else 1


if __name__ == "__main__":
    sys.exit(main())
