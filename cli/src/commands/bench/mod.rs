//! `zabra bench`: closed-loop load on the native protocol, with a table of rates and latencies.

mod recipes;
mod report;
mod requests;
mod setting;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::builder::RangedU64ValueParser;
use report::Row;
use serde::Serialize;
use setting::Setting;

use crate::connection::ClientArgs;
use crate::output;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Workload {
    /// Each session reads a node of its own
    Get,
    /// Nine reads to one write
    Mixed,
    /// Each session writes a node of its own
    Set,
    /// Each session creates nodes under a parent of its own
    Create,
    /// Create --count nodes, a thousand to a parent, and keep them
    Fill,
    /// Read random nodes of a tree of --count nodes, which is filled first unless --tree names it
    GetWide,
    /// Write random nodes of such a tree
    SetWide,
    /// All sessions contend for one lock; times release to grant
    Lock,
    /// All sessions watch one node; times a write to its last event
    Fanout,
    /// One writer; the longest time between its replies is the outage of a failover
    Gap,
    /// Hold the sessions open, and fail if any expires; times a round of one read on each
    Hold,
}

impl Workload {
    fn is_wide(self) -> bool {
        matches!(self, Self::GetWide | Self::SetWide)
    }
}

#[derive(Clone, Copy, Serialize)]
struct Case {
    workload: Workload,
    sessions: usize,
    depth: usize,
}

const SUITE: [(Workload, usize, usize); 10] = [
    (Workload::Get, 30, 32),
    (Workload::Mixed, 30, 32),
    (Workload::Set, 30, 32),
    (Workload::Get, 60, 1),
    (Workload::Set, 60, 1),
    (Workload::Get, 1, 1),
    (Workload::Set, 1, 1),
    (Workload::Lock, 12, 1),
    (Workload::Fanout, 1000, 1),
    (Workload::Create, 30, 32),
];

/// Measure an ensemble's throughput and latency. It saturates the servers, and works under /zabra/bench
#[derive(Clone, clap::Args)]
pub struct Bench {
    /// One workload, in place of the standard suite
    workload: Option<Workload>,
    /// Sessions, spread over the servers in the order given
    #[arg(long, default_value_t = 1, value_parser = from_one_to(100_000), requires = "workload")]
    sessions: usize,
    /// Requests that each session keeps in flight
    #[arg(long, default_value_t = 1, value_parser = from_one_to(1024), requires = "workload")]
    depth: usize,
    /// Bytes in each value
    #[arg(long, default_value_t = 100, value_parser = from_one_to(1 << 20))]
    size: usize,
    /// Seconds to measure for
    #[arg(long, default_value = "3", value_parser = some_seconds)]
    seconds: Duration,
    /// Seconds of load before measuring
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    warmup: Duration,
    /// Nodes in the tree of `fill`, `get-wide` and `set-wide`
    #[arg(long, default_value_t = 1_000_000, value_parser = from_one_to(u32::MAX.into()))]
    count: usize,
    /// For `get-wide` and `set-wide`: the tree that a `fill` with the same --count and --size
    /// reported. It is left in place
    #[arg(long, value_name = "PATH", requires = "workload")]
    tree: Option<String>,
    /// Leave the nodes in place afterwards
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    client: ClientArgs,
}

impl Bench {
    /// The load runs on one thread, which is cheapest and leaves the other cores to the servers.
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.tree.is_none() || self.workload.is_some_and(Workload::is_wide),
            "--tree is only for `get-wide` and `set-wide`"
        );
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(self.run_cases())
        };
        tokio::task::spawn_blocking(run).await?
    }

    async fn run_cases(&self) -> Result<()> {
        let chosen = self.workload.map(|workload| vec![(workload, self.sessions, self.depth)]);
        for (index, (workload, sessions, depth)) in
            chosen.unwrap_or(SUITE.into()).into_iter().enumerate()
        {
            let row = self.run_case(Case { workload, sessions, depth }).await?;
            if index == 0 && !self.client.output.json {
                output::line(Row::HEADING)?;
            }
            self.client.output.print(&row, &row)?;
        }
        Ok(())
    }

    async fn run_case(&self, case: Case) -> Result<Row> {
        let setting = Setting::open(self, case).await?;
        let measured = match case.workload {
            Workload::Lock => recipes::lock(&setting).await,
            Workload::Fanout => recipes::fanout(&setting).await,
            Workload::Gap => requests::gap(&setting).await,
            Workload::Hold => requests::hold(&setting).await,
            Workload::GetWide | Workload::SetWide => {
                requests::wide(&setting, self.tree.is_some()).await
            }
            _ => requests::pipeline(&setting, case.workload).await,
        };
        let is_fill = case.workload == Workload::Fill;
        let keeps_nodes = self.keep || is_fill || self.tree.is_some();
        let leaves_tree = keeps_nodes && (is_fill || case.workload.is_wide());
        let tree = leaves_tree.then(|| setting.root.clone());
        let closed = setting.close(keeps_nodes).await;
        let row = measured?.into_row(case, tree)?;
        closed.map(|()| row)
    }
}

fn from_one_to(limit: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=limit)
}

fn some_seconds(text: &str) -> Result<Duration> {
    let time = seconds(text).ok().filter(|time| !time.is_zero());
    time.ok_or_else(|| anyhow!("give more than 0 and at most 86400 seconds, as in 2.5"))
}

fn seconds(text: &str) -> Result<Duration> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f32(seconds).ok());
    time.filter(|time| time.as_secs() <= 86_400)
        .ok_or_else(|| anyhow!("give 0 to 86400 seconds, as in 2.5"))
}
