"""Trials of delay, loss, congestion and cuts between the servers."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from bystander import Bystander
from ensemble import Ensemble
from load import Load
from network import CLEAR, CUT, Network, Shape
from trial import Trial, epoch

TABLE = [Shape(*row) for row in [(2, 0), (2, 1), (2, 5), (50, 1), (50, 5), (150, 1), (150, 5)]]
WORST = TABLE[-1]
WARMUP_SECONDS = 2


def on_network(trial: Trial) -> tuple[Network, Ensemble]:
    network = Network(trial.cleanup, trial.options.congestion)
    if trial.is_zabra:
        trial.system = replace(trial.zabra, flags=("--insecure",))
    else:
        trial.figures["congestion"] = trial.options.congestion
    return network, trial.ensemble(network)


def write_for(trial: Trial, ensemble: Ensemble, seconds: float, load: str) -> dict[str, Any]:
    arguments = f"set {load} --warmup {WARMUP_SECONDS} --seconds {seconds}"
    arguments += f" --time-limit {seconds + 120}"
    generators = Load(trial.options.zabra, trial.options.zkload)
    return generators.run(trial.system, ensemble.hosts(), arguments)


def write_across(trial: Trial, shape: Shape, seconds: float) -> None:
    """The links turn bad under a running ensemble, which is harder than being so from the start.
    The load fails if a server drops one of its clients."""
    network, ensemble = on_network(trial)
    trial.figures |= {"round_trip_ms": shape.round_trip_ms, "loss_percent": shape.loss_percent}
    before = epoch(ensemble)
    network.shape(shape)
    try:
        result = write_for(trial, ensemble, seconds, "--sessions 30 --depth 32")
        trial.figures["writes_per_s"] = round(result["ops_per_s"])
        trial.figures["worst_write_ms"] = round(result["max_us"] / 1000)
    finally:
        network.shape(CLEAR)
        trial.count_elections(ensemble, before)


def loss(trial: Trial) -> None:
    """Writes a second of 30 sessions with 32 in flight, for each --link (20 s)"""
    for shape in trial.options.link or TABLE:
        with trial.part() as row:
            write_across(row, shape, trial.seconds(20))


def steady(trial: Trial) -> None:
    """Ten minutes of that load at 150 ms and 5% loss, or on the first --link"""
    write_across(trial, (trial.options.link or [WORST])[0], trial.seconds(600))


def quiet(trial: Trial) -> None:
    """The same with only two bystanders, so that little but heartbeats crosses the links"""
    network, ensemble = on_network(trial)
    with trial.watching(ensemble):
        network.shape((trial.options.link or [WORST])[0])
        time.sleep(trial.seconds(600))


def cold_start(trial: Trial) -> None:
    """All three start at 150 ms and 5% loss, or on the first --link"""
    network, ensemble = on_network(trial)
    ensemble.kill()
    network.shape((trial.options.link or [WORST])[0])
    began = time.monotonic()
    ensemble.start()
    ensemble.wait_serving()
    trial.figures["serving_after_ms"] = round((time.monotonic() - began) * 1000)


def congested(trial: Trial) -> None:
    """Large writes share 20 Mbit/s at 50 ms with a TCP transfer, behind a deep or shallow queue"""
    for queue_ms, has_rival in [(50, False), (50, True), (5, False), (5, True)]:
        with trial.part() as row:
            share_link(row, Shape(50, 0, 20, queue_ms), has_rival)


def share_link(trial: Trial, shape: Shape, has_rival: bool) -> None:
    network, ensemble = on_network(trial)
    leader, follower, before = ensemble.leader(), ensemble.followers()[0], epoch(ensemble)
    network.shape(shape)
    rival = Transfer(trial, network, leader, follower) if has_rival else None
    began = time.monotonic()
    write_for(trial, ensemble, trial.seconds(20), "--sessions 12 --depth 8 --size 20000")
    carried, dropped = network.traffic(leader, follower)
    rivals, seconds = rival.received if rival else 0, time.monotonic() - began
    trial.figures |= {
        "queue_ms": shape.queue_ms,
        "own_megabits": round((carried - rivals) * 8e-6 / seconds, 1),
        "rival_megabits": round(rivals * 8e-6 / seconds, 1),
        "dropped_percent": round(100 * dropped / (carried + dropped), 1),
    }
    trial.count_elections(ensemble, before)


class Transfer:
    """A TCP connection that sends all it can, until the trial ends."""

    def __init__(self, trial: Trial, network: Network, sender: int, receiver: int) -> None:
        self.received = 0
        with network.at(receiver):
            listener = socket.create_server((network.host(receiver), 0))
        with listener, network.at(sender):
            self._near = trial.cleanup.enter_context(
                socket.create_connection(listener.getsockname())
            )
            self._far = trial.cleanup.enter_context(listener.accept()[0])
        for end, work in (self._near, self._send), (self._far, self._receive):
            (thread := threading.Thread(target=work)).start()
            trial.cleanup.callback(thread.join)
            trial.cleanup.callback(self._stop, end)

    def _send(self) -> None:
        with suppress(OSError):
            while True:
                self._near.sendall(bytes(1 << 16))

    def _receive(self) -> None:
        with suppress(OSError):
            while data := self._far.recv(1 << 20):
                self.received += len(data)

    @staticmethod
    def _stop(end: socket.socket) -> None:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def replace_leader(trial: Trial, fault: Callable[[Network, Ensemble, int], None]) -> None:
    """The gap is the longest that one write at a follower takes, reconnecting included."""
    network, ensemble = on_network(trial)
    leader, followers = ensemble.leader(), ensemble.followers()
    network.shape((trial.options.link or [TABLE[0]])[0])
    with closing(Bystander(ensemble.hosts(followers[0]))) as bystander:
        time.sleep(trial.seconds(5))
        fault(network, ensemble, leader)
        deadline = time.monotonic() + 60
        while all(ensemble.srvr(server).get("Mode") != "leader" for server in followers):
            if time.monotonic() > deadline:
                raise TimeoutError("the leader was not replaced")
            time.sleep(0.05)
        seen = bystander.finish()
    trial.figures["gap_ms"] = round(max(seen.worst_write_ms, seen.worst_read_ms))


def frozen_leader(trial: Trial) -> None:
    """The leader is stopped by a signal, after 5 s at 2 ms or on the first --link"""
    replace_leader(trial, lambda _, ensemble, leader: ensemble.pause(leader))


def deaf_leader(trial: Trial) -> None:
    """The same with a one-way cut: nothing reaches the leader"""

    def cut(network: Network, ensemble: Ensemble, leader: int) -> None:
        for follower in set(ensemble.ids) - {leader}:
            network.shape_one_way(follower, leader, CUT)

    replace_leader(trial, cut)


def mute_leader(trial: Trial) -> None:
    """The same with a one-way cut: nothing leaves the leader"""

    def cut(network: Network, ensemble: Ensemble, leader: int) -> None:
        for follower in set(ensemble.ids) - {leader}:
            network.shape_one_way(leader, follower, CUT)

    replace_leader(trial, cut)


TRIALS = [loss, steady, quiet, cold_start, congested, frozen_leader, deaf_leader, mute_leader]
