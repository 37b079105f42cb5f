"""Kubernetes' own API server and controllers, on loopback."""

import json
import os
import secrets
import ssl
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from support import Json, eventually, run, start

NAMESPACE = "coordination"
# The checks run in a network namespace of their own, so these are free.
API, ETCD = "https://127.0.0.1:6443", "http://127.0.0.1:2379"
CONTROLLERS = (
    "statefulset,job,disruption,endpointslice,serviceaccount,garbagecollector,pvc-protection"
)


class Cluster:
    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self.token = secrets.token_hex()
        tokens, key, cert = (directory / name for name in ["tokens", "api.key", "api.pem"])
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
        run(*request.split(), "-addext=subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert)
        self.tls = ssl.create_default_context(cafile=cert)
        os.environ["KUBECONFIG"] = str(directory / "kubeconfig")
        os.environ["HOME"] = str(directory)
        for setting in [
            ["set-cluster", "it", f"--server={API}", f"--certificate-authority={cert}"],
            ["set-credentials", "it", f"--token={self.token}"],
            ["set-context", "it", "--cluster=it", "--user=it", f"--namespace={NAMESPACE}"],
            ["use-context", "it"],
        ]:
            run("kubectl", "config", *setting)

        start(stack, directory / "etcd.log", "etcd", f"--data-dir={directory}/etcd")
        start(
            stack,
            directory / "kube-apiserver.log",
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=10.99.0.1",
            "--service-cluster-ip-range=10.98.0.0/24",
            f"--token-auth-file={tokens}",
            f"--tls-cert-file={cert}",
            f"--tls-private-key-file={key}",
            f"--service-account-key-file={cert}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={API}",
        )
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        eventually("the API server", lambda: self.call("POST", "/api/v1/namespaces", namespace))
        start(
            stack,
            directory / "kube-controller-manager.log",
            "kube-controller-manager",
            f"--kubeconfig={os.environ['KUBECONFIG']}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """A path that does not start with a slash is of the namespace's core resources."""
        path = path if path.startswith("/") else f"/api/v1/namespaces/{NAMESPACE}/{path}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(API + path, data, headers, method=method)
        with urllib.request.urlopen(request, context=self.tls) as answer:
            return json.load(answer)

    def get(self, path: str, group: str | None = None) -> Json:
        return self.call(
            "GET", f"/apis/{group}/v1/namespaces/{NAMESPACE}/{path}" if group else path
        )
