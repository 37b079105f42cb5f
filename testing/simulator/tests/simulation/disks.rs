//! Failing disks, damage and repair.

use zabra_simulator::{Folder, Path, SECOND, Shape, Trip, World};

use crate::{healthy, recover, status, trio};

/// With one server, nothing hides a loss.
#[test]
fn a_fault_at_each_disk_step_of_logging_snapshots_and_purging_loses_nothing() {
    for trip in [Trip::IoError, Trip::NoSpace, Trip::PowerCut, Trip::Kill] {
        let (mut world, [server]) = healthy(Shape { snapshot_bytes: 512, ..Shape::plain(0, 1, 0) });
        for steps in 0..60 {
            let failed = world.count(Path::SnapshotFailed);
            world.set_fuse(server, steps, trip);
            world.run_until("the fuse trips", |world| {
                !world.is_up(server) || world.count(Path::SnapshotFailed) > failed
            });
            recover(&mut world);
            world.stop(server, Trip::PowerCut);
            recover(&mut world);
        }
        assert!(world.count(Path::SnapshotWritten) > 10 && world.count(Path::TornTail) > 0);
    }
}

/// Only `harm`'s server and the stopped leader have the last writes, so the one that lags must
/// not be elected.
fn assert_waits_for_repair(seed: u64, harm: impl Fn(&mut World, usize)) -> bool {
    let (mut world, [leader, victim, lagging]) = trio(seed);
    world.run_for(SECOND / 4);
    world.stop(lagging, Trip::Kill);
    world.await_writes();
    world.stop(leader, Trip::Kill);
    harm(&mut world, victim);
    [victim, lagging].into_iter().for_each(|server| world.start(server));
    world.run_for(SECOND);
    let needs_repair = world.count(Path::Damaged) + world.count(Path::Wiped) > 0;
    if needs_repair {
        // It must remember that it needs repair.
        world.stop(victim, Trip::PowerCut);
        world.start(victim);
        world.run_for(2 * SECOND);
        assert_eq!(world.count(Path::Established), 1);
    }
    recover(&mut world);
    assert_eq!(world.count(Path::Repaired), u64::from(needs_repair));
    world.stop(world.leader().unwrap(), Trip::Kill);
    world.await_writes();
    needs_repair
}

#[test]
fn a_server_with_a_flipped_bit_does_not_vote_until_its_peers_have_repaired_it() {
    for prefix in ["log", "meta"] {
        let flip = |seed: &u64| {
            assert_waits_for_repair(*seed, |world, server| world.flip_bit(server, prefix))
        };
        // Some bits are in padding, or in files that recovery no longer needs.
        assert!((0..8).filter(flip).count() >= 2);
    }
}

#[test]
fn a_server_that_lost_a_directory_does_not_vote_until_its_peers_have_repaired_it() {
    for only in [None, Some(Folder::Data), Some(Folder::Log)] {
        assert!(assert_waits_for_repair(0, |world, server| world.wipe(server, only)));
    }
}

#[test]
fn a_damaged_snapshot_is_passed_over_for_the_one_before() {
    let (mut world, [server]) = healthy(Shape::plain(0, 1, 0));
    while world.count(Path::BadSnapshot) < 3 {
        (0..2).for_each(|_| world.run_until_next(Path::SnapshotWritten));
        world.flip_bit(server, "snapshot");
        recover(&mut world);
    }
    assert_eq!(world.count(Path::Damaged), 0);
}

#[test]
fn a_snapshot_and_its_tail_equal_a_full_replay_under_another_clock() {
    let (mut world, _) = healthy::<3>(Shape { snapshot_bytes: 512, ..Shape::plain(0, 3, 0) });
    for round in 0..10 {
        world.close_session(round % 2);
        world.run_until_next(Path::SnapshotWritten);
        world.stop(round % 3, Trip::PowerCut);
        recover(&mut world);
    }
    assert!(world.count(Path::Closed) >= 5);
}

#[test]
fn a_replica_that_drifts_apart_halts() {
    let (mut world, [_, altered, _]) = trio(0);
    world.alter(altered);
    world.run_until("it halts", |world| !world.is_up(altered));
    world.await_writes();
}

#[test]
fn the_largest_writes_replicate_and_survive_a_restart() {
    let shape = Shape {
        has_huge_writes: true,
        clients: 1,
        snapshot_bytes: 4 << 20,
        ..Shape::plain(0, 3, 0)
    };
    let (mut world, servers) = healthy::<3>(shape);
    world.run_until("a large value is stored", |world| status(world, 0).data_bytes > 1 << 19);
    servers.into_iter().for_each(|server| world.stop(server, Trip::PowerCut));
    recover(&mut world);
    assert_eq!(world.count(Path::Damaged), 0);
}
