"""Released flags, settings, --json fields and exit statuses still work."""

import re
import shlex
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest
from rig import PATIENCE, Ensemble, Site, eventually, free_ports
from shapes import facts, losses, steps
from sources import HERE, ROOT, Build

INPUTS = {
    "one.toml": b"rate = 1\n",
    "two.toml": b"rate = 2\n",
    "secret.toml": b'word = "SECRET<<hunter2>>"\n',
    "bytes": b"\xff",
}


def commands(site: Site, build: Build, command: list[str]) -> Iterator[tuple[list[str], str]]:
    """Every subcommand, with its help."""
    text = site.run(build, *command, "-h")
    yield command, text
    listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (?!help )(\S+)", listed, re.MULTILINE):
        yield from commands(site, build, [*command, name])


def flags(text: str) -> dict[str, set[str]]:
    """Each flag in a help text, with its letter, variable, default and possible values."""
    found = {}
    for entry in re.split(r"^(?= {2,6}-)|^\S", text, flags=re.MULTILINE):
        if head := re.match(r" +(-\w)?(?:, )?(--[\w-]+)", entry):
            values = re.findall(r"\[possible values: ([^]]+)]", entry)
            traits = re.findall(r"env: \w+|default: \S+(?=])", entry)
            found[head[2]] = {head[1] or head[2], head[2], *traits, *",".join(values).split(", ")}
    return found


def test_flags(site: Site, old: Build, new: Build) -> None:
    lost, compared = [], 0
    for command, text in commands(site, old, []):
        offered = flags(site.run(new, *command, "-h"))
        for flag, traits in flags(text).items():
            compared += 1
            if flag in offered:
                lost += [(*command, flag, trait) for trait in traits - offered[flag]]
            # A flag that has moved may live on as a hidden alias.
            elif "unexpected argument" in site.attempt(new, *command, flag, "-h").stderr:
                lost.append((*command, flag))
    assert compared > 500
    assert lost == []


def transcript(folder: Path, client: Build, server: Build) -> dict[str, set[str]]:
    with Ensemble(folder, server) as ensemble:
        ensemble.start(server)
        ensemble.environment["PATH"] = f"{client.zabra.parent}:{ensemble.environment['PATH']}"
        for name, content in INPUTS.items():
            (folder / name).write_bytes(content)
        shutil.copytree(ROOT / "zookeeper-compat/tests/import/data/plain", folder / "zookeeper")
        application = ensemble.application(client)
        for line in ["put dead 0 0", "take", "reject"]:
            application.ask(f"queue failed {line}")

        seen = streams(ensemble, client)
        for number, step in enumerate(steps((HERE / "commands.txt").read_text())):
            status, comparison, *arguments = shlex.split(step)
            if comparison == "json":
                arguments.insert([*arguments, "--"].index("--"), "--json")
            result = ensemble.attempt(client, *arguments)
            assert result.returncode == int(status), f"{client.name}: {step}: {result.stderr}"
            seen[f"{number}. {step}"] = facts(comparison, result.stdout)
        return seen


def streams(ensemble: Ensemble, client: Build) -> dict[str, set[str]]:
    """The first record of each command that runs until it is stopped."""
    ensemble.run(client, "config", "publish", "watched/prod", "one.toml")
    seen = {}
    for line in [
        "naming register watched 127.0.0.1:1",
        "naming watch watched",
        "config watch watched/prod/one.toml",
        "config sync watched/prod watched --instance web --label beta",
    ]:
        seen[line] = facts("json", ensemble.spawn(client, *line.split(), "--json").read())
    watcher = ensemble.spawn(client, "watch", "/", "-R", "--count", "1", "--json")
    eventually(
        "the watcher has heard of a write",
        lambda: ensemble.run(client, "create", "-s", "/watched-") and not watcher.lines.empty(),
    )
    seen["watch"] = facts("json", watcher.read())
    assert watcher.child.wait(PATIENCE) == 0
    return seen


@pytest.fixture(scope="module")
def released(tmp_path_factory: pytest.TempPathFactory, old: Build) -> dict[str, set[str]]:
    return transcript(tmp_path_factory.mktemp("released"), old, old)


@pytest.mark.parametrize("builds", ["new on new", "new on old", "old on new"])
def test_commands(
    tmp_path: Path, released: dict[str, set[str]], old: Build, new: Build, builds: str
) -> None:
    client, server = (new if word == "new" else old for word in builds.split(" on "))
    lost = losses(released, transcript(tmp_path, client, server))
    assert not lost, lost


def four_letter_word(port: int, word: bytes) -> bytes:
    try:
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            connection.sendall(word)
            return connection.makefile("rb").read()
    except ConnectionRefusedError:
        return b""


def test_settings(tmp_path: Path, old: Build, new: Build) -> None:
    with Ensemble(tmp_path, old) as ensemble:
        values = vars(ensemble) | {"super_digest": ensemble.environment.pop("ZABRA_SUPER_DIGEST")}
        ensemble.settings(1).write_text((HERE / "settings.toml").read_text().format(**values))
        for build in (old, new):
            ensemble.start(build)
            ensemble.run(build, "backup", "backup")
            assert four_letter_word(ensemble.port, b"ruok") == b"imok"
            assert list(ensemble.settings(1).parent.glob("log/log-*"))
            ensemble.stop()


def test_zoo_cfg(site: Site, old: Build, new: Build) -> None:
    port = free_ports(3)
    (site.folder / "myid").write_text("1")
    (site.folder / "zoo.cfg").write_text(
        f"tickTime=2000\ninitLimit=10\nsyncLimit=5\ndataDir={site.folder}\nclientPort={port}\n"
        f"clientPortAddress=127.0.0.1\n4lw.commands.whitelist=ruok\nadmin.enableServer=false\n"
        f"server.1=127.0.0.1:{port + 1}:{port + 2}\n"
    )
    for build, child in [(old, "/a"), (new, "/a/b")]:
        server = site.spawn(build, "server", "--config", "zoo.cfg")
        site.run(build, "create", child, f"--server=127.0.0.1:{port}", "--connect-timeout=60s")
        assert four_letter_word(port, b"ruok") == b"imok"
        assert server.stop() == 0
