//! Runs real servers under network and process faults, and checks what their clients saw.

mod history;
mod lab;
mod nemesis;
mod workload;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use tokio::task::block_in_place;

use crate::lab::Lab;
use crate::nemesis::Fault;
use crate::workload::Workload;

/// How long the ensemble may take to serve again once the faults are lifted.
const RECOVERY_TIME: Duration = Duration::from_secs(60);

/// Runs real zabra servers under network and process faults, and checks what their clients saw
#[derive(clap::Parser)]
pub struct Plan {
    /// The `zabra` program
    #[arg(long, default_value = "target/debug/zabra")]
    binary: PathBuf,
    /// How many servers vote
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=7))]
    voters: u8,
    /// How many servers do not
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=4))]
    observers: u8,
    /// How often to go through every kind of fault
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How clients reach servers, and servers each other: quic, tcp or auto
    #[arg(long, default_value = "quic")]
    transport: zabra_quic::Route,
    /// Only these faults
    #[arg(long, value_delimiter = ',')]
    only: Vec<Fault>,
    /// Picks the order of the faults and their victims. Timing still differs between runs
    #[arg(long)]
    seed: Option<u64>,
}

/// Does one run, in a network namespace that the caller has made for it.
///
/// # Errors
/// A broken guarantee, or a machine that cannot host the run. The servers' files are then kept.
pub async fn run(plan: Plan) -> Result<()> {
    let mut directory = tempfile::tempdir()?;
    let result = async {
        let mut lab = Lab::new(&plan, directory.path())?;
        exercise(&plan, &mut lab).await
    };
    let result = result.await;
    directory.disable_cleanup(result.is_err());
    result.with_context(|| format!("the run failed; its files are in {:?}", directory.path()))
}

async fn exercise(plan: &Plan, lab: &mut Lab) -> Result<()> {
    let seed = plan.seed.unwrap_or_else(|| fastrand::u64(..));
    let mut random = fastrand::Rng::with_seed(seed);
    println!("seed {seed}: {} voters, {} observers", plan.voters, plan.observers);
    lab.restore()?;
    let first_epoch = converge(lab).await?.epoch;
    let workload = Workload::start(lab, &mut random).await?;
    let faults = if plan.only.is_empty() { Fault::value_variants() } else { &plan.only };
    for _ in 0..plan.rounds {
        nemesis::round(lab, &workload, faults, &mut random).await?;
    }
    let record = workload.finish().await?;
    let last = converge(lab).await?;
    lab.check_alive()?;
    let had_effect = last.epoch > first_epoch || !plan.only.is_empty();
    ensure!(had_effect, "no leader lost its role, so the faults did not take");
    ensure!(record.grants > 1, "the lock never changed hands");

    let picture = lab.directory().join("history.html");
    block_in_place(|| history::check(&record.history, &picture))?;
    let doubts = record.history.iter().filter(|call| call.op.answer.is_none()).count();
    println!(
        "linearizable: {} calls, {doubts} of them in doubt; {} grants of the lock; epoch {}",
        record.history.len(),
        record.grants,
        last.epoch
    );
    let falsified =
        history::with_a_stale_read(record.history).context("no read followed a write")?;
    let verdict = block_in_place(|| history::verdict(&falsified));
    ensure!(
        verdict == porcupine_rs::CheckResult::Illegal,
        "the checker missed a planted stale read"
    );
    println!("the same history with one stale read is rejected");
    Ok(())
}

/// Waits until every server serves the same zxid, and compares their trees there.
async fn converge(lab: &mut Lab) -> Result<zabra_core::Status> {
    let began = Instant::now();
    while began.elapsed() < RECOVERY_TIME {
        lab.check_alive()?;
        let mut statuses = lab.statuses().await;
        let is_level = statuses.iter().all(|one| one.is_serving && one.zxid == statuses[0].zxid);
        if is_level && statuses.len() == lab.servers().len() {
            let agree = statuses.iter().all(|one| one.digest == statuses[0].digest);
            ensure!(agree, "the servers' trees differ: {statuses:#?}");
            return Ok(statuses.swap_remove(0));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("the servers did not reach one zxid: {:#?}", lab.statuses().await)
}
