"""A stand-in for the scheduler, the kubelet and the cluster's DNS, which need a container runtime.

It runs each container's command as its manifest says: with its user, variables, volumes and probes,
as process 1 on a read-only root, and at an address that no earlier pod had. Every image is this
machine's /usr with zabra in it.
"""

import base64
import itertools
import json
import os
import re
import signal
import subprocess
import threading
import time
import traceback
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import HTTPError

from cluster import NAMESPACE, Cluster
from support import Json, run

# Probes and restarts come this often, whatever the manifest says.
TICK = 0.2


class Node:
    def __init__(self, stack: ExitStack, cluster: Cluster, directory: Path, binary: Path) -> None:
        self.cluster, self.directory, self.binary = cluster, directory, binary
        cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}})
        self.hosts = directory / "hosts"
        self.hosts.touch()
        self.pods: dict[str, Pod] = {}
        self.numbers = itertools.count(2)
        self.stopping = threading.Event()
        threading.excepthook = self.fail
        thread = threading.Thread(target=self.attend)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self.stopping.set)

    def fail(self, failure: threading.ExceptHookArgs) -> None:
        if not self.stopping.is_set():
            self.stopping.set()
            traceback.print_exception(failure.exc_value)
            os.kill(os.getpid(), signal.SIGINT)

    def attend(self) -> None:
        while not self.stopping.wait(TICK):
            self.publish_names()
            for manifest in self.cluster.get("pods")["items"]:
                uid = manifest["metadata"]["uid"]
                if uid not in self.pods:
                    self.pods[uid] = Pod(self, manifest, next(self.numbers))
                if "deletionTimestamp" in manifest["metadata"]:
                    self.pods[uid].is_deleted = True

    def publish_names(self) -> None:
        """A Service's name leads straight to its ready pods, as there is no proxy."""
        lines = ["127.0.0.1 localhost"]
        for part in self.cluster.get("endpointslices", "discovery.k8s.io")["items"]:
            service = part["metadata"]["labels"]["kubernetes.io/service-name"]
            domain = f"{service}.{NAMESPACE}.svc.cluster.local"
            for endpoint in part["endpoints"] or []:
                name = f"{endpoint['hostname']}.{domain}" if "hostname" in endpoint else domain
                if endpoint["conditions"]["ready"]:
                    lines.append(f"{endpoint['addresses'][0]} {name}")
        # In place and at one length, since it is mounted and being read.
        with self.hosts.open("r+") as file:
            file.write("\n".join([*sorted(lines), ""]).ljust(4000, "\n"))

    def claim(self, name: str) -> Path:
        uid = self.cluster.get(f"persistentvolumeclaims/{name}")["metadata"]["uid"]
        return self.directory / uid

    def sandbox(self) -> list[str | Path]:
        """The start of a command that sees the image and the cluster's names."""
        links = [
            it for name in ["bin", "lib", "lib64"] for it in ["--symlink", f"usr/{name}", name]
        ]
        return [
            *["bwrap", "--ro-bind", "/usr", "/usr", *links, "--dev", "/dev", "--proc", "/proc"],
            *["--tmpfs", "/usr/local", "--dir", "/usr/local/bin"],
            *["--ro-bind", str(self.binary), "/usr/local/bin/zabra"],
            *["--dir", "/etc", "--ro-bind", str(self.hosts), "/etc/hosts"],
            *["--unshare-pid", "--as-pid-1", "--die-with-parent", "--clearenv"],
            *["--setenv", "PATH", "/usr/local/bin:/usr/bin"],
        ]


class Pod:
    def __init__(self, node: Node, manifest: Json, number: int) -> None:
        self.node, self.cluster = node, node.cluster
        self.metadata, self.spec = manifest["metadata"], manifest["spec"]
        self.name, self.address = self.metadata["name"], f"10.99.0.{number}"
        self.network = f"pod{number}"
        self.is_deleted = False
        self.restarts = 0
        self.reported: tuple[str, bool] | None = None
        threading.Thread(target=self.live, daemon=True).start()

    def live(self) -> None:
        binding = {"metadata": {"name": self.name}, "target": {"name": "node"}}
        self.cluster.call("POST", f"pods/{self.name}/binding", binding)
        link = self.network
        run("ip", "netns", "add", link)
        run(*f"ip link add {link} master pods up type veth peer name eth0 netns {link}".split())
        inside = f"address add {self.address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        run("ip", "-n", link, "-batch", "-", input=inside)
        self.volumes = {it["name"]: self.make(it) for it in self.spec["volumes"]}
        self.report("Pending", False)

        for container in self.spec.get("initContainers", []):
            while not self.is_deleted and self.execute(container) != 0:
                time.sleep(TICK)
        [container] = self.spec["containers"]
        while not self.is_deleted:
            status = self.execute(container)
            if self.spec["restartPolicy"] == "Never":
                self.report("Failed" if status else "Succeeded", False)
                break
            self.restarts += not self.is_deleted
            self.report("Running", False)
            time.sleep(TICK)
        while not self.is_deleted:
            time.sleep(TICK)
        run("ip", "link", "delete", link)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.metadata["uid"]}}
        with suppress(HTTPError):
            self.cluster.call("DELETE", f"pods/{self.name}", options)

    def make(self, volume: Json) -> Path:
        path = self.node.directory / f"{self.network}-{volume['name']}"
        if claim := volume.get("persistentVolumeClaim"):
            path = self.node.claim(claim["claimName"])
        group = self.spec["securityContext"]["fsGroup"]
        path.mkdir(exist_ok=True)
        os.chown(path, 0, group)
        path.chmod(0o2770)
        if secret := volume.get("secret"):
            data = self.cluster.get(f"secrets/{secret['secretName']}")["data"]
            for item in secret["items"]:
                (path / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
                (path / item["path"]).chmod(secret["defaultMode"])
        return path

    def variables(self, container: Json) -> dict[str, str]:
        found: dict[str, str] = {}
        for source in container.get("envFrom", []):
            found |= self.cluster.get(f"configmaps/{source['configMapRef']['name']}")["data"]
        fields = {f"metadata.labels['{key}']": it for key, it in self.metadata["labels"].items()}
        fields["status.podIP"] = self.address
        for it in container["env"]:
            source = it.get("valueFrom")
            found[it["name"]] = fields[source["fieldRef"]["fieldPath"]] if source else it["value"]
        return found

    def command(self, container: Json, words: list[str], *options: str) -> list[str | Path]:
        """What runs `words` with the container's variables, volumes and user."""
        command = ["nsenter", f"--net=/run/netns/{self.network}", *self.node.sandbox(), *options]
        for name, value in self.variables(container).items():
            command += ["--setenv", name, value]
        for mount in container["volumeMounts"]:
            source, target = self.volumes[mount["name"]], mount["mountPath"]
            command += ["--dir", str(Path(target).parent)]
            command += ["--ro-bind" if mount.get("readOnly") else "--bind", source, target]
        who = self.spec["securityContext"]
        user = [f"--reuid={who['runAsUser']}", f"--regid={who['runAsGroup']}"]
        return [*command, "--remount-ro", "/", "setpriv", *user, "--clear-groups", *words]

    def execute(self, container: Json) -> int:
        for word in container["command"]:
            assert not re.search(r"\$\$|\$\(\w+\)", word), "a kubelet would rewrite this command"
        info, info_end = os.pipe()
        command = self.command(container, container["command"], "--info-fd", str(info_end))
        with (self.node.directory / f"{self.name}.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, pass_fds=[info_end])
        os.close(info_end)
        with open(info) as file:
            pid = json.load(file)["child-pid"]
        while process.poll() is None and not self.is_deleted:
            if "readinessProbe" in container:
                kinds = ["startupProbe", "livenessProbe", "readinessProbe"]
                self.report("Running", all(self.passes(container, kind) for kind in kinds))
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK)
        for stop in [signal.SIGTERM, signal.SIGKILL]:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                if process.poll() is None:
                    os.kill(pid, stop)
                    process.wait(self.spec["terminationGracePeriodSeconds"])
        return process.wait()

    def passes(self, container: Json, kind: str) -> bool:
        probe = container[kind]
        ports = {it["name"]: it["containerPort"] for it in container["ports"]}
        url = f"http://{self.address}:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
        with suppress(OSError), urllib.request.urlopen(url, timeout=probe["timeoutSeconds"]):
            return True
        return False

    def report(self, phase: str, is_ready: bool) -> None:
        if self.reported == (phase, is_ready):
            return
        self.reported = (phase, is_ready)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        condition = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
        addresses = {"podIP": self.address, "podIPs": [{"ip": self.address}]}
        status = {"phase": phase, "conditions": [condition], **addresses}
        self.cluster.call("PATCH", f"pods/{self.name}/status", {"status": status})
