//! Each way of picking, against the distribution that it should give.

use super::*;

const PICKS: usize = 40_000;

fn instances(weights: &[u32]) -> Vec<Arc<Instance>> {
    let instance = |(index, weight): (usize, &u32)| {
        Arc::new(Instance::new(format!("host:{}", 1000 + index)).with_weight(*weight))
    };
    weights.iter().enumerate().map(instance).collect()
}

fn index_of(target: &Target) -> usize {
    target.instance.address["host:".len()..].parse::<usize>().unwrap() - 1000
}

fn at(now: Instant) -> Moment {
    Moment { stamp: 0, now, unix_millis: 1_000_000 }
}

fn table(instances: &[Arc<Instance>], policy: &Policy) -> Table {
    fastrand::seed(7);
    Table::default().successor(instances, policy, at(Instant::now()))
}

fn picks(table: &Table, count: usize) -> Vec<usize> {
    (0..count).map(|turn| index_of(table.choose(|| turn))).collect()
}

fn owners(table: &Table) -> Vec<usize> {
    (0..PICKS).map(|key| index_of(table.owner_of(format!("user-{key}").as_bytes()))).collect()
}

#[track_caller]
fn assert_shares(picks: &[usize], weights: &[u32]) {
    let total: u32 = weights.iter().sum();
    for (index, weight) in weights.iter().enumerate() {
        let share = picks.iter().filter(|pick| **pick == index).count() as f64 / picks.len() as f64;
        let expected = f64::from(*weight) / f64::from(total);
        let tolerance = 6.0 * (expected * (1.0 - expected) / picks.len() as f64).sqrt();
        assert!((share - expected).abs() <= tolerance, "{index} got {share}, not {expected}");
    }
}

#[test]
fn every_way_of_picking_follows_the_weights() {
    for weights in [&[100][..], &[100, 100, 100], &[1, 2, 3, 4], &[10_000, 30, 700, 9_999, 1]] {
        for strategy in [Strategy::Random, Strategy::RoundRobin, Strategy::LeastActive] {
            let table = table(&instances(weights), &Policy::new(strategy));
            assert_shares(&picks(&table, PICKS), weights);
        }
        assert_shares(
            &owners(&table(&instances(weights), &Policy::new(Strategy::Random))),
            weights,
        );
    }
}

#[test]
fn round_robin_is_exact_and_spreads_each_instances_turns() {
    let round_robin = Policy::new(Strategy::RoundRobin);
    let small = table(&instances(&[500, 100, 100]), &round_robin);
    assert_eq!(picks(&small, 14), [0, 1, 0, 0, 0, 2, 0].repeat(2));

    let weights = [13, 7, 7, 2, 1, 20];
    let round = picks(&table(&instances(&weights), &round_robin), 50);
    for length in 1..=50 {
        for (index, weight) in weights.iter().enumerate() {
            let turns = round[..length].iter().filter(|pick| **pick == index).count() as f64;
            let slack = if length == 50 { 0.0 } else { 1.5 };
            assert!((turns - f64::from(weight * length as u32) / 50.0).abs() <= slack);
        }
    }
}

#[test]
fn a_round_is_bounded_and_leaves_nobody_out() {
    let weights: Vec<u32> = (0..100).map(|index| 9_900 + index).chain([1]).collect();
    let round = schedule::schedule(&weights);
    assert!(round.len() < 66_000);
    assert!((0..=100).all(|index| round.contains(&index)));
}

#[test]
fn least_active_avoids_a_slow_instance_and_loads_by_weight() {
    let policy = Policy::new(Strategy::LeastActive);
    let even = table(&instances(&[100, 100, 100]), &policy);
    let stuck = Pick::new(even.choose(|| 0), true);
    let slow = index_of(&stuck.target);
    assert!(!picks(&even, 1000).contains(&slow));
    drop(stuck);
    assert_shares(&picks(&even, PICKS), &[1, 1, 1]);

    let uneven = table(&instances(&[100, 300]), &policy);
    let held: Vec<_> = (0..400).map(|_| Pick::new(uneven.choose(|| 0), true)).collect();
    let light = held.iter().filter(|pick| index_of(&pick.target) == 0).count();
    assert!(light.abs_diff(100) <= 1, "{light}");
}

#[test]
fn removing_one_of_n_moves_only_its_keys_which_are_about_one_nth() {
    let policy = Policy::new(Strategy::Random);
    let mut listed = instances(&[100; 10]);
    let ten = table(&listed, &policy);
    let before = owners(&ten);
    listed.remove(3);
    let after = owners(&ten.successor(&listed, &policy, at(Instant::now())));
    let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
    assert!(moved.iter().all(|(old, _)| **old == 3));
    assert!((0.09..0.11).contains(&(moved.len() as f64 / PICKS as f64)), "{}", moved.len());
}

#[test]
fn a_keys_owner_does_not_depend_on_what_a_consumer_saw_before() {
    let policy = Policy::new(Strategy::Random);
    let mut veteran = table(&instances(&[100; 4]), &policy);
    for weights in [&[100; 4][..], &[100; 6], &[100, 5, 900], &[100; 24]] {
        veteran = veteran.successor(&instances(weights), &policy, at(Instant::now()));
        assert_eq!(owners(&veteran), owners(&table(&instances(weights), &policy)));
    }
}

#[test]
fn keys_keep_their_owners_across_releases() {
    let table = table(&instances(&[100; 5]), &Policy::new(Strategy::Random));
    assert_eq!(owners(&table)[..12], [3, 4, 2, 0, 3, 0, 2, 1, 4, 3, 1, 3]);
}

#[test]
fn a_new_instance_gains_its_share_over_the_warm_up() {
    let policy = Policy { warm_up: Duration::from_secs(100), ..Policy::new(Strategy::RoundRobin) };
    let mut listed = instances(&[100, 100]);
    for (age_secs, share) in [(-5, 1), (0, 1), (25, 5), (99, 19), (100, 20)] {
        Arc::make_mut(&mut listed[1]).up_since = (1_000_000 - age_secs * 1000) as u64;
        let table = table(&listed, &policy);
        assert_shares(&picks(&table, PICKS), &[20, share]);
        assert_eq!(table.outdated_at.is_some(), share < 20);
    }
}

#[test]
fn ejection_is_temporary_and_falls_back_from_the_zone_to_everyone() {
    let policy = Policy { zone: Some("east".into()), ..Policy::new(Strategy::RoundRobin) };
    let mut listed = instances(&[100, 100]);
    Arc::make_mut(&mut listed[1]).zone = Some("east".into());
    let now = Instant::now();
    let fail = |table: &Table, times| (0..times).for_each(|_| table.choose(|| 0).health.fail(now));
    let next = |table: Table, expected, later_secs| {
        let next = table.successor(&listed, &policy, at(now + Duration::from_secs(later_secs)));
        assert_eq!(picks(&next, 4), [expected; 4]);
        next
    };

    let table = next(Table::default(), 1, 0);
    fail(&table, 2);
    table.choose(|| 0).health.succeed();
    fail(&table, 2);
    let table = next(table, 1, 0);
    fail(&table, 1);
    let table = next(table, 0, 9);
    assert_eq!(table.outdated_at, Some(now + Duration::from_secs(10)));
    let table = next(next(table, 1, 10), 0, 9);
    fail(&table, 3);
    next(table, 1, 9);
}
