//! Sessions, leases and watches.

use zabra_simulator::{MILLISECOND, Path, SECOND, Shape, Trip, World};

use crate::{FOR_GOOD, healthy, recover, status, trio};

#[test]
fn late_creates_that_race_expiry_and_failover_leave_no_orphan() {
    for seed in 0..6 {
        let (mut world, [leader, ..]) =
            healthy::<3>(Shape { session_timeout: SECOND, ..Shape::plain(seed, 3, 0) });
        (0..2).for_each(|client| world.stall_client(client, true, SECOND - 50 * MILLISECOND));
        world.run_for(200 * MILLISECOND);
        (0..2).for_each(|client| world.isolate_client(client, FOR_GOOD));
        world.run_for(700 * MILLISECOND + seed * 40 * MILLISECOND);
        world.stop(leader, Trip::PowerCut);
        world.run_until("both sessions have expired", |world| world.count(Path::Expired) == 2);
        world.run_for(SECOND);
        assert_eq!(status(&world, world.leader().unwrap()).ephemerals, 0);
        recover(&mut world);
    }
}

#[test]
fn pausing_the_leader_or_every_server_past_the_timeout_expires_nothing() {
    let (mut world, servers) = trio(0);
    for paused in [&servers[..1], &servers] {
        paused.iter().for_each(|server| world.pause(*server, 3500 * MILLISECOND));
        world.run_for(7 * SECOND);
        world.await_health();
    }
    assert_eq!(world.count(Path::Expired), 0);

    let (mut world, [server]) = healthy(Shape::plain(0, 1, 0));
    world.pause(server, 3500 * MILLISECOND);
    world.run_for(7 * SECOND);
    assert_eq!(world.count(Path::Expired), 0);
}

#[test]
fn a_client_learns_that_its_session_ended_whether_or_not_the_partition_heals() {
    let (mut world, _) = trio(0);
    world.isolate_client(0, FOR_GOOD);
    world.run_until_next(Path::Expired);
    world.calm();
    world.await_writes();
    assert_eq!(world.count(Path::Abandoned), 0);

    world.isolate_client(0, FOR_GOOD);
    world.run_until_next(Path::Abandoned);
    assert_eq!(world.count(Path::Expired), 2);
}

#[test]
fn a_client_that_moves_neither_goes_back_in_time_nor_is_overtaken_by_its_late_writes() {
    let (mut world, [.., observer]) =
        healthy::<4>(Shape { rest: 40 * MILLISECOND, ..Shape::plain(0, 3, 1) });
    for round in 0..16 {
        world.pause(observer, 200 * MILLISECOND);
        world.stall_client(0, round % 4 != 0, 60 * MILLISECOND + round * MILLISECOND);
        world.run_for(58 * MILLISECOND);
        world.move_client(0);
        world.await_writes();
    }
    assert!(world.count(Path::Resumed) >= 16 && world.count(Path::KeptResult) > 0);
}

#[test]
fn a_watcher_that_is_away_or_stalled_misses_nothing_silently() {
    let (mut world, _) = healthy::<3>(Shape { clients: 3, ..Shape::plain(0, 3, 0) });
    for round in 0..9 {
        world.stall_client(round % 3, false, 300 * MILLISECOND);
        world.run_for(200 * MILLISECOND);
        world.move_client(round % 3);
        world.await_writes();
    }
    assert!(world.count(Path::WatchCaughtUp) > 0 && world.count(Path::WatchResynced) > 0);
}

#[test]
fn servers_hold_only_the_watches_that_live_clients_want() {
    let (mut world, servers) = trio(0);
    let held =
        |world: &World| servers.iter().map(|server| status(world, *server).watches).sum::<u64>();
    for round in 0..8 {
        world.run_for(SECOND / 2);
        if round % 4 == 0 { world.close_session(0) } else { world.move_client(round % 2) }
    }
    world.rest_clients();
    world.run_for(SECOND);
    assert!(held(&world) > 0);
    assert_eq!(held(&world), world.watches_wanted() as u64);

    (0..2).for_each(|client| world.isolate_client(client, FOR_GOOD));
    world.run_until("both sessions have expired", |world| world.count(Path::Expired) == 2);
    world.run_for(SECOND / 2);
    assert_eq!(held(&world), 0);
}
