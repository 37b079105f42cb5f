"""ZooKeeper with TLS on its client port and between its servers."""

from __future__ import annotations

import subprocess
from dataclasses import replace
from pathlib import Path

from ensemble import HOST, ZooKeeper


def with_tls(plain: ZooKeeper, folder: Path) -> ZooKeeper:
    """All servers share one self-signed certificate, which is written to `folder`."""
    key, certificate, store = folder / "key.pem", folder / "cert.pem", folder / "store.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
        f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=critical,CA:FALSE"
    )
    files = ["-keyout", str(key), "-out", str(certificate)]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    store.write_text(key.read_text() + certificate.read_text())
    config = [
        "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
        "client.portUnification=true",  # So that `srvr` still gets an answer in plain text.
        "ssl.clientAuth=none",  # zabra's clients show no certificate either.
        "sslQuorum=true",
    ]
    for prefix in ("ssl", "ssl.quorum"):
        config.append(f"{prefix}.keyStore.location={store}")
        config.append(f"{prefix}.trustStore.location={certificate}")
    return replace(
        plain, name="zookeeper-tls", ca=certificate, extra_config=(*plain.extra_config, *config)
    )
