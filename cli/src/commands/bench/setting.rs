//! The sessions and the subtree that one case works with.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use zabra_core::{Client, Session};

use super::report::Recorder;
use super::{Bench, Case, Workload};

const CONNECTS_AT_ONCE: usize = 64;

pub struct Setting {
    pub case: Case,
    /// Each is rooted at the case's own node. A session that expires fails the run.
    pub sessions: Vec<Session>,
    pub value: Vec<u8>,
    pub count: usize,
    pub root: String,
    pub progress: ProgressBar,
    warmup: Duration,
    seconds: Duration,
    owner: Client,
}

impl Setting {
    pub async fn open(bench: &Bench, case: Case) -> Result<Self> {
        let progress = ProgressBar::new_spinner()
            .with_style(ProgressStyle::with_template("{spinner} {prefix}: {msg} {elapsed}")?);
        progress.set_prefix(format!("{} {}×{}", case.workload, case.sessions, case.depth));
        progress.set_message("connecting");
        progress.enable_steady_tick(Duration::from_millis(200));

        let owner = bench.client.connect().await?;
        let root = match &bench.tree {
            Some(tree) => tree.clone(),
            None => {
                owner.create("/zabra/bench/r", "").sequential().with_container_parents().await?.path
            }
        };
        let servers: Vec<&str> =
            bench.client.server.split(',').filter(|server| !server.trim().is_empty()).collect();
        let transport = bench.client.transport()?;
        let connect = async |server: &&str| {
            // The cases about failover need every server; the others must stay where they are put.
            let roams = matches!(case.workload, Workload::Gap | Workload::Hold);
            let builder = transport.client(if roams { &bench.client.server } else { server });
            anyhow::Ok(
                bench.client.configure(builder)?.connect().await?.chroot(&root)?.session().await?,
            )
        };
        let connects = stream::iter(servers.iter().cycle().take(case.sessions)).map(&connect);
        let sessions: Vec<Session> = connects.buffered(CONNECTS_AT_ONCE).try_collect().await?;
        ensure!(!sessions.is_empty(), "give at least one server");

        progress.set_message("measuring");
        let Bench { size, count, warmup, seconds, .. } = *bench;
        Ok(Self {
            case,
            sessions,
            value: vec![b'x'; size],
            count,
            progress,
            warmup,
            seconds,
            owner,
            root,
        })
    }

    /// Makes every session see what the first has written.
    pub async fn sync(&self) -> Result<()> {
        try_join_all(self.sessions.iter().map(|session| session.sync())).await?;
        Ok(())
    }

    /// Measures what ends between the warm-up and the end of the run.
    pub fn timed_recorder(&self) -> RefCell<Recorder> {
        let start = Instant::now() + self.warmup;
        RefCell::new(Recorder::new(start, Some(start + self.seconds)))
    }

    pub fn run_ends(&self) -> Instant {
        Instant::now() + self.seconds
    }

    pub async fn close(self, keeps_nodes: bool) -> Result<()> {
        self.progress.set_message("cleaning up");
        join_all(self.sessions.iter().map(|session| session.close())).await;
        let removed = if keeps_nodes { Ok(()) } else { self.owner.delete_all(&self.root).await };
        self.owner.close().await;
        self.progress.finish_and_clear();
        Ok(removed?)
    }
}
