//! Progress while faults stay in place.

use zabra_simulator::{MILLISECOND, Path, SECOND, Shape, Trip, World};

use crate::{FOR_GOOD, healthy, recover, status, trio};

#[test]
fn a_leader_that_reaches_only_a_bridge_makes_way_for_the_majority() {
    let (mut world, [leader, bridge, .., lost]) = healthy::<5>(Shape::plain(0, 5, 0));
    world.partition(|from, to| {
        let ends = [from, to];
        ends.contains(&lost) || (ends.contains(&leader) && !ends.contains(&bridge))
    });
    world.run_until_next(Path::Established);
    world.await_writes();
    assert_ne!(world.leader(), Some(leader));
}

#[test]
fn a_leader_whose_disk_hangs_steps_down() {
    let (mut world, [leader, _, other]) = trio(0);
    world.hang_disk(leader, FOR_GOOD);
    world.hang_disk(other, 2 * SECOND);
    world.run_until_next(Path::Established);
    world.await_writes();
    assert_ne!(world.leader(), Some(leader));
    recover(&mut world);
}

#[test]
fn any_cuts_around_the_best_candidate_leave_the_others_an_election() {
    for cuts in 0..16 {
        let mut world = World::new(Shape::plain(cuts, 3, 0), false);
        world.run_until("the servers have started", |world| world.is_up(2));
        world.run_for(cuts % 3 * 20 * MILLISECOND);
        world.partition(|from, to| match (from, to) {
            (2, peer) => cuts >> peer & 1 == 1,
            (peer, 2) => cuts >> peer & 4 == 4,
            _ => false,
        });
        world.await_writes();
    }
}

#[test]
fn a_winner_that_dies_before_discovery_is_passed_over() {
    let (mut world, [leader, ..]) = healthy::<5>(Shape::plain(0, 5, 0));
    world.stop(leader, Trip::Kill);
    world.run_until_next(Path::Elected);
    let leads = |server: &usize| {
        world.is_up(*server) && status(&world, *server).role == zabra_core::Role::Leading
    };
    let winner = (0..5).find(leads).unwrap();
    world.stop(winner, Trip::PowerCut);
    world.await_writes();
}

#[test]
fn a_dead_peer_and_a_silent_one_do_not_hold_up_an_election() {
    let (mut world, [leader, silent, ..]) = healthy::<5>(Shape::plain(0, 5, 0));
    world.pause(silent, FOR_GOOD);
    world.stop(leader, Trip::PowerCut);
    world.run_for(SECOND);
    assert!(world.leader().is_some());
}

#[test]
fn a_follower_paused_in_mid_snapshot_holds_up_nobody_and_is_let_go() {
    let (mut world, [leader, _, slow]) =
        healthy(Shape { history_bytes: 0, ..Shape::plain(0, 3, 0) });
    world.stop(slow, Trip::Kill);
    world.await_writes();
    world.start(slow);
    world.run_until_next(Path::Snap);
    world.pause(slow, FOR_GOOD);
    let is_learner = |world: &World| status(world, leader).members[slow].acknowledged.is_some();
    world.await_writes();
    assert!(is_learner(&world));
    world.run_until("the leader lets it go", |world| !is_learner(world));
    world.await_writes();
    assert_eq!(world.count(Path::Established), 1);
    recover(&mut world);
}
