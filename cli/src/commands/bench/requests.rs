//! The workloads of plain reads and writes. Each checks its replies.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::unconstrained;
use zabra_core::client::Pending;
use zabra_core::{Client, Created, Node, Stat};

use super::Workload;
use super::report::Recorder;
use super::setting::Setting;

const NODES_PER_PARENT: usize = 1000;
const HOLD_PAUSE: Duration = Duration::from_secs(5);

enum InFlight {
    Get(Pending<Node>),
    Set(Pending<Stat>),
    Create(Pending<Created>),
}

/// Each session keeps `depth` requests in flight.
pub async fn pipeline(setting: &Setting, workload: Workload) -> Result<Recorder> {
    let is_filling = workload == Workload::Fill;
    let parents =
        if is_filling { setting.count.div_ceil(NODES_PER_PARENT) } else { setting.sessions.len() };
    let parents: Vec<usize> = (0..parents).collect();
    for batch in parents.chunks(NODES_PER_PARENT) {
        let create =
            |parent| setting.sessions[0].create(format!("/p{parent}"), &setting.value).send();
        batch.iter().map(create).collect::<FuturesUnordered<_>>().try_collect::<Vec<_>>().await?;
    }
    setting.sync().await?;
    let recorder = if is_filling {
        RefCell::new(Recorder::new(Instant::now(), None))
    } else {
        setting.timed_recorder()
    };
    drive_all(setting, workload, recorder).await
}

/// The same, on uniformly random nodes of a filled tree.
pub async fn wide(setting: &Setting, is_filled: bool) -> Result<Recorder> {
    if !is_filled {
        setting.progress.set_message("filling");
        pipeline(setting, Workload::Fill).await?;
        setting.progress.set_message("measuring");
    }
    setting.sync().await?;
    let Setting { root, count, value, .. } = setting;
    let complaint =
        || format!("found no fill with --count {count} and --size {} at {root}", value.len());
    let last = setting.sessions[0].get(filled_path(count - 1)).await.with_context(complaint)?;
    ensure!(last.data == *value, complaint());
    drive_all(setting, setting.case.workload, setting.timed_recorder()).await
}

async fn drive_all(
    setting: &Setting,
    workload: Workload,
    recorder: RefCell<Recorder>,
) -> Result<Recorder> {
    let drivers =
        (0..setting.sessions.len()).map(|index| drive(setting, workload, index, &recorder));
    // All sessions share one task, whose budget would otherwise end in the middle of a batch.
    unconstrained(drivers.collect::<FuturesUnordered<_>>().try_collect::<()>()).await?;
    Ok(recorder.into_inner())
}

async fn drive(
    setting: &Setting,
    workload: Workload,
    index: usize,
    recorder: &RefCell<Recorder>,
) -> Result<()> {
    let (own, mut in_flight) = (format!("/p{index}"), VecDeque::new());
    // The only writer of a node knows which version each reply must show. Wide loads share nodes.
    let (mut issued, mut version, mut now) = (0, 0, Instant::now());
    loop {
        while in_flight.len() < setting.case.depth
            && recorder.borrow().is_running(now)
            && let Some(request) = issue(setting, workload, index, &own, issued)
        {
            in_flight.push_back((request, now));
            issued += 1;
        }
        let Some((request, began)) = in_flight.pop_front() else { return Ok(()) };
        let is_right = match request {
            InFlight::Get(reply) if workload.is_wide() => reply.await?.data == setting.value,
            InFlight::Set(reply) if workload.is_wide() => reply.await?.version > 0,
            InFlight::Get(reply) => reply
                .await
                .map(|node| node.stat.version == version && node.data == setting.value)?,
            InFlight::Set(reply) => {
                version += 1;
                reply.await?.version == version
            }
            InFlight::Create(reply) => reply.await?.stat.data_length == setting.value.len() as u64,
        };
        ensure!(is_right, "a reply to session {index} does not reflect what was written");
        now = Instant::now();
        recorder.borrow_mut().record(began, now);
    }
}

/// Request number `issued` of session `index`, unless its share is done.
fn issue(
    setting: &Setting,
    workload: Workload,
    index: usize,
    own: &str,
    issued: usize,
) -> Option<InFlight> {
    let client: &Client = &setting.sessions[index];
    let create = |path: String| InFlight::Create(client.create(path, &setting.value).send());
    let random_path = || filled_path(fastrand::usize(..setting.count));
    Some(match workload {
        Workload::Create => create(format!("/p{index}/n{issued}")),
        Workload::Fill => {
            let leaf = Some(issued * setting.sessions.len() + index)
                .filter(|leaf| *leaf < setting.count)?;
            create(filled_path(leaf))
        }
        Workload::GetWide => InFlight::Get(client.get(random_path()).send()),
        Workload::SetWide => InFlight::Set(client.set(random_path(), &setting.value).send()),
        Workload::Get => InFlight::Get(client.get(own).send()),
        Workload::Mixed if !(issued + index).is_multiple_of(10) => {
            InFlight::Get(client.get(own).send())
        }
        _ => InFlight::Set(client.set(own, &setting.value).send()),
    })
}

fn filled_path(leaf: usize) -> String {
    format!("/p{}/n{leaf}", leaf / NODES_PER_PARENT)
}

/// One writer that rides through a failover.
pub async fn gap(setting: &Setting) -> Result<Recorder> {
    let (end, mut last_reply) = (setting.run_ends(), Instant::now());
    let mut recorder = Recorder::new(last_reply, None);
    announce_ready(setting);
    for version in 1.. {
        let stat = setting.sessions[0].set("/", &setting.value).await?;
        ensure!(stat.version == version, "write {version} was lost or repeated");
        let now = Instant::now();
        recorder.record(std::mem::replace(&mut last_reply, now), now);
        if now >= end {
            break;
        }
    }
    Ok(recorder)
}

/// Keeps every session open, and now and then has each prove that it still is.
pub async fn hold(setting: &Setting) -> Result<Recorder> {
    let (end, mut recorder) = (setting.run_ends(), Recorder::new(Instant::now(), None));
    announce_ready(setting);
    while Instant::now() < end {
        tokio::time::sleep_until(end.min(Instant::now() + HOLD_PAUSE).into()).await;
        let began = Instant::now();
        setting.sync().await?;
        recorder.record(began, Instant::now());
    }
    Ok(recorder)
}

/// Tells a script that it can now bring on its fault.
fn announce_ready(setting: &Setting) {
    setting.progress.suspend(|| eprintln!("ready"));
}
