"""Runs Curator, the C client and zkCli.sh against three servers whose leader gets killed."""

import os
import signal
import subprocess
import threading
from pathlib import Path

from kazoo.client import KazooClient
from kazoo.exceptions import BadVersionError
from zk_cluster import (
    HOST,
    JAVA,
    PATIENCE,
    SUPER_LOGIN,
    CheckError,
    Cluster,
    Server,
    classpath,
    command_line,
    eventually,
    free_ports,
    require,
    with_reference,
)

HERE = Path(__file__).resolve().parent
CURATOR_JARS = classpath(
    *(f"curator-{part}" for part in ("client", "framework", "recipes", "x-discovery")),
    *(f"jackson-{part}" for part in ("annotations", "core", "databind")),
    "guava",
)
# Curator logs every lost connection as an error.
QUIET_CURATOR = "-Dorg.slf4j.simpleLogger.log.org.apache.curator=off"
ZK_CLI = os.environ.get("ZK_CLI", "/usr/share/zookeeper/bin/zkCli.sh")
# Each command, and what it must print.
ZK_CLI_SCRIPT = [
    ("create /cli first", "Created /cli"),
    ("create -s -e /cli/member- x", "Created /cli/member-0000000000"),
    ("create -c /cli/container", "Created /cli/container"),
    ("create -t 600000 /cli/ttl", "Created /cli/ttl"),
    ("ls /cli", "[container, member-0000000000, ttl]"),
    ("ls -R /cli", "\n/cli/ttl\n"),
    ("addWatch /cli/ttl", ""),
    ("set /cli/ttl x", "type:NodeDataChanged path:/cli/ttl"),
    ("removewatches /cli/ttl", "type:PersistentWatchRemoved path:/cli/ttl"),
    ("set -v 5 /cli second", "version No is not valid : /cli"),
    ("set -s -v 0 /cli second", "dataVersion = 1"),
    ("get /cli", "\nsecond\n"),
    ("stat /cli", "numChildren = 3"),
    ("getAllChildrenNumber /cli", "\n3\n"),
    ("getEphemerals /cli", "[/cli/member-0000000000]"),
    ("addauth digest ann:secret", ""),
    ("whoami", "digest: ann"),
    ("setAcl /cli auth::cdrwa", ""),
    ("getAcl /cli", "'digest,'ann:"),
    ("sync /cli", "Sync is OK"),
    ("config", ":participant\nversion="),
    ("delete /cli", "Node not empty: /cli"),
    ("deleteall /cli", ""),
    ("ls /cli", "Node does not exist: /cli"),
]


def run_with_failovers(cluster: Cluster, command: list[str]) -> None:
    """Runs a program that asks for each failover with a line on its stdout."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:
        assert program.stdin and program.stdout
        watchdog = threading.Timer(4 * PATIENCE, program.kill)
        watchdog.start()
        try:
            for line in program.stdout:
                if line == "fail over\n":
                    cluster.fail_over()
                    # The other servers keep their clients, who must reconnect too for this check.
                    for server in cluster.servers:
                        if ",sid=" in server.ask("cons"):
                            server.stop(signal.SIGKILL)
                            cluster.start()
                            break
                    print(file=program.stdin, flush=True)
                else:
                    print(line, end="", flush=True)
            if status := program.wait():
                raise CheckError(f"{command[0]} ended with status {status}")
        finally:
            watchdog.cancel()
            program.kill()


def curator(cluster: Cluster, zabra: Path | None) -> None:
    shared_mutex = [str(zabra), str(cluster.root / "holder")] if zabra else []
    source = str(HERE / "CuratorRecipes.java")
    command = [*JAVA, QUIET_CURATOR, "-cp", CURATOR_JARS, source, cluster.hosts, *shared_mutex]
    run_with_failovers(cluster, command)


def c_client(cluster: Cluster) -> None:
    program = str(cluster.root / "c_client")
    source = str(HERE / "c_client.c")
    subprocess.run(["cc", "-o", program, source, "-lzookeeper_mt"], check=True)
    run_with_failovers(cluster, [program, cluster.hosts])


def zk_cli(cluster: Cluster, script: list[tuple[str, str]]) -> None:
    output = subprocess.run(
        [ZK_CLI, "-server", cluster.hosts],
        input="".join(f"{command}\n" for command, _ in script),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    ).stdout
    if missing := [command for command, printed in script if printed not in output]:
        raise CheckError(f"{output}\nzkCli.sh gave no right answer to {missing}")
    print(f"zkCli.sh: {len(script)} commands")


def added_server(cluster: Cluster, zabra: Path) -> None:
    """zkCli.sh adds an observer, which joins, and Curator learns of it."""
    peer_port, election_port, port = free_ports(3)
    line = f"server.4={HOST}:{peer_port}:{election_port}:observer;{HOST}:{port}"
    home = cluster.root / "4"
    home.mkdir()
    join = [str(zabra), "server", "--id=4", f"--join={cluster.hosts}", f"--data-dir={home}/data"]
    follow = [*JAVA, "-cp", CURATOR_JARS, str(HERE / "FollowsMembers.java"), cluster.hosts]
    with subprocess.Popen([*follow, f":{port}"], stdout=subprocess.PIPE) as follower:
        try:
            assert follower.stdout and follower.stdout.readline() == b"connected\n"
            script = [
                (f"reconfig -add {line}", "Insufficient permission"),
                (f"addauth digest {SUPER_LOGIN}", ""),
                (f"reconfig -add {line}", "Committed new configuration"),
                ("config", f"{line}\nversion="),
            ]
            zk_cli(cluster, script)
            cluster.servers.append(added := Server(port, home, join))
            added.start()
            eventually("the observer to serve", lambda: added.mode() == "observer")
            if follower.wait(PATIENCE):
                raise CheckError("Curator did not follow")
        finally:
            follower.kill()
    if f"server.4={HOST}:{peer_port}:" not in cluster.servers[0].ask("conf"):
        raise CheckError("`conf` does not list the added server")
    print("Curator follows an added server")


def removed_server(cluster: Cluster) -> None:
    """kazoo removes that observer again."""
    client = KazooClient(cluster.servers[0].address, 30, auth_data=[("digest", SUPER_LOGIN)])
    client.start(PATIENCE)
    try:
        version = int(client.get("/zookeeper/config")[0].split(b"version=")[1], 16)
        try:
            client.reconfig(None, "4", None, from_config=version + 1)
            raise CheckError("a reconfig with a wrong version was taken")
        except BadVersionError:
            members, _ = client.reconfig(None, "4", None, from_config=version)
    finally:
        client.stop()
    require(members.count(b"server.") == 3, f"kazoo was given {members!r}")
    eventually("`conf` to follow", lambda: cluster.servers[0].ask("conf").count("server.") == 3)
    print("kazoo removes it")


def main() -> None:
    args = with_reference(command_line(__doc__)).parse_args()
    zabra = None if args.zookeeper else args.zabra
    with Cluster(zabra, settings={"reconfigEnabled": "true"} if zabra else {}) as cluster:
        zk_cli(cluster, ZK_CLI_SCRIPT)
        c_client(cluster)
        curator(cluster, zabra)
        if zabra:
            added_server(cluster, zabra)
            removed_server(cluster)


if __name__ == "__main__":
    main()
