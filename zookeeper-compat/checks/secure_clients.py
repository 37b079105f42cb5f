"""kazoo, the Java client and Curator over TLS and DIGEST-MD5, and their refusals."""

import os
import shutil
import signal
import ssl
import subprocess
import tempfile
from pathlib import Path

from kazoo.security import make_acl
from real_clients import Credentials, Clients, kazoo_client, require_no_secret, run, start_clients
from zk_cluster import (
    HOST,
    CheckError,
    Cluster,
    Server,
    command_line,
    eventually,
    free_ports,
    require,
)

STORE_PASSWORD = "store-s3cret"
# Each section of the clients' JAAS file, with its user and password.
LOGINS = {
    "Ann": ("ann", "ann-s3cret"),
    "Zoe": ("zoë", "pässwörd"),
    "Admin": ("admin", "admin-s3cret"),
    "Super": ("super", "super-s3cret"),
    "Guess": ("ann", "guessed-s3cret"),
    "Nobody": ("nobody", "ann-s3cret"),
}
DIGEST_MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"


def login(section: str) -> Credentials:
    user, password = LOGINS[section]
    options = {"mechanism": "DIGEST-MD5", "username": user, "password": password}
    java = {"zookeeper.sasl.client": "true", "zookeeper.sasl.clientconfig": section}
    return Credentials({"sasl_options": options}, java)


class Files:
    """What `zabra init` and `zabra cert` write, and certificates that must be refused."""

    def __init__(self, zabra: Path, root: Path) -> None:
        self.zabra, self.root, self.ca = zabra, root, root / "ensemble/ca.pem"
        self.ports = free_ports(3)
        flags = zip(("--port", "--peer-port", "--admin-port"), self.ports, strict=True)
        ports = [f"{flag}={port}" for flag, port in flags]
        run(zabra, "init", HOST, "--superuser", "--dir", root / "ensemble", *ports)
        run(zabra, "init", HOST, "--dir", root / "foreign")
        for name, issuer in [("ann", "ensemble"), ("bob", "ensemble"), ("stranger", "foreign")]:
            run(zabra, "cert", "client", name, "--dir", root / issuer, "--out", root)
        key = root / "expired.key"
        curve = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc")
        request = run("openssl", "req", "-new", *curve, "-subj", "/CN=ann", "-keyout", key)
        (root / "extensions").write_text("extendedKeyUsage=clientAuth\n")
        issuer_files = ("-CA", self.ca, "-CAkey", root / "ensemble/ca.key")
        terms = ("-days", "0", "-extfile", root / "extensions")
        expired = run("openssl", "x509", "-req", *issuer_files, *terms, stdin=request)
        (root / "expired.pem").write_text(expired)
        key.write_text(key.read_text() + expired)

    def tls(self, name: str | None, protocol: str = "TLSv1.3") -> Credentials:
        kazoo: dict[str, object] = {"use_ssl": True, "ca": str(self.ca)}
        java: dict[str, object] = {
            "zookeeper.client.secure": "true",
            "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
            "zookeeper.ssl.protocol": protocol,
            "zookeeper.ssl.trustStore.location": self.ca,
        }
        if name:
            certificate, key = (str(self.root / f"{name}.{kind}") for kind in ("pem", "key"))
            kazoo |= {"certfile": certificate, "keyfile": key}
            java |= {"zookeeper.ssl.keyStore.location": key, "zookeeper.ssl.keyStore.type": "PEM"}
        return Credentials(kazoo, java)

    def key_store(self, myid: int, kind: str, name: str) -> Path:
        """A new certificate for a server, in a store of that kind."""
        home = self.root / name
        run(
            self.zabra,
            "cert",
            "server",
            myid,
            HOST,
            f"--dir={self.ca.parent}",
            f"--out={home}",
        )
        if kind == "PEM":
            return home / "server.key"
        files = ("-in", home / "server.key", "-out", home / "keys.p12")
        run("openssl", "pkcs12", "-export", *files, "-passout", f"pass:{STORE_PASSWORD}")
        if kind == "PKCS12":
            return home / "keys.p12"
        source = ("-srckeystore", home / "keys.p12", "-srcstorepass", STORE_PASSWORD)
        target = ("-destkeystore", home / "keys.jks", "-deststorepass", STORE_PASSWORD)
        run("keytool", "-importkeystore", *source, *target, "-deststoretype", "JKS")
        return home / "keys.jks"

    def trust_store(self, kind: str) -> Path:
        if kind == "PEM":
            return self.ca
        store = self.root / f"trusted.{kind}"
        target = ("-keystore", store, "-storetype", kind, "-storepass", STORE_PASSWORD)
        run("keytool", "-importcert", "-noprompt", "-file", self.ca, *target)
        return store


def certificates_from_init(files: Files, clients: Clients) -> None:
    """TLS on the ordinary port, with the files as `zabra init` wrote them."""
    home, zabra = files.root / "ensemble/server-1", files.zabra
    command = [str(zabra), "server", f"--config={home}/zabra.toml", "--require-client-cert=true"]
    server = Server(files.ports[0], home, [*command, "--log=debug"])
    server.start()
    try:
        address, superuser = server.address, (home.parent / "superuser.login").read_text().strip()
        native = [f"--server={address}", f"--ca={files.ca}", "--connect-timeout=60s"]
        native += [f"--cert={files.root}/bob.pem", f"--key={files.root}/bob.key"]
        for path, name in [("/by-name", "ann"), ("/by-subject", "CN=ann")]:
            run(zabra, "create", path, f"--acl=x509:{name}:r", *native, "--transport=tcp")
            clients.expect("served x509:CN=ann x509:ann", address, path, files.tls("ann"))
            clients.expect("denied", address, path, files.tls("bob", "TLSv1.2"))
        run(zabra, "backup", home / "backup", f"--login={superuser}", *native)

        for cause, credentials in [
            ("its certificate is from an unknown CA", files.tls("stranger")),
            ("certificate expired", files.tls("expired")),
            ("it showed no certificate", files.tls(None)),
            ("plain text where TLS is required", Credentials()),
        ]:
            clients.expect_refusal(cause, server, address, credentials)
        for cause, holder in [("from an unknown CA", "stranger"), ("showed no certificate", None)]:
            for transport in ("quic", "tcp"):
                require_native_refusal(files, server, address, holder, transport, cause)
        key = (home / "server.key").read_text().splitlines()[1]
        require_no_secret(server, key, superuser.removeprefix("super:"))
    except CheckError as error:
        error.add_note("\n".join(server.log_tail()))
        raise
    finally:
        server.stop(signal.SIGKILL)


def require_native_refusal(
    files: Files, server: Server, address: str, name: str | None, transport: str, cause: str
) -> None:
    """A native client with the certificate `name` is refused, and the server logs `cause`."""
    command = [str(files.zabra), "ls", "/", f"--server={address}", f"--ca={files.ca}"]
    command += [f"--transport={transport}", "--connect-timeout=200ms"]
    if name:
        command += [f"--cert={files.root}/{name}.pem", f"--key={files.root}/{name}.key"]
    earlier = len(server.log())

    def is_logged() -> bool:
        require(subprocess.run(command, capture_output=True).returncode != 0, f"{command} got in")
        return cause in server.log()[earlier:]

    eventually(f"{cause!r} over {transport}", is_logged)


def stores_from_zoo_cfg(files: Files, clients: Clients, jaas: Path) -> None:
    """`sslQuorum` and `secureClientPort`, with another kind of store on each server."""
    kinds, ports = ["JKS", "PKCS12", "PEM"], free_ports(3)
    keys = [files.key_store(myid, kind, f"first-{kind}") for myid, kind in enumerate(kinds, 1)]

    def each(myid: int) -> dict[str, object]:
        kind = kinds[myid - 1]
        own: dict[str, object] = {"secureClientPort": ports[myid - 1]}
        for store, file in [("keyStore", keys[myid - 1]), ("trustStore", files.trust_store(kind))]:
            for prefix in ("ssl", "ssl.quorum"):
                own[f"{prefix}.{store}.location"] = file
                own[f"{prefix}.{store}.type"] = kind
                own[f"{prefix}.{store}.password"] = STORE_PASSWORD
        return own

    settings = {
        "sslQuorum": "true",
        "secureClientPortAddress": HOST,
        "X509AuthenticationProvider.superUser": "CN=bob",
        "java.security.auth.login.config": str(jaas),
    }
    with Cluster(files.zabra, 3, settings, each) as cluster:
        first, addresses = cluster.servers[0], [f"{HOST}:{port}" for port in ports]
        with kazoo_client(addresses[0], files.tls("ann")) as ann:
            ann.create("/anns", acl=[make_acl("auth", "", all=True)])
            if (names := [entry.id.id for entry in ann.get_acls("/anns")[0]]) != ["CN=ann"]:
                raise CheckError(f"`auth` stood for {names}")
        for address, client in zip(addresses, ("java", "curator", "kazoo"), strict=True):
            clients.expect("served x509:CN=ann", address, "/anns", files.tls("ann"), [client])
        clients.expect("served x509:CN=bob", addresses[1], "/anns", files.tls("bob"))
        both = files.tls("ann") | login("Ann")
        clients.expect("served sasl:ann x509:CN=ann", addresses[2], "/anns", both)
        clients.expect("denied", first.address, "/anns", Credentials(), ["kazoo"])
        clients.expect_refusal("TLS is required", first, addresses[0], Credentials(), ["kazoo"])
        clients.expect_refusal("password for", first, first.address, login("Guess"), ["kazoo"])
        run(files.zabra, "ls", "/", f"--server={cluster.hosts}", f"--ca={files.ca}")

        shutil.copy(files.key_store(1, "JKS", "renewed"), keys[0])
        renewed = (files.root / "renewed/server.pem").read_text().split()
        eventually("the renewed certificate", lambda: shown(files, ports[0]).split() == renewed)
        for server in cluster.servers:
            require_no_secret(server, STORE_PASSWORD)


def shown(files: Files, port: int) -> str:
    own = ("-cert", files.root / "ann.pem", "-key", files.root / "ann.key")
    session = run("openssl", "s_client", "-connect", f"{HOST}:{port}", *own)
    return session[session.index(ssl.PEM_HEADER) : session.index("subject=")]


def required_sasl(zabra: Path, clients: Clients, jaas: Path) -> None:
    settings = {
        "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        "java.security.auth.login.config": str(jaas),
        "sessionRequireClientSASLAuth": "true",
        "superUser": "admin",
    }
    with Cluster(zabra, 1, settings) as cluster:
        server = cluster.servers[0]
        address = server.address
        with kazoo_client(address, login("Admin")) as admin:
            admin.create("/anns", acl=[make_acl("sasl", "ann", all=True)])
        clients.expect("served sasl:ann", address, "/anns", login("Ann"))
        clients.expect("denied", address, "/anns", login("Zoe"))
        clients.expect("served sasl:admin", address, "/anns", login("Admin"))
        clients.expect("served sasl:super", address, "/anns", login("Super"))
        for cause, credentials in [
            ('the password for "ann" is wrong', login("Guess")),
            ("its user is not in the JAAS file", login("Nobody")),
            ("it did not log in with SASL", Credentials()),
        ]:
            clients.expect_refusal(cause, server, address, credentials)
        native = [str(zabra), "ls", "/", f"--server={address}", "--connect-timeout=1s"]
        if subprocess.run(native, capture_output=True).returncode == 0:
            raise CheckError("an anonymous native client got past the required login")
        require_no_secret(server, *(password for _, password in LOGINS.values()))


def main() -> None:
    zabra = command_line(__doc__).parse_args().zabra
    os.environ["ZABRA_LOG"] = "zabra=debug"
    with tempfile.TemporaryDirectory(prefix="zabra-check-") as directory:
        root = Path(directory)
        users = [LOGINS[section] for section in ("Ann", "Zoe", "Admin", "Super")]
        options = "\n".join(f'  user_{user}="{password}"' for user, password in users)
        sections = [f"Server {{\n  {DIGEST_MODULE}\n{options};\n}};"] + [
            f'{section} {{ {DIGEST_MODULE} username="{user}" password="{password}"; }};'
            for section, (user, password) in LOGINS.items()
        ]
        jaas = root / "jaas.conf"
        jaas.write_text("\n".join(sections), encoding="utf-8")
        with start_clients(jaas) as clients:
            files = Files(zabra, root)
            certificates_from_init(files, clients)
            print("TLS with the certificates of `zabra init`", flush=True)
            stores_from_zoo_cfg(files, clients, jaas)
            print("TLS from JKS, PKCS#12 and PEM stores, and a renewal", flush=True)
            required_sasl(zabra, clients, jaas)
            print(f"DIGEST-MD5; {clients.visits} visits in all")


if __name__ == "__main__":
    main()
