"""Servers are swapped under load, there and back, until the upgrade is finished."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from rig import Ensemble
from sources import Build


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
