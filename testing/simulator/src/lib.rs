//! Runs zabra's production replica, storage and client session code on a simulated clock,
//! network and disk, injects faults, and checks the guarantees after every step.
//!
//! A seed fixes a run exactly. A broken guarantee is a panic, as is any panic of the code under
//! test, and either prints the command that replays it.

mod check;
mod disk;
pub mod plants;
mod reach;
mod shape;
mod time;
mod world;

use std::cell::Cell;
use std::sync::Once;

pub use disk::{Folder, Trip};
pub use reach::{Path, Reach};
pub use shape::{Shape, peer_address};
pub use time::{MILLISECOND, Micros, SECOND};
pub use world::{Fault, World};

thread_local! {
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// What a run that broke no guarantee did.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// How often it took each path.
    pub reach: Reach,
    /// How many events it handled.
    pub events: u64,
    /// The digest of the tree at its end.
    pub digest: u64,
}

/// Runs one seed: a spell of random faults, then a calm in which progress must resume.
/// With `is_traced`, every step is printed.
///
/// # Panics
/// A guarantee was broken.
pub fn run(seed: u64, is_traced: bool) -> Report {
    explain_panics();
    RUNNING.set(Some(seed));
    let mut world = World::new(Shape::random(seed), is_traced);
    world.storm();
    world.settle();
    RUNNING.set(None);
    world.report()
}

/// A hook, because release builds abort without unwinding.
fn explain_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            if let Some(seed) = RUNNING.take() {
                eprintln!(
                    "seed {seed} failed; replay it with:\n  \
                     cargo run --profile simulation -p zabra-simulator --example simulate -- replay {seed}"
                );
            }
        }));
    });
}
