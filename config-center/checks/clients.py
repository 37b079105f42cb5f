"""Runs third-party clients against the configuration service, with access control on.

Usage: clients.py ZABRA
"""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from config.spring import ConfigClient
from openapi_spec_validator import validate

ZABRA = str(Path(sys.argv[1]).resolve())
NODE = ["node", str(Path(__file__).resolve().with_suffix(".js"))]
PATIENCE_SECONDS = 110


@contextmanager
def running(*command: str) -> Iterator[IO[str]]:
    """Gives the command's stdout, and ends it afterwards."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield process.stdout
        finally:
            process.terminate()


def config(*arguments: str, stdin: str = "") -> str:
    command = [ZABRA, "config", *arguments]
    return subprocess.check_output(command, input=stdin, text=True).strip()


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"{what}: found {found!r}, wanted {wanted!r}")
    print(f"ok: {what}")


def start_ensemble(stack: ExitStack) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--servers 1 --port {port} --http 127.0.0.1:0".split()
    stack.enter_context(running(ZABRA, "dev", *options)).readline()
    os.environ["ZABRA_SERVER"] = f"127.0.0.1:{port}"
    config("key", "new", "keys")
    os.environ["ZABRA_CONFIG_KEY_FILE"] = "keys"
    os.environ["ZABRA_LOGIN"] = config("token", "create", "root", "--admin")


def serve(stack: ExitStack, *options: str) -> str:
    command = [ZABRA, "config", "serve", "--json", "--listen", "127.0.0.1:0", *options]
    return json.loads(stack.enter_context(running(*command)).readline())["url"]


def publish(env: str, text: str) -> None:
    config("publish", f"shop/{env}/application.properties", "-", stdin=text)


def check_clients(url: str, token: str) -> None:
    publish("default", "\ufeffname=商店\r\ndb.pool=5\r\n")
    publish("prod", "db.pool=20\npassword=SECRET<<hunter2>>\n")
    config("publish", "shop/eu/application.yml", "-", stdin="region: eu\n")

    with running(*NODE, "spring", url, token) as lines:
        wanted = {"db.pool": "20", "name": "商店", "region": "eu"}
        expect("cloud-config-client reads", json.loads(lines.readline()), wanted)

    client = ConfigClient(address=f"{url}/spring", app_name="shop", profile="prod")
    client.get_config(auth=tuple(token.split(":")))
    found = [client.get(key) for key in ("db.pool", "name", "password")]
    expect("config-client reads", found, ["20", "商店", "hunter2"])

    with running(*NODE, "apollo", url, token) as lines:
        wanted = {"db.pool": "20", "name": "商店", "password": "hunter2"}
        expect("ctrip-apollo reads", json.loads(lines.readline()), wanted)
        publish("prod", "db.pool=21\npassword=SECRET<<hunter2>>\n")
        expect("it gets a push", json.loads(lines.readline()), {"db.pool": "21"})
        config("rollback", "shop/prod")
        expect("it gets a rollback", json.loads(lines.readline()), {"db.pool": "20"})


def check_tls_and_description(stack: ExitStack) -> None:
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        " -subj /CN=zabra -addext subjectAltName=IP:127.0.0.1"
        " -keyout tls.key -out tls.crt"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    url = serve(stack, "--tls-cert", "tls.crt", "--tls-key", "tls.key")
    trust = ssl.create_default_context(cafile="tls.crt")
    with urllib.request.urlopen(f"{url}/services/config", context=trust) as response:
        expect("HTTPS is served", json.load(response)[0]["homepageUrl"], f"{url}/")
    with urllib.request.urlopen(f"{url}/api/v1/openapi.json", context=trust) as answer:
        validate(json.load(answer))
    print("ok: the description is valid OpenAPI")


def check_mounted_file() -> None:
    """As in a container that was given one file. This needs a mount namespace."""
    Path("mounted").mkdir()
    for file in ["source", "mounted/application.properties"]:
        Path(file).write_text("old")
    script = 'mount --bind source "$1" && "$0" config sync shop/prod mounted --once'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, ZABRA, file]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    found = (done.returncode, "mount its folder" in done.stderr, Path("source").read_text())
    expect("a mounted file is refused with the remedy", found, (1, True, "old"))


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("timed out"))
    signal.alarm(PATIENCE_SECONDS)
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        start_ensemble(stack)
        check_clients(serve(stack), config("token", "create", "web", "read:shop/*"))
        check_tls_and_description(stack)
        check_mounted_file()


if __name__ == "__main__":
    main()
