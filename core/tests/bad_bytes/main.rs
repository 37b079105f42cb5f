//! Seeded corruption of everything that a server reads: no input may panic it, or make it allocate
//! by a length that it has not checked. `testing/fuzz` runs the same targets under libFuzzer.

mod disk;
mod samples;
mod targets;

use std::panic::catch_unwind;

use fastrand::Rng;
use zabra_core::Version;
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::{Reply, Request};
use zabra_core::server::state::entry::{ClusterId, Txn};
use zabra_core::server::state::{Applied, State};

const SAMPLES: u64 = 40;
const CORRUPTIONS: usize = 50;

/// The heads of the longest CBOR array, text, byte string and integer, and of an endless array.
const EXTREMES: [&[u8]; 7] = [
    &[0x9b, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0x9a, 0x00, 0xff, 0xff, 0xff],
    &[0x7a, 0x7f, 0xff, 0xff, 0xff],
    &[0x5a, 0x7f, 0xff, 0xff, 0xff],
    &[0x1b, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0x7f, 0xff, 0xff, 0xf0],
    &[0x9f],
];

fn corrupt(random: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.usize(1..4) {
        let Some(at) = random.choice(0..bytes.len()) else { break };
        let extreme = EXTREMES[random.usize(..EXTREMES.len())];
        let replaced = at..bytes.len().min(at + if random.bool() { 1 } else { extreme.len() });
        match random.u8(..10) {
            0..4 => bytes[at] ^= 1 << random.u8(..8),
            4..6 => bytes[at] = random.u8(..),
            6..8 => drop(bytes.splice(replaced, extreme.iter().copied())),
            8 => drop(bytes.drain(replaced)),
            _ => bytes.truncate(at),
        }
    }
    bytes
}

/// `target` says whether it accepted its input. It must accept every sample, so that the
/// corruptions are known to start from inside the format.
fn withstands(sample: fn(&mut Rng) -> Vec<u8>, target: fn(&[u8]) -> bool) {
    let mut refusals = 0;
    for seed in 0..SAMPLES {
        let mut random = Rng::with_seed(seed);
        let good = sample(&mut random);
        assert!(target(&good), "seed {seed}: the sample is refused");
        for _ in 0..CORRUPTIONS {
            let bad = corrupt(&mut random, good.clone());
            let outcome = catch_unwind(|| targets::within_memory_bound(target, &bad));
            refusals += usize::from(!outcome.unwrap_or_else(|_| panic!("seed {seed}: {bad:02x?}")));
        }
    }
    assert!(refusals > 0);
}

#[test]
fn frames_withstand_corruption() {
    withstands(samples::frames, targets::frames);
}

#[test]
fn log_files_withstand_corruption() {
    withstands(samples::log_file, targets::log_file);
}

#[test]
fn log_records_with_good_checksums_withstand_corruption() {
    withstands(samples::entries, targets::log_records);
}

#[test]
fn snapshots_withstand_corruption() {
    withstands(samples::snapshot, targets::snapshot);
}

#[test]
fn applying_withstands_corruption() {
    withstands(samples::entries, targets::apply);
}

#[test]
fn any_history_keeps_the_tree_whole() {
    let (mut written, mut refused) = (0, 0);
    for seed in 0..100 {
        let history = samples::history(&mut Rng::with_seed(seed), 100);
        assert!(targets::apply(&history.iter().flat_map(Cbor::to_cbor).collect::<Vec<_>>()));
        let mut state = State::default();
        for entry in history {
            match state.apply(entry, &mut Vec::new()) {
                Applied::Written { reply: Reply::Written(_), .. } => written += 1,
                Applied::Written { .. } => refused += 1,
                _ => {}
            }
        }
    }
    assert!(written > 1000 && refused > 1000, "{written} written and {refused} refused");
}

#[test]
fn a_flipped_bit_in_a_synced_log_never_passes_for_a_torn_tail() {
    let good = samples::log_file(&mut Rng::with_seed(0));
    let whole = targets::recover(&good).unwrap().history.last();
    for at in 0..good.len() {
        let mut bad = good.clone();
        bad[at] ^= 1 << (at % 8);
        let last = targets::recover(&bad).map(|recovered| recovered.history.last());
        assert!(last.is_none_or(|last| last == whole), "entries were lost to byte {at}");
    }
}

#[test]
fn a_request_weighs_at_least_its_encoding() {
    let mut random = Rng::with_seed(0);
    for _ in 0..5000 {
        let request: Request = samples::request(&mut random);
        assert!(request.to_cbor().len() <= request.weight(), "{request:?}");
    }
}

#[test]
#[should_panic(expected = "allocated")]
fn the_memory_bound_catches_a_trusting_reader() {
    let trusting = |bytes: &[u8]| Vec::<u8>::with_capacity(usize::from(bytes[0]) << 20).is_empty();
    targets::within_memory_bound(trusting, &[16]);
}

#[test]
fn a_history_of_a_newer_version_is_refused() {
    let mut begin = samples::history(&mut Rng::with_seed(0), 1).remove(0);
    begin.txn = Txn::Begin { cluster: ClusterId(1), version: Version(17) };
    assert!(!targets::apply(&begin.to_cbor()));
}
