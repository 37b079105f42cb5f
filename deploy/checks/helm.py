"""Installs, upgrades and resizes the Helm chart. It needs root, and namespaces of its own.

Usage: helm.py ZABRA_BINARY
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.error import HTTPError

from cluster import NAMESPACE, Cluster
from node import Node, Pod
from support import DEPLOY, eventually, logs_on_failure, refusal, run, start

CHART = DEPLOY / "helm/zabra"
UPGRADE = ["helm", "upgrade", "zabra", str(CHART), "--reuse-values", "--timeout=2m"]


class Release:
    def __init__(self, stack: ExitStack, directory: Path, binary: Path) -> None:
        self.directory, self.keys = directory, directory / "ensemble"
        self.cluster = Cluster(stack, directory)
        self.node = Node(stack, self.cluster, directory, binary)
        run(binary, "init", "--superuser", "--dir", self.keys)

    def client(self, *arguments: str) -> list[str | Path]:
        """A command of a client that knows the Service's name and the CA, and nothing else."""
        return [
            *self.node.sandbox(),
            *["--ro-bind", f"{self.keys}/ca.pem", "/ca.pem", "--setenv", "ZABRA_CA", "/ca.pem"],
            *["--setenv", "ZABRA_SERVER", f"zabra.{NAMESPACE}.svc.cluster.local:2181"],
            *arguments,
        ]

    def zabra(self, *arguments: str) -> str:
        return run(*self.client("zabra", *arguments))

    def servers(self) -> dict[str, Pod]:
        pods = [it for it in list(self.node.pods.values()) if not it.is_deleted]
        return {it.name: it for it in pods if "shrink" not in it.name}

    def settles_at(self, count: int) -> None:
        def is_rolled_out() -> bool:
            servers = self.cluster.get("statefulsets/zabra", "apps")
            status, pods = servers["status"], self.servers().values()
            return (
                status.get("observedGeneration") == servers["metadata"]["generation"]
                and status["currentRevision"] == status["updateRevision"]
                and status.get("readyReplicas") == status["replicas"] == count
                and [it.reported for it in pods] == [("Running", True)] * count
                and self.node.hosts.read_text().count(" zabra.") == count
            )

        def voters() -> list[int]:
            members = map(json.loads, self.zabra("member", "list", "--json").splitlines())
            return [it["id"] if it["is_voter"] and not it["change"] else 0 for it in members]

        eventually(f"{count} ready pods", is_rolled_out)
        eventually(f"{count} voters", lambda: voters() == list(range(1, count + 1)))

    def delete(self, *names: str) -> None:
        for pod in [self.servers()[name] for name in names]:
            self.cluster.call("DELETE", f"pods/{pod.name}")
            pod.is_deleted = True

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """One client holds a lock while others write, and none of them may fail."""
        log, stop = self.directory / "load.log", self.directory / "load/stop"
        shutil.rmtree(stop.parent, ignore_errors=True)
        stop.parent.mkdir()
        log.write_text("")
        writes = (
            "until [ -e /load/stop ]; do zabra set /kept yes || exit; echo wrote; sleep .2; done"
        )
        command = ["--bind", str(stop.parent), "/load", "zabra", "lock", "/lock", "--"]
        with ExitStack() as stack:
            holder = start(stack, log, *self.client(*command, "sh", "-c", writes))
            eventually("a first write", lambda: "wrote" in log.read_text())
            yield
            stop.touch()
            assert holder.wait() == 0, log.read_text()


def bad_values_are_refused(_: Release) -> None:
    for values, said in [
        ("secretName=a", "set image"),
        ("image=a", "set secretName"),
        ("image=a,secretName=a,replicas=4", "replicas"),
        ("image=a,secretName=a,replica=3", "replica"),
        ("image=a,secretName=a,settings.ZABRA_JOIN=a:1", "the chart decides"),
    ]:
        assert said in refusal("helm", "install", "zabra", CHART, "--set", values), values


def it_installs_secured(release: Release) -> None:
    run("kubectl", "create", "secret", "generic", "keys", f"--from-file={release.keys}")
    run("helm", "install", "zabra", CHART, "--set=image=zabra:1,secretName=keys")
    release.settles_at(3)
    release.zabra("create", "/kept", "yes")
    assert "superuser" in refusal(*release.client("zabra", "member", "remove", "3"))
    pod = release.servers()["zabra-1"]
    [server] = pod.spec["containers"]
    assert "leading" in run(*pod.command(server, ["zabra", "status"]))
    files = run(*pod.command(server, ["find", "/etc", "/var"]))
    assert "server.key" in files and "ca.key" not in files and "superuser" not in files, files


def a_drain_takes_one_server_at_a_time(release: Release) -> None:
    def evicts(name: str) -> bool:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            return bool(release.cluster.call("POST", f"pods/{name}/eviction", eviction))
        except HTTPError as error:
            assert error.code == 429, error
            return False

    evicted = release.servers()["zabra-1"]
    eventually("the first eviction", lambda: evicts("zabra-1"))
    assert not evicts("zabra-2")
    eventually("the pod to go", lambda: evicted.is_deleted)
    release.settles_at(3)


def an_upgrade_loses_no_lock_and_no_write(release: Release) -> None:
    with release.under_load():
        run(*UPGRADE, "--set=image=zabra:2,settings.ZABRA_REAP_INTERVAL=5s")
        release.settles_at(3)
    assert {it.spec["containers"][0]["image"] for it in release.servers().values()} == {"zabra:2"}


def resizing_restarts_nobody(release: Release) -> None:
    first = release.servers()["zabra-1"]
    with release.under_load():
        for count in [5, 1]:
            run(*UPGRADE, f"--set=replicas={count}")
            release.settles_at(count)
        # Servers 2 and 3 come back to the data of removed members.
        run("helm", "rollback", "zabra", "2")
        release.settles_at(3)
    assert release.servers()["zabra-1"] is first and first.restarts == 0
    assert list(release.node.claim("data-zabra-2").glob("data.removed-*"))


def a_server_that_lost_its_volume_fetches_the_data(release: Release) -> None:
    lost = release.node.claim("data-zabra-1")
    release.cluster.call("DELETE", "persistentvolumeclaims/data-zabra-1")
    release.delete("zabra-1")
    release.settles_at(3)
    pod = release.servers()["zabra-1"]
    assert pod.volumes["data"] != lost
    assert run(*pod.command(pod.spec["containers"][0], ["zabra", "get", "/kept"])).strip() == "yes"


def it_comes_back_after_every_pod_has_gone(release: Release) -> None:
    release.delete(*release.servers())
    release.settles_at(3)
    assert release.zabra("get", "/kept").strip() == "yes"


def an_emptied_majority_founds_nothing(release: Release) -> None:
    run("kubectl", "scale", "statefulset/zabra", "--replicas=0")
    eventually("the pods to go", lambda: not release.cluster.get("pods")["items"])
    run("kubectl", "delete", "pvc", "data-zabra-2", "data-zabra-3")
    run("kubectl", "scale", "statefulset/zabra", "--replicas=3")
    for log in [release.directory / f"zabra-{number}.log" for number in [2, 3]]:
        eventually("a refusal", lambda: "no ensemble serves" in log.read_text())
    assert ("Running", True) not in [it.reported for it in release.servers().values()]
    # New values may be the cure, so they must get through.
    run(*UPGRADE, "--set=image=zabra:3")


STEPS = [
    bad_values_are_refused,
    it_installs_secured,
    a_drain_takes_one_server_at_a_time,
    an_upgrade_loses_no_lock_and_no_write,
    resizing_restarts_nobody,
    a_server_that_lost_its_volume_fetches_the_data,
    it_comes_back_after_every_pod_has_gone,
    an_emptied_majority_founds_nothing,
]


def main() -> None:
    assert run("ip", "-brief", "link").count("\n") == 1, "run this through .ci/checks/chart"
    run("mount", "-t", "tmpfs", "none", "/run")
    network = "link set lo up\nlink add pods up type bridge\naddress add 10.99.0.1/24 dev pods\n"
    run("ip", "-batch", "-", input=network)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/run")))
        stack.enter_context(logs_on_failure(directory))
        release = Release(stack, directory, Path(sys.argv[1]).resolve())
        for step in STEPS:
            began = time.monotonic()
            step(release)
            print(f"ok in {time.monotonic() - began:.0f} s: {step.__name__}", flush=True)


if __name__ == "__main__":
    main()
