//! Discovery, synchronisation and broadcast.

use zabra_simulator::{MILLISECOND, Path, SECOND, Shape, Trip, World};

use crate::{FOR_GOOD, healthy, isolate, recover, status, trio};

/// Leaves the leader down, with entries on its disk that no other server has.
fn strand_entries(world: &mut World, leader: usize) {
    let has_tail = |world: &World| {
        let status = status(world, leader);
        status.members[leader].acknowledged > Some(status.zxid)
    };
    world.run_until("the leader has a tail", |world| {
        world.replica(leader).is_some_and(|it| it.history().last() > it.state().zxid)
    });
    isolate(world, leader);
    world.run_until("the tail is durable", has_tail);
    world.stop(leader, Trip::PowerCut);
    world.run_for(10 * MILLISECOND);
    world.heal();
}

#[test]
fn a_power_cut_just_after_a_follower_vouches_loses_nothing() {
    for seed in 0..4 {
        let (mut world, [leader, a, b]) = trio(seed);
        world.stop(a, Trip::Kill);
        world.await_writes();
        world.stop(leader, Trip::PowerCut);
        world.start(a);
        world.run_until_next(Path::Synced);
        [a, b].into_iter().for_each(|server| world.stop(server, Trip::PowerCut));
        [a, leader].into_iter().for_each(|server| world.start(server));
        world.await_writes();
        recover(&mut world);
    }
}

/// The cut server then stands against one that has the writes but not the new epoch.
#[test]
fn a_power_cut_at_each_disk_step_of_catching_up_loses_nothing() {
    for (history_bytes, path) in [(1 << 20, Path::Diff), (0, Path::Snap)] {
        for steps in 0.. {
            let (mut world, [old, new, stale]) =
                healthy(Shape { history_bytes, ..Shape::plain(steps.into(), 3, 0) });
            world.stop(stale, Trip::Kill);
            world.await_writes();
            world.stop(old, Trip::Kill);
            let before = world.count(path);
            world.start(stale);
            world.set_fuse(stale, steps, Trip::PowerCut);
            world.run_until("it is cut or serves", |world| {
                !world.is_up(stale) || status(world, stale).is_serving
            });
            if world.is_up(stale) {
                assert!(steps > 8 && world.count(path) > before);
                break;
            }
            world.stop(new, Trip::PowerCut);
            [old, stale].into_iter().for_each(|server| world.start(server));
            world.await_writes();
            recover(&mut world);
        }
    }
}

#[test]
fn two_candidates_cannot_share_a_follower_that_restarts_between_them() {
    for seed in 0..8 {
        let mut world = World::new(Shape::plain(seed, 3, 0), false);
        world.partition(|from, to| from == 1 || to == 1);
        world.run_until_next(if seed < 4 { Path::Promised } else { Path::Synced });
        world.stop(0, Trip::PowerCut);
        world.partition(|from, to| from == 2 || to == 2);
        world.start(0);
        world.await_writes();
        recover(&mut world);
    }
}

#[test]
fn a_link_that_breaks_at_any_moment_of_a_join_under_load_leaves_no_hole() {
    for history_bytes in [1 << 20, 0] {
        let shape = Shape { history_bytes, rest: 40 * MILLISECOND, ..Shape::plain(0, 3, 0) };
        let (mut world, [leader, _, joiner]) = healthy(shape);
        for delay in 0..12 {
            world.stop(joiner, Trip::Kill);
            world.await_writes();
            world.start(joiner);
            world.run_until_next(Path::Promised);
            world.run_for(delay * MILLISECOND);
            world.break_link(leader, joiner);
            world.await_health();
        }
        assert_eq!(world.count(Path::Established), 1);
    }
}

#[test]
fn a_server_caught_up_by_diff_can_lead_and_catch_up_a_staler_one() {
    let (mut world, [leader, stale, staler]) = trio(0);
    world.stop(staler, Trip::Kill);
    world.await_writes();
    world.stop(stale, Trip::Kill);
    world.start(staler);
    world.await_writes();
    world.stop(leader, Trip::Kill);
    world.start(stale);
    world.await_writes();
    assert_eq!((world.leader(), world.count(Path::Snap)), (Some(staler), 0));
    recover(&mut world);
}

#[test]
fn uncommitted_tails_of_two_epochs_survive_in_no_tree_or_snapshot() {
    let mut truncations = 0;
    for seed in 0..4 {
        let (mut world, _) =
            healthy::<5>(Shape { snapshot_bytes: 512, ..Shape::plain(seed, 5, 0) });
        for _ in 0..2 {
            let leader = world.leader().unwrap();
            strand_entries(&mut world, leader);
            world.await_writes();
        }
        recover(&mut world);
        (0..5).for_each(|server| world.stop(server, Trip::PowerCut));
        recover(&mut world);
        truncations += world.count(Path::Trunc);
    }
    assert!(truncations >= 4);
}

#[test]
fn the_end_of_the_counter_starts_a_new_epoch_and_ends_no_session() {
    let (mut world, _) =
        healthy::<3>(Shape { first_counter: u32::MAX - 20, ..Shape::plain(0, 3, 0) });
    world.run_until("three epochs have run out", |world| world.count(Path::Established) > 3);
    world.await_health();
    assert_eq!(world.count(Path::Expired), 0);
}

#[test]
fn one_voter_of_three_and_two_observers_commit_nothing() {
    let (mut world, [leader, a, b, ..]) = healthy::<5>(Shape::plain(0, 3, 2));
    [a, b].into_iter().for_each(|server| world.hang_disk(server, FOR_GOOD));
    world.run_for(20 * MILLISECOND);
    let committed = world.count(Path::Committed);
    world.run_for(4 * SECOND);
    assert_eq!(world.count(Path::Committed), committed);
    assert!(!status(&world, leader).is_serving);
    recover(&mut world);
}

#[test]
fn a_deposed_leader_answers_no_linearizable_read() {
    for seed in 0..4 {
        let (mut world, [leader, a, b]) = healthy(Shape { clients: 6, ..Shape::plain(seed, 3, 0) });
        isolate(&mut world, leader);
        [a, b].into_iter().for_each(|server| world.stop(server, Trip::Kill));
        [a, b].into_iter().for_each(|server| world.start(server));
        world.await_writes();
        assert!(!status(&world, leader).is_serving);
        recover(&mut world);
    }
}

#[test]
fn an_fsync_held_across_a_change_of_leader_counts_for_nothing() {
    let (mut world, [leader, slow, other]) = trio(0);
    world.hang_disk(slow, SECOND);
    world.await_writes();
    world.stop(leader, Trip::PowerCut);
    world.await_writes();
    assert_eq!(world.leader(), Some(other));
    recover(&mut world);
}

/// The candidate collects one promise before its giver is wiped and repaired by the old leader,
/// and the other after. If it took its epoch on those two, its short log would outrank the logs
/// that the old leader goes on committing to.
#[test]
fn a_promise_that_was_wiped_away_helps_no_candidate() {
    for seed in 0..8 {
        let shape = Shape {
            failure_timeout: 3 * SECOND,
            session_timeout: 60 * SECOND,
            ..Shape::plain(seed, 5, 0)
        };
        let (mut world, [leader, loyal, wiped, late, candidate]) = healthy(shape);
        let restart = |world: &mut World, server| {
            world.stop(server, Trip::Kill);
            world.start(server);
        };
        let split = |world: &mut World, side: &[usize]| {
            world.partition(|from, to| side.contains(&from) != side.contains(&to))
        };
        (0..2).for_each(|client| world.isolate_client(client, FOR_GOOD));
        world.run_for(100 * MILLISECOND);

        split(&mut world, &[leader, late]);
        for server in [loyal, wiped, candidate] {
            restart(&mut world, server);
            // Until all their links are up.
            world.pause(server, 600 * MILLISECOND);
        }
        world.run_until("it joins", |world| status(world, loyal).leader.is_some());
        world.run_for(2 * MILLISECOND);
        world.partition(|from, to| {
            [leader, late].contains(&from) != [leader, late].contains(&to)
                || (from, to) == (candidate, loyal)
        });
        world.run_for(30 * MILLISECOND);

        split(&mut world, &[candidate]);
        world.wipe(wiped, None);
        [loyal, wiped].into_iter().for_each(|server| restart(&mut world, server));
        world.run_until_next(Path::Repaired);

        split(&mut world, &[candidate, late]);
        restart(&mut world, late);
        world.run_for(SECOND);
        for client in 0..2 {
            world.isolate_client(client, 0);
            world.move_client(client);
        }
        world.run_until_next(Path::Written);
        world.stop(leader, Trip::Kill);
        world.heal();
        world.run_until("another server leads", |world| world.leader().is_some());
        world.run_for(SECOND / 2);
    }
}
