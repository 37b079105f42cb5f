"""A tree with every recipe in mid-use, and the files that its clients keep.

Run as a program, this records a sample for each release that has none in `samples/`.
"""

import shutil
import tempfile
from pathlib import Path

from rig import SUPERUSER, Ensemble
from sources import HERE, RELEASES, Build

SAMPLES = HERE / "samples"
READ_LIMITS = "config shop/prod limits.toml kept/cache"


def leave(ensemble: Ensemble, build: Build) -> None:
    """Fills the tree and the folder `kept`. The application dies with all that it holds."""

    def run(line: str, stdin: str = "") -> str:
        return ensemble.run(build, *line.split(), stdin=stdin)

    kept = ensemble.folder / "kept"
    kept.mkdir()
    run("create -p /tree/配置 first --acl auth::cdrwa")
    run("set /tree/配置 second")
    run("create /tree/ttl lasting --ttl 10000d")
    run("create -c /tree/container")
    run("create -s /tree/container/item-")
    run("id advance orders 5000")
    run("id advance invoices 70 --kind sequence")
    (kept / "snowflake").write_text(run("id next events --kind snowflake --layout javascript"))
    run("naming register orders 127.0.0.1:1 --permanent --zone east --weight 7 --meta tier=gold")
    run("naming bind db/primary there")
    (kept / "allocated").write_text(run("naming allocate worker-"))
    run("config key new kept/config.key")
    run("config publish shop/default/limits.toml -", "burst = 9")
    run("config publish shop/prod/limits.toml -", "rate = 1")
    run("config publish shop/prod/limits.toml.schema.json -", '{"required": ["rate"]}')
    run("config publish shop/prod/db.yaml - --key-file kept/config.key", 'a: "SECRET<<hunter2>>"')
    run("config publish shop/prod/limits.toml - --canary-label beta", "rate = 2")

    application = ensemble.application(build)
    for line in [
        READ_LIMITS,
        "lock /mutex lock",
        "lock /shared try-read",
        "lock /semaphore acquire",
        "election /election campaign master",
        "group /group join member",
        "barrier /barrier raise",
        "queue jobs put dead 0 0",
        "queue jobs take",
        "queue jobs reject",
        "queue jobs put claimed 0 0",
        "queue jobs take",
        "queue jobs put plain 0 0",
        "queue jobs put urgent 5 0",
        "queue later put delayed 0 1",
    ]:
        application.ask(line)
    application.kill()
    run("config token create admin --admin")
    (kept / "token").write_text(run("config token create reader read:shop/prod"))


def resume(ensemble: Ensemble, build: Build) -> None:
    """Checks that `build`'s clients go on from what `leave` left."""

    def run(line: str) -> str:
        return ensemble.run(build, *line.split())

    application = ensemble.application(build)
    for line, answer in [
        ("lock /mutex try-lock", "none"),
        ("lock /mutex labels", "a label"),
        ("lock /shared try-write", "none"),
        ("election /election master", "master"),
        ("group /group members", "member"),
        ("barrier /barrier is-raised", "true"),
        ("queue jobs dead", "dead#1"),
        ("queue jobs take", "urgent#1"),
        ("queue jobs ack", "ok"),
        ("queue jobs take", "plain#1"),
        ("queue jobs try-take", "none"),
        ("queue later take", "delayed#1"),
    ]:
        assert application.ask(line) == answer, line
    assert application.ask("lock /shared try-read") != "none"
    assert application.ask("lock /semaphore try-acquire") != "none"
    assert application.ask("lock /semaphore try-acquire") == "none"

    kept = ensemble.folder / "kept"
    assert run("get /tree/配置") == "second"
    assert run("create -s /tree/container/item-").endswith("item-0000000001")
    assert run("id next orders") == "5000"
    assert run("id next invoices --kind sequence") == "70"
    assert (
        int((kept / "snowflake").read_text()) < int(run("id next events --kind snowflake")) < 2**53
    )
    assert run("naming resolve orders --zone east --meta tier=gold") == "127.0.0.1:1"
    assert run("naming lookup db/primary") == "there"
    assert run("naming allocate worker-") > (kept / "allocated").read_text()
    ensemble.environment["ZABRA_LOGIN"] = (kept / "token").read_text()
    assert sorted(run("config get shop/prod/limits.toml").splitlines()) == ["burst = 9", "rate = 1"]
    assert "rate = 2" in run("config get shop/prod/limits.toml --label beta")
    assert "hunter2" in run("config get shop/prod/db.yaml --reveal --key-file kept/config.key")
    assert len(run("config history shop/prod --json").splitlines()) == 4
    ensemble.environment["ZABRA_LOGIN"] = SUPERUSER

    ensemble.stop()
    assert ensemble.application(build).ask(READ_LIMITS) == "burst=9,rate=1"


def record(build: Build, sample: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, Ensemble(Path(folder), build) as ensemble:
        ensemble.start(build)
        leave(ensemble, build)
        ensemble.run(build, "backup", "kept/backup")
        shutil.copytree(ensemble.folder / "kept", sample)


if __name__ == "__main__":
    for release in RELEASES:
        if not (SAMPLES / release.name).exists():
            record(release.build, SAMPLES / release.name)
