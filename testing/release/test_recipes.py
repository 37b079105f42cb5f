"""A client of each build shares every recipe, in both roles, on servers of each build."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import pytest
from rig import Ensemble, Process, eventually
from sources import Build

NAMES = (f"name{number}" for number in count())


@dataclass
class Side:
    """The command line and the application of one build."""

    ensemble: Ensemble
    build: Build
    application: Process

    def __call__(self, line: str) -> str:
        return self.application.ask(line)

    def run(self, line: str, stdin: str = "") -> str:
        return self.ensemble.run(self.build, *line.split(), stdin=stdin)

    def spawn(self, line: str) -> Process:
        return self.ensemble.spawn(self.build, *line.split())

    def queue_up(self, path: str, line: str) -> None:
        """Starts a command that has to wait, and returns once it has a node under `path`."""
        before = self.run(f"ls {path}")
        self.application.send(line)
        eventually("it has joined the line", lambda: self.run(f"ls {path}") != before)
        assert self.application.lines.empty()


Pair = tuple[Side, Side]


@pytest.fixture(scope="module", params=["old-server", "unfinished-upgrade", "new-server"])
def ensemble(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, old: Build, new: Build
) -> Iterator[Ensemble]:
    founder = new if request.param == "new-server" else old
    with Ensemble(tmp_path_factory.mktemp(request.param), founder) as ensemble:
        ensemble.start(founder)
        if request.param == "unfinished-upgrade":
            ensemble.swap(1, new)
        if request.param == "new-server":
            eventually(
                "it has gone to the newest version by itself",
                lambda: ensemble.records(new, "upgrade", "status")[0]["is_finished"],
            )
        ensemble.run(old, "config", "key", "new", "config.key")
        ensemble.environment["ZABRA_CONFIG_KEY_FILE"] = "config.key"
        yield ensemble


@pytest.fixture(params=["old-first", "new-first"])
def pair(request: pytest.FixtureRequest, ensemble: Ensemble, old: Build, new: Build) -> Pair:
    builds = (old, new) if request.param == "old-first" else (new, old)
    first, second = (Side(ensemble, build, ensemble.application(build)) for build in builds)
    return first, second


@pytest.fixture
def name() -> str:
    return next(NAMES)


def test_mutex(pair: Pair, name: str) -> None:
    (first, second), lock = pair, f"lock /{name}"
    token = int(first(f"{lock} lock"))
    assert second(f"{lock} try-lock") == "none"
    assert second(f"{lock} labels") == "a label"
    second.queue_up(f"/{name}", f"{lock} lock")
    first(f"{lock} release")
    assert int(second.application.read()) > token
    assert first(f"{lock} try-lock") == "none"


@pytest.mark.parametrize("command", ["lock", "elect"])
def test_a_command_excludes_the_other_build(pair: Pair, name: str, command: str) -> None:
    first, second = pair
    holder = first.spawn(f"{command} /{name} -- cat")
    assert holder.ask("running") == "running"
    assert second(f"lock /{name} try-lock") == "none"
    holder.stop()
    assert int(second.run(f"{command} /{name} -- printenv ZABRA_FENCING_TOKEN")) > 0


def test_read_write_lock(pair: Pair, name: str) -> None:
    (first, second), lock = pair, f"lock /{name}"
    assert first(f"{lock} try-read") != "none"
    assert second(f"{lock} try-write") == "none"
    assert second(f"{lock} try-read") != "none"
    second(f"{lock} release")
    second.queue_up(f"/{name}", f"{lock} write")
    first(f"{lock} release")
    assert int(second.application.read()) > 0
    assert first(f"{lock} try-read") == first(f"{lock} try-write") == "none"


def test_semaphore(pair: Pair, name: str) -> None:
    (first, second), lock = pair, f"lock /{name}"
    assert "none" not in (first(f"{lock} try-acquire"), second(f"{lock} try-acquire"))
    assert first(f"{lock} try-acquire") == second(f"{lock} try-acquire") == "none"
    second.queue_up(f"/{name}", f"{lock} acquire")
    first(f"{lock} release")
    assert int(second.application.read()) > 0


def test_election(pair: Pair, name: str) -> None:
    (first, second), election = pair, f"election /{name}"
    token = int(first(f"{election} campaign one"))
    assert second(f"{election} master") == "one"
    first(f"{election} publish changed")
    assert second(f"{election} master") == "changed"
    second.queue_up(f"/{name}", f"{election} campaign two")
    first(f"{election} resign")
    assert int(second.application.read()) > token
    assert first(f"{election} master") == "two"


def test_group(pair: Pair, name: str) -> None:
    (first, second), group = pair, f"group /{name}"
    first(f"{group} join one")
    second(f"{group} join two")
    assert first(f"{group} members") == second(f"{group} members") == "one,two"
    first(f"{group} leave")
    assert second(f"{group} members") == "two"


def test_barrier(pair: Pair, name: str) -> None:
    (first, second), barrier = pair, f"barrier /{name}"
    assert first(f"{barrier} raise") == second(f"{barrier} is-raised") == "true"
    first.application.send(f"{barrier} wait")
    assert second(f"{barrier} lower") == "true"
    assert first.application.read() == "ok"


def test_double_barrier(pair: Pair, name: str) -> None:
    (first, second), barrier = pair, f"barrier /{name}"
    for verb in ["enter", "leave"] * 2:
        first.application.send(f"{barrier} {verb}")
        assert second(f"{barrier} {verb}") == first.application.read()


def test_queue(pair: Pair, name: str) -> None:
    (first, second), queue = pair, f"queue {name}"
    first(f"{queue} put plain 0 0")
    second(f"{queue} put next 0 0")
    first(f"{queue} put urgent 5 0")
    assert second(f"{queue} take") == "urgent#1"
    assert first(f"{queue} take") == "plain#1"
    second(f"{queue} ack")
    first(f"{queue} give-back")
    assert second(f"{queue} take") == "plain#2"
    assert first(f"{queue} take") == "next#1"
    second(f"{queue} reject")
    first(f"{queue} reject")
    assert first(f"{queue} dead") == second(f"{queue} dead") == "plain#2,next#1"
    assert first(f"{queue} revive") == "2"
    assert second(f"{queue} take") == "plain#1"
    second(f"{queue} ack")
    assert second(f"{queue} take") == "next#1"
    second(f"{queue} reject")
    assert first(f"{queue} purge") == "1"
    second.application.send(f"{queue} take")
    first(f"{queue} put delayed 0 100")
    assert second.application.read() == "delayed#1"
    second(f"{queue} ack")
    assert first(f"{queue} try-take") == "none"
    # Capacity counts nodes, so anything left behind would use it up.
    first.run(f"queue put {name} last --capacity 1")


@pytest.mark.parametrize("kind", ["segment", "sequence", "snowflake"])
def test_ids(pair: Pair, name: str, kind: str) -> None:
    first, second = pair
    ids = [int(id) for side in pair * 2 for id in side(f"ids {name} {kind}").split(",")]
    assert len(set(ids)) == len(ids) == 6000
    if kind == "snowflake":
        parts = [second.run(f"id decode {name} {id}").split() for id in (ids[0], ids[-1])]
        assert len({part[part.index("worker") + 1] for part in parts}) == 2
    else:
        first.run(f"id advance {name} 5000000 --kind {kind}")
        assert second.run(f"id next {name} --kind {kind}") == "5000000"


def test_mirror(pair: Pair, name: str) -> None:
    first, second = pair
    first.run(f"create -p /{name}/a one")
    assert "a=one" in second(f"mirror /{name}")
    first.run(f"set /{name}/a two")
    assert "a=two" in second(f"mirror /{name}")


def test_services(pair: Pair, name: str) -> None:
    first, second = pair
    details = "--zone east --version 2.1 --meta tier=gold"
    provider = first.spawn(f"naming register {name} 127.0.0.1:1 --weight 7 {details}")
    provider.read()
    second.run(f"naming register {name} 127.0.0.1:2 --permanent")
    assert first.run(f"naming resolve {name}").split() == ["127.0.0.1:1", "127.0.0.1:2"]
    assert json.loads(second.run(f"naming resolve {name} {details} --json"))["weight"] == 7
    first.run(f"naming deregister {name} 127.0.0.1:2")
    watcher = second.spawn(f"naming watch {name}")
    assert watcher.read() == "+ 127.0.0.1:1"
    # Only a leave that is told from an expiry removes the last instance without a grace period.
    provider.stop()
    assert watcher.read() == "- 127.0.0.1:1"


def test_names(pair: Pair, name: str) -> None:
    first, second = pair
    first.run(f"naming bind {name}/db one")
    assert second.run(f"naming lookup {name}/db") == "one"
    assert second.ensemble.attempt(second.build, "naming", "bind", f"{name}/db", "two").returncode
    assert len({side.run(f"naming allocate {name}/worker-") for side in pair}) == 2


def test_configuration(pair: Pair, name: str) -> None:
    (first, second), scope = pair, f"{name}/prod"
    file = f"{scope}/app.toml"
    first.run(f"config publish {name}/default/app.toml -", "beneath = 1")
    first.run(f"config publish {file} -", 'rate = 1\nword = "SECRET<<hunter2>>"')
    second.run(f"config publish {scope}/app.toml.schema.json -", '{"required": ["rate"]}')
    merged = second.run(f"config get {file} --reveal")
    assert sorted(merged.splitlines()) == ["beneath = 1", "rate = 1", 'word = "hunter2"']
    assert first.ensemble.attempt(first.build, "config", "publish", file, "-").returncode == 1

    # `--wait` reads the receipt that the other build wrote.
    copy = second.ensemble.folder / f"{name}.toml"
    second.spawn(f"config sync {file} {copy.name} --instance web --label beta")
    eventually("it has applied", lambda: "applied" in first.run(f"config status {scope}"))
    report = first.run(f"config publish {file} - --canary-label beta --wait", "rate = 2")
    assert "web" in report and "applied" in report and "rate = 2" in copy.read_text()
    assert "rate = 1" in second.run(f"config get {file}")
    second.run(f"config canary promote {scope}")
    assert "rate = 2" in first.run(f"config get {file}")
    first.run(f"config rollback {scope} --wait")
    assert "hunter2" in copy.read_text()
    assert len(second.run(f"config history {scope} --json").splitlines()) == 5
    assert scope in second.run("config audit")


def test_tokens(tmp_path_factory: pytest.TempPathFactory, old: Build, new: Build) -> None:
    """On an ensemble of its own, since the first token turns access control on for good."""
    with Ensemble(tmp_path_factory.mktemp("tokens"), new) as ensemble:
        ensemble.start(new)
        admin = ensemble.run(old, "config", "token", "create", "admin", "--admin")
        for first, second in [(old, new), (new, old)]:
            app = f"of-{first.name}"
            ensemble.environment["ZABRA_LOGIN"] = admin
            token = ensemble.run(first, "config", "token", "create", app, f"publish:{app}/prod")
            ensemble.environment["ZABRA_LOGIN"] = token
            for build in (first, second):
                ensemble.run(build, "config", "publish", f"{app}/prod/a", "-", stdin=build.name)
            assert ensemble.run(first, "config", "get", f"{app}/prod/a") == second.name
            assert ensemble.attempt(second, "config", "publish", f"{app}/test/a", "-").returncode
            ensemble.environment["ZABRA_LOGIN"] = admin
            ensemble.run(second, "config", "token", "revoke", app)
            ensemble.environment["ZABRA_LOGIN"] = token
            assert ensemble.attempt(first, "config", "get", f"{app}/prod/a").returncode
