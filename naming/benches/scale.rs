//! What a change costs a watcher, and what a pick costs, in services of 50 and 5,000 instances.
//! It fails if traffic grows with size, or a pick takes ten times as long as a bare index.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use zabra_naming::{Balancer, Filter, Instance, Resolver, Result, Service, Strategy};
use zabra_testkit::Ensemble;

const CHANGES: u32 = 50;
const PICKS: usize = 1_000_000;
const RUNS: usize = 7;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let ensemble = Ensemble::start(1).await;
    let (mut traffic, mut worst_ratio) = (Vec::new(), 0.0f64);
    for size in [50, 5000] {
        let name = format!("size-{size:04}");
        let service = Service::new(&ensemble.client().await, &name);
        let instance = |index: u32| {
            Instance::new(format!("10.0.{}.{}:80", index / 250, index % 250))
                .with_weight(100 + index % 3 * 50)
        };
        let registering = (0..size).map(|index| service.register(instance(index)).into_future());
        let registrations = try_join_all(registering).await?;

        let (watcher, cable) = ensemble.severable_client(Duration::from_secs(30)).await;
        let resolver = Service::new(&watcher, &name).resolve(Filter::new()).await?;
        let mut bytes = Vec::new();
        for weight in 300..300 + CHANGES {
            let before = cable.traffic();
            registrations[0].update(instance(0).with_weight(weight)).await?;
            resolver.wait_for(|list| list.iter().any(|one| one.weight == weight)).await?;
            let after = cable.traffic();
            bytes.push(
                after.bytes_sent - before.bytes_sent + after.bytes_received - before.bytes_received,
            );
        }
        bytes.sort_unstable();
        traffic.push(bytes[bytes.len() / 2]);
        println!("{size} instances: a change costs a watcher {} bytes", bytes[bytes.len() / 2]);
        worst_ratio = worst_ratio.max(time_picks(&resolver));
    }
    // Only the widths of a few counters may differ.
    assert!(traffic[1] <= traffic[0] + 8, "traffic grows with the size of the service");
    assert!(worst_ratio < 10.0, "a pick took {worst_ratio:.1} times as long as a bare index");
    Ok(())
}

/// Prints the time of each kind of pick, and gives the highest ratio to a bare index.
fn time_picks(resolver: &Resolver) -> f64 {
    let listed: Vec<Instance> = resolver.instances().iter().cloned().collect();
    let turn = AtomicUsize::new(0);
    let bare = nanos_each(|_| listed[turn.fetch_add(1, Ordering::Relaxed) % listed.len()].weight);
    println!("  {:24} {bare:5.1} ns", "bare round-robin index");
    let mut worst = 0.0f64;
    let mut report = |name: &str, nanos: f64| {
        println!("  {name:24} {nanos:5.1} ns  {:.1}x", nanos / bare);
        worst = worst.max(nanos / bare);
    };
    for strategy in [Strategy::Random, Strategy::RoundRobin, Strategy::LeastActive] {
        let balancer = Balancer::new(resolver, strategy);
        // Calls in flight make least-active compare its two choices.
        let _in_flight: Vec<_> = (0..4 * listed.len()).map(|_| balancer.pick()).collect();
        report(&format!("{strategy:?}"), nanos_each(|_| balancer.pick().unwrap().weight));
    }
    let balancer = Balancer::new(resolver, Strategy::Random);
    let by_key = |key: usize| balancer.pick_by_key(key.to_le_bytes()).unwrap().weight;
    let start = Instant::now();
    black_box((0..1000).map(by_key).sum::<u32>());
    let first_use = start.elapsed() / 1000;
    report("by key", nanos_each(by_key));
    println!("  by key, a slot's first use {first_use:.1?}");
    worst
}

/// The best of several runs.
fn nanos_each(pick: impl Fn(usize) -> u32) -> f64 {
    let run = |_| {
        let start = Instant::now();
        for index in 0..PICKS {
            black_box(pick(black_box(index)));
        }
        start.elapsed().as_secs_f64() * 1e9 / PICKS as f64
    };
    (0..RUNS).map(run).fold(f64::INFINITY, f64::min)
}
