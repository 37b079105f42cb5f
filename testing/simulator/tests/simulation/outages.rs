//! What ZooKeeper's clients see of a change of leader, and how soon a leader is given up.

use zabra_core::ServerId;
use zabra_core::protocol::Order;
use zabra_simulator::{MILLISECOND, Path, SECOND, Shape, Trip, World};

use crate::{FOR_GOOD, healthy, status};

const ZOOKEEPER_CLIENT: usize = 1;

/// A busy ZooKeeper client, its server, and the leader, which is another.
fn client_on_a_follower(seed: u64) -> (World, usize, usize) {
    let shape = Shape { zookeeper_clients: 1, rest: 5 * MILLISECOND, ..Shape::plain(seed, 3, 0) };
    let (mut world, [leader, ..]) = healthy::<3>(shape);
    while world.server_of(ZOOKEEPER_CLIENT) == Some(leader) {
        world.move_client(ZOOKEEPER_CLIENT);
        world.await_writes();
    }
    let server = world.server_of(ZOOKEEPER_CLIENT).unwrap();
    (world, server, leader)
}

#[test]
fn a_zookeeper_client_sees_nothing_of_a_leaders_death_or_of_a_broken_link() {
    for seed in 0..12 {
        let (mut world, server, leader) = client_on_a_follower(seed);
        let disconnects = world.count(Path::Disconnected);
        world.break_link(server, leader);
        world.await_health();
        world.stop(leader, if seed % 2 == 0 { Trip::Kill } else { Trip::PowerCut });
        world.run_until_next(Path::RodeThrough);
        world.await_writes();
        assert_eq!(world.count(Path::Disconnected), disconnects, "seed {seed}");
    }
}

#[test]
fn a_zookeeper_client_sees_nothing_of_a_handover_to_or_from_its_server() {
    let (mut world, server, leader) = client_on_a_follower(0);
    let disconnects = world.count(Path::Disconnected);
    for successor in [server, leader, 3 - server - leader, server] {
        let epoch = status(&world, server).epoch;
        world.order(Order::Lead { id: ServerId(successor as u64), epoch });
        world.run_until_next(Path::HandedOver);
        world.await_health();
    }
    assert_eq!(world.count(Path::Disconnected), disconnects);
}

#[test]
fn a_zookeeper_client_whose_server_is_cut_off_hears_so_within_half_its_timeout() {
    for seed in 0..9 {
        let (mut world, server, _) = client_on_a_follower(seed);
        // Idle, it has only its pings to go by.
        world.rest_clients();
        world.run_for(SECOND);
        let (is_deaf, is_mute) = (seed % 3 != 0, seed % 3 != 1);
        world.partition(|from, to| is_mute && from == server || is_deaf && to == server);
        let disconnects = world.count(Path::Disconnected);
        world.run_for(Shape::plain(seed, 3, 0).session_timeout / 2);
        assert!(world.count(Path::Disconnected) > disconnects, "seed {seed}");
    }
}

#[test]
fn a_second_of_silence_deposes_a_near_leader_and_not_a_distant_one() {
    let pause_leader = |latency, pause| {
        let shape = Shape { latency, session_timeout: 10 * SECOND, ..Shape::plain(0, 3, 0) };
        let (mut world, [leader, ..]) = healthy::<3>(shape);
        world.run_for(2 * SECOND);
        let before = world.count(Path::Established);
        world.pause(leader, pause);
        (world, before)
    };
    let (mut near, before) = pause_leader(MILLISECOND, SECOND);
    near.run_for(600 * MILLISECOND);
    assert_eq!(near.count(Path::Established), before + 1);

    let (mut distant, before) = pause_leader(130 * MILLISECOND, SECOND);
    distant.run_for(5 * SECOND);
    assert_eq!(distant.count(Path::Established), before);

    let (mut distant, _) = pause_leader(130 * MILLISECOND, FOR_GOOD);
    distant.run_until_next(Path::Established);
}
