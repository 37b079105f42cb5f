//! Runs the simulator: many seeds, one seed step by step, or each planted bug in turn.

mod plant;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use zabra_simulator::Reach;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Batches of at least this many seeds must take every path.
const FULL_BATCH: u64 = 200;

/// Deterministic simulation of a zabra ensemble.
#[derive(Parser)]
enum Command {
    /// Run COUNT seeds, and stop at the first that breaks a guarantee.
    Seeds {
        count: u64,
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Run one seed, and print every step.
    Replay { seed: u64 },
    /// Plant each known bug in a copy of the source, and require that a seed finds it.
    Plants {
        /// Only these, by file name without `.plant`.
        names: Vec<String>,
        /// How many seeds a bug may survive.
        #[arg(long, default_value_t = 20_000)]
        seeds: u64,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Seeds { count, from } => run_seeds(from, count),
        Command::Replay { seed } => {
            print!("{}", zabra_simulator::run(seed, true).reach);
            Ok(())
        }
        Command::Plants { names, seeds } => plant::try_all(&names, seeds),
    }
}

fn run_seeds(first: u64, count: u64) -> Result<()> {
    let (start, mut reach, mut events) = (Instant::now(), Reach::default(), 0);
    for done in 1..=count {
        let report = zabra_simulator::run(first.wrapping_add(done - 1), false);
        reach.merge(&report.reach);
        events += report.events;
        if done % 10_000 == 0 {
            eprintln!("{done} seeds passed");
        }
    }
    println!("{reach}{count} seeds and {events} events passed in {:.1?}", start.elapsed());
    let missed = reach.missed();
    ensure!(count < FULL_BATCH || missed.is_empty(), "no seed took these paths: {missed:?}");
    Ok(())
}
