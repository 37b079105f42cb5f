//! The workloads of plain reads and writes: each session keeps `--depth` requests in flight.

use std::collections::VecDeque;
use std::fmt::Write;
use std::io::Result;
use std::time::Instant;

use tokio::task::JoinSet;

use super::Shared;
use crate::cli::{Args, Workload};
use crate::report::Report;
use crate::session::Session;
use crate::setup;
use crate::wire::{Mode, Reader, Request};

const LEAVES_PER_PARENT: usize = 1000;

#[derive(Clone, Copy)]
enum Op {
    Get,
    Set,
    Create,
}

struct Driver {
    args: Args,
    session: Session,
    index: usize,
    root: String,
    /// The node the next request names.
    path: String,
    data: Vec<u8>,
    issued: usize,
    /// The version this session's node must have, as it is the only writer. Unknown in a wide
    /// workload, whose sessions share their nodes.
    version: Option<i32>,
}

pub async fn run(args: &Args) -> Result<Report> {
    let (root, mut sessions) = setup::open(args, args.sessions).await?;
    let data = vec![b'x'; args.size];
    let filling = args.workload == Workload::Fill;
    let parents = if filling { args.count.div_ceil(LEAVES_PER_PARENT) } else { args.sessions };
    for parent in 0..parents {
        sessions[0].queue(Request::Create(&format!("{root}/p{parent}"), &data, Mode::Persistent));
    }
    for _ in 0..parents {
        sessions[0].reply().await?.ok()?;
    }
    setup::call_all(&mut sessions, Request::Sync(&root)).await?;
    measure(args, root, sessions).await
}

pub async fn run_wide(args: &Args) -> Result<Report> {
    let tree = match &args.tree {
        Some(tree) => tree.clone(),
        None => {
            let filled = run(&Args { workload: Workload::Fill, ..args.clone() }).await?;
            if filled.failed() {
                return Ok(filled);
            }
            filled.tree.expect("a fill reports its tree")
        }
    };
    // Opening syncs each session, so all of them see the whole tree.
    let (_, sessions) = setup::open(args, args.sessions).await?;
    measure(args, tree, sessions).await
}

async fn measure(args: &Args, root: String, sessions: Vec<Session>) -> Result<Report> {
    let (filling, wide) = (args.workload == Workload::Fill, args.workload.is_wide());
    let now = Instant::now();
    let report =
        if filling { Report::new(now..now + args.time_limit) } else { Report::timed(args) };
    let report = Shared::new(report);
    let mut tasks = JoinSet::new();
    for (index, session) in sessions.into_iter().enumerate() {
        let driver = Driver {
            args: args.clone(),
            session,
            index,
            root: root.clone(),
            path: format!("{root}/p{index}"),
            data: vec![b'x'; args.size],
            issued: 0,
            version: (!wide).then_some(0),
        };
        tasks.spawn(driver.drive(report.share()));
    }
    let sessions = setup::join(tasks).await?;
    let mut report = report.into_inner();
    report.window.end = report.window.end.min(Instant::now());
    report.tree = (filling || wide).then_some(root);
    setup::close(sessions).await?;
    Ok(report)
}

impl Driver {
    async fn drive(mut self, report: Shared<Report>) -> Result<Session> {
        let end = report.get().window.end;
        let mut in_flight = VecDeque::with_capacity(self.args.depth);
        let mut now = Instant::now();
        loop {
            while in_flight.len() < self.args.depth && now < end {
                let Some(op) = self.issue() else { break };
                in_flight.push_back((op, now));
            }
            let Some((op, began)) = in_flight.pop_front() else {
                return Ok(self.session);
            };
            let reply = self.session.reply().await?;
            now = Instant::now();
            if reply.code != 0 {
                report.get().error(reply.code);
            } else if is_right(op, reply.body, &self.data, &mut self.version)? {
                report.get().record(began, now);
            } else {
                report.get().error("wrong_reply");
            }
        }
    }

    /// Queues the next request, unless this session's share is done.
    fn issue(&mut self) -> Option<Op> {
        let op = match self.args.workload {
            Workload::Set => Op::Set,
            Workload::Mixed if (self.issued + self.index).is_multiple_of(10) => Op::Set,
            Workload::Create => {
                self.name_leaf(self.index, self.issued);
                Op::Create
            }
            Workload::Fill => {
                let leaf = self.issued * self.args.sessions + self.index;
                if leaf >= self.args.count {
                    return None;
                }
                self.name_leaf(leaf / LEAVES_PER_PARENT, leaf);
                Op::Create
            }
            Workload::GetWide | Workload::SetWide => {
                let leaf = fastrand::usize(..self.args.count);
                self.name_leaf(leaf / LEAVES_PER_PARENT, leaf);
                if self.args.workload == Workload::GetWide { Op::Get } else { Op::Set }
            }
            _ => Op::Get,
        };
        self.issued += 1;
        self.session.queue(match op {
            Op::Get => Request::Get(&self.path),
            Op::Set => Request::Set(&self.path, &self.data),
            Op::Create => Request::Create(&self.path, &self.data, Mode::Persistent),
        });
        Some(op)
    }

    fn name_leaf(&mut self, parent: usize, leaf: usize) {
        self.path.clear();
        write!(self.path, "{}/p{parent}/n{leaf}", self.root).expect("a String accepts writes");
    }
}

/// Checks a successful reply's body, including that the session reads its own writes.
fn is_right(op: Op, mut body: Reader, data: &[u8], version: &mut Option<i32>) -> Result<bool> {
    Ok(match (op, version) {
        (Op::Get, Some(version)) => body.bytes()? == data && body.stat_version()? == *version,
        (Op::Get, None) => body.bytes()? == data,
        (Op::Set, Some(version)) => {
            *version += 1;
            body.stat_version()? == *version
        }
        (Op::Set, None) => body.stat_version()? > 0,
        (Op::Create, _) => !body.bytes()?.is_empty(),
    })
}
