"""kazoo, the Java client and Curator with Kerberos, against a KDC that this starts."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kazoo.security import make_acl
from real_clients import Credentials, Clients, kazoo_client, run, start_clients
from zk_cluster import HOST, Cluster, command_line, eventually, free_ports

REALM = "ZABRA.TEST"
# Each principal's keytab, which also names its section in the JAAS file.
PRINCIPALS = {
    "Server": "zookeeper/localhost",
    "Elsewhere": "other/localhost",
    "Ann": "ann",
    "Kafka": "kafka/broker.example",
}
KRB5_CONF = """\
[libdefaults]
  default_realm = {realm}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
[realms]
  {realm} = {{
    kdc = {host}:{port}
    kdc_listen = {host}:{port}
    kdc_tcp_listen = {host}:{port}
    database_name = {root}/principals
    key_stash_file = {root}/stash
  }}
"""


@contextmanager
def kdc(root: Path) -> Iterator[None]:
    port, settings = free_ports(1)[0], root / "krb5.conf"
    settings.write_text(KRB5_CONF.format(realm=REALM, host=HOST, port=port, root=root))
    os.environ.update(KRB5_CONFIG=str(settings), KRB5_KDC_PROFILE=str(settings))
    os.environ.update(KRB5RCACHEDIR=str(root), PATH=os.environ["PATH"] + ":/usr/sbin")
    run("kdb5_util", "create", "-s", "-P", "master")
    for name, principal in PRINCIPALS.items():
        run("kadmin.local", "addprinc", "-randkey", principal)
        run("kadmin.local", "ktadd", "-k", root / name, principal)

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    with subprocess.Popen(["krb5kdc", "-n"], stderr=subprocess.DEVNULL) as process:
        try:
            eventually("the KDC", listens)
            yield
        finally:
            process.kill()


def ticket(root: Path, name: str, service: str = "zookeeper") -> Credentials:
    cache = f"FILE:{root}/{name}.cache"
    run("kinit", "-k", "-t", root / name, "-c", cache, PRINCIPALS[name])
    java = {
        "zookeeper.sasl.client": "true",
        "zookeeper.sasl.clientconfig": name,
        "zookeeper.server.principal": f"{service}/localhost",
    }
    kazoo = {"sasl_options": {"mechanism": "GSSAPI", "service": service}}
    return Credentials(kazoo, java, {"KRB5CCNAME": cache})


def check(zabra: Path, root: Path, clients: Clients) -> None:
    ann, kafka = ticket(root, "Ann"), ticket(root, "Kafka")
    base = {
        "java.security.auth.login.config": str(root / "jaas.conf"),
        "sessionRequireClientSASLAuth": "true",
    }
    shortened = {
        "kerberos.removeHostFromPrincipal": "true",
        "kerberos.removeRealmFromPrincipal": "true",
    }
    rule = {"security.auth_to_local": "RULE:[2:$1-$2](kafka-.*)s/[.].*// DEFAULT", **shortened}
    for settings, name in [
        ({}, f"kafka/broker.example@{REALM}"),
        (shortened, "kafka"),
        (rule, "kafka-broker"),
    ]:
        with Cluster(zabra, 1, {**base, **settings}) as cluster:
            server = cluster.servers[0]
            address = f"localhost:{server.port}"
            with kazoo_client(address, ann) as client:
                client.create("/kafka", acl=[make_acl("sasl", name, all=True)])
            clients.expect(f"served sasl:{name}", address, "/kafka", kafka)
            clients.expect("denied", address, "/kafka", ann)
            if not settings:
                misdirected = ticket(root, "Ann", service="other")
                clients.expect_refusal("Kerberos does not accept it", server, address, misdirected)
                clients.expect_refusal("did not log in with SASL", server, address, Credentials())
        print(f"sasl:{name}", flush=True)


def main() -> None:
    zabra = command_line(__doc__).parse_args().zabra
    with tempfile.TemporaryDirectory(prefix="zabra-check-") as directory:
        root = Path(directory)
        module = "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true"
        (root / "jaas.conf").write_text(
            "".join(
                f'{name} {{\n  {module} storeKey=true\n  keyTab="{root / name}"\n'
                f'  principal="{principal}@{REALM}";\n}};\n'
                for name, principal in PRINCIPALS.items()
            )
        )
        flag = f"-Djava.security.krb5.conf={root}/krb5.conf"
        with kdc(root), start_clients(root / "jaas.conf", flag) as clients:
            check(zabra, root, clients)


if __name__ == "__main__":
    main()
