"""Servers are swapped under load, there and back, until the upgrade is finished."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from rig import PATIENCE, Ensemble
from sources import Build, Release


class Loaded(Ensemble):
    """Three servers of a release. A client of each build works on them, and holds a lock."""

    def __init__(self, folder: Path, old: Build, new: Build) -> None:
        super().__init__(folder, old, size=3)
        self.clients = {build.name: self.application(build) for build in (old, new)}

    def load(self) -> None:
        self.start(self.founder)
        for name, client in self.clients.items():
            client.ask(f"lock /held-by-{name} lock")
        self.check()

    def check(self) -> None:
        """The load goes on and has met no error, and each lock is where it was."""
        for name, client in self.clients.items():
            assert int(client.ask(f"load /load-of-{name}")) > 0
            assert client.ask(f"lock /held-by-{name} check") == "ok"
            for other in self.clients.keys() - {name}:
                assert client.ask(f"lock /held-by-{other} try-lock") == "none"

    def elect(self, id: int) -> None:
        """Makes a server lead, by leaving it the only one up that has the latest writes."""
        for _ in range(10):
            leader = self.leader()
            if leader == id:
                return
            (behind,) = set(self.ids) - {leader, id}
            self.stop(behind)
            self.check()
            self.stop(leader)
            self.start(self.builds[behind], behind)
            self.start(self.builds[leader], leader)
            self.check()
        pytest.fail(f"server {id} does not come to lead")

    def roll(self, build: Build, is_leader_first: bool) -> None:
        waiting = set(self.ids)
        while waiting:
            leader = self.leader()
            id = max(waiting, key=lambda id: (id == leader) == is_leader_first)
            waiting.remove(id)
            self.swap(id, build)
            self.check()


@pytest.fixture
def ensemble(tmp_path: Path, old: Build, new: Build) -> Iterator[Loaded]:
    with Loaded(tmp_path, old, new) as ensemble:
        ensemble.load()
        yield ensemble


@pytest.mark.parametrize("is_leader_first", [True, False], ids=["leader-first", "leader-last"])
def test_there_and_back(ensemble: Loaded, old: Build, new: Build, is_leader_first: bool) -> None:
    ensemble.roll(new, is_leader_first)
    # With no old server left, a new leader could be tempted to move on.
    ensemble.swap(ensemble.leader(), new)
    ensemble.check()
    ensemble.roll(old, is_leader_first)


@pytest.mark.parametrize("is_new", [True, False], ids=["new-leads-old", "old-leads-new"])
def test_one_leads_two_of_the_other(ensemble: Loaded, old: Build, new: Build, is_new: bool) -> None:
    leading, following = (new, old) if is_new else (old, new)
    for id in [1] if is_new else [2, 3]:
        ensemble.swap(id, new)
    ensemble.elect(1)
    # Only a snapshot from the leader can fill an empty directory. Either build must then open it.
    ensemble.stop(2)
    shutil.rmtree(ensemble.data(2))
    ensemble.start(following, 2)
    ensemble.check()
    ensemble.swap(2, leading)
    ensemble.elect(2)
    ensemble.check()


def contents(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def version(ensemble: Ensemble, new: Build) -> int:
    return ensemble.records(new, "upgrade", "status")[0]["version"]


def test_finishing(ensemble: Loaded, release: Release, old: Build, new: Build) -> None:
    ensemble.swap(1, new)
    ensemble.swap(2, new)
    ensemble.elect(1)
    newest = ensemble.records(new, "upgrade", "status")[0]["newest"]
    if newest == release.version:
        pytest.skip("this release is at the newest version")

    def assert_held_up_by_server_3() -> None:
        refusal = ensemble.attempt(new, "upgrade", "finish")
        assert refusal.returncode == 1 and "server 3" in refusal.stderr, refusal.stderr
        assert version(ensemble, new) == release.version

    assert_held_up_by_server_3()
    ensemble.swap(3, new)
    ensemble.stop(3)
    assert_held_up_by_server_3()
    ensemble.start(new, 3)
    assert version(ensemble, new) == release.version
    for _ in range(2):
        ensemble.run(new, "upgrade", "finish")
        assert version(ensemble, new) == newest
        ensemble.check()

    def assert_too_old(id: int) -> None:
        server = ensemble.begin(id, old)
        assert server.child.wait(PATIENCE) == 1
        assert "upgrade zabra" in server.log.read_text()

    for id in ensemble.ids:
        ensemble.stop(id)
        before = contents(ensemble.data(id))
        assert_too_old(id)
        assert contents(ensemble.data(id)) == before
        ensemble.start(new, id)
        ensemble.check()

    # With no files to warn it, it learns from its peers that it is too old.
    ensemble.stop(3)
    shutil.rmtree(ensemble.data(3))
    assert_too_old(3)
    ensemble.start(new, 3)
    ensemble.check()
