//! Changing the members, and the version.

use zabra_core::protocol::{MemberEdit, MemberFields, Order};
use zabra_core::{ServerId, Version};
use zabra_simulator::{MILLISECOND, Path, SECOND, Shape, Trip, World, peer_address};

use crate::{healthy, isolate, recover, status};

fn id(server: usize) -> ServerId {
    ServerId(server as u64)
}

/// An ensemble that has taken its members into its state.
fn founded<const N: usize>(seed: u64, spares: usize) -> (World, [usize; N]) {
    let (mut world, servers) = healthy(Shape { spares, ..Shape::plain(seed, N, 0) });
    world.run_until("the members are stored", |world| world.members().is_stored());
    (world, servers)
}

fn add(server: usize) -> Vec<MemberEdit> {
    let (id, is_voter) = (id(server), Some(true));
    let peer_address = Some(peer_address(id));
    vec![MemberEdit::Add(MemberFields { id, peer_address, is_voter, ..MemberFields::default() })]
}

fn grow(world: &mut World, server: usize) {
    world.edit_members(add(server));
    world.run_until("it is recorded", |world| world.members().get(id(server)).is_some());
    world.provide(server);
    world.run_until("it votes", |world| world.members().voter_ids().contains(&id(server)));
}

fn remove(world: &mut World, server: usize) {
    world.edit_members(vec![MemberEdit::Remove(id(server))]);
    world.run_until("it is gone", |world| world.members().get(id(server)).is_none());
}

#[test]
fn an_ensemble_grows_from_one_voter_to_five_and_shrinks_to_another() {
    let (mut world, _) = founded::<1>(0, 4);
    (1..5).for_each(|server| grow(&mut world, server));
    (0..4).for_each(|server| remove(&mut world, server));
    world.await_health();
    assert_eq!((world.leader(), world.count(Path::Expired)), (Some(4), 0));
}

#[test]
fn a_voter_that_slept_through_the_replacement_of_all_others_follows_their_leader() {
    let (mut world, [a, b, sleeper]) = founded(0, 3);
    world.stop(sleeper, Trip::Kill);
    (3..6).for_each(|server| grow(&mut world, server));
    [a, b].into_iter().for_each(|server| remove(&mut world, server));
    recover(&mut world);
    assert!(status(&world, sleeper).leader >= Some(id(3)));
}

#[test]
fn a_member_that_never_starts_holds_up_no_write_and_no_other_change_begins() {
    let (mut world, _) = founded::<1>(0, 2);
    world.edit_members(add(1));
    world.run_until_next(Path::MemberAdded);
    world.stop(1, Trip::Kill);
    world.edit_members(add(2));
    world.run_until_next(Path::Declined);
    world.await_writes();
    assert_eq!((world.members().list.len(), world.members().voter_ids()), (2, vec![id(0)]));
    remove(&mut world, 1);
}

#[test]
fn whichever_voter_is_chosen_takes_the_lead() {
    let (mut world, [first, ..]) = founded::<5>(0, 0);
    for server in (0..5).chain((0..4).rev()) {
        let epoch = status(&world, world.leader().unwrap_or(first)).epoch;
        world.order(Order::Lead { id: id(server), epoch });
        world.run_until_next(Path::HandedOver);
        assert_eq!(world.leader(), Some(server));
        world.await_health();
    }
}

#[test]
fn a_voter_that_has_just_frozen_is_not_counted_on() {
    let (mut world, [_, frozen, other]) = founded(0, 0);
    world.pause(frozen, 10 * SECOND);
    world.edit_members(vec![MemberEdit::Remove(id(other))]);
    world.run_until_next(Path::Declined);
    assert_eq!(world.members().voters().count(), 3);
}

#[test]
fn a_server_removed_while_cut_off_disturbs_nobody_and_stops() {
    let (mut world, [_, _, removed]) = founded(0, 0);
    isolate(&mut world, removed);
    remove(&mut world, removed);
    let elections = world.count(Path::Established);
    world.heal();
    world.run_until_next(Path::Dismissed);
    world.await_writes();
    assert_eq!(world.count(Path::Established), elections);
}

#[test]
fn a_change_that_is_cut_short_at_any_moment_is_finished_or_undone() {
    for delay in 0..16 {
        let (mut world, [leader, victim, _]) = founded(delay, 0);
        world.edit_members(vec![MemberEdit::Remove(id(victim))]);
        world.run_until_next(Path::MembersProposed);
        world.run_for(delay * MILLISECOND);
        isolate(&mut world, leader);
        world.run_for(2 * SECOND);
        (0..3).for_each(|server| world.stop(server, Trip::PowerCut));
        recover(&mut world);
    }
}

#[test]
fn the_version_rises_only_when_asked_and_every_member_is_there() {
    let (mut world, [.., observer]) =
        healthy::<4>(Shape { old_servers: 4, ..Shape::plain(0, 3, 1) });
    for version in [Version::NEWEST, Version::FIRST, Version::NEWEST] {
        for server in 0..4 {
            world.swap(server, version);
            world.run_until("it has stopped", |world| !world.is_up(server));
            world.await_health();
        }
    }
    world.stop(observer, Trip::Kill);
    world.order(Order::FinishUpgrade);
    world.run_until_next(Path::Declined);
    recover(&mut world);
    assert_eq!(status(&world, observer).version, Version::FIRST);

    world.order(Order::FinishUpgrade);
    world.run_until("it is raised", |world| status(world, observer).version == Version::NEWEST);
    world.run_for(SECOND);
    world.swap(observer, Version::FIRST);
    world.run_until_next(Path::TooOld);
    recover(&mut world);
    assert_eq!(world.count(Path::Expired), 0);
}
