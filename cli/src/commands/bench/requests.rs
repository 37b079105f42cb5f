//! The workloads of plain reads and writes. Each checks its replies.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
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
pub async fn pipeline(setting: &Setting) -> Result<Recorder> {
    let is_filling = setting.case.workload == Workload::Fill;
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
    let drivers = (0..setting.sessions.len()).map(|index| drive(setting, index, &recorder));
    drivers.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
    Ok(recorder.into_inner())
}

async fn drive(setting: &Setting, index: usize, recorder: &RefCell<Recorder>) -> Result<()> {
    let (own, mut in_flight) = (format!("/p{index}"), VecDeque::new());
    // The session is its node's only writer, so it knows which version each reply must show.
    let (mut issued, mut version, mut now) = (0, 0, Instant::now());
    loop {
        while in_flight.len() < setting.case.depth
            && recorder.borrow().is_running(now)
            && let Some(request) = issue(setting, index, &own, issued)
        {
            in_flight.push_back((request, now));
            issued += 1;
        }
        let Some((request, began)) = in_flight.pop_front() else { return Ok(()) };
        let is_right = match request {
            InFlight::Get(reply) => reply
                .await
                .map(|node| node.stat.version == version && node.data == setting.value)?,
            InFlight::Set(reply) => {
                version += 1;
                reply.await?.version == version
            }
            InFlight::Create(reply) => reply.await?.stat.data_length == setting.value.len() as u64,
        };
        ensure!(is_right, "a reply for {own} does not reflect this session's writes");
        now = Instant::now();
        recorder.borrow_mut().record(began, now);
    }
}

/// Request number `issued` of session `index`, unless its share is done.
fn issue(setting: &Setting, index: usize, own: &str, issued: usize) -> Option<InFlight> {
    let client: &Client = &setting.sessions[index];
    let create = |parent, leaf| {
        InFlight::Create(client.create(format!("/p{parent}/n{leaf}"), &setting.value).send())
    };
    Some(match setting.case.workload {
        Workload::Create => create(index, issued),
        Workload::Fill => {
            let leaf = Some(issued * setting.sessions.len() + index)
                .filter(|leaf| *leaf < setting.count)?;
            create(leaf / NODES_PER_PARENT, leaf)
        }
        Workload::Get => InFlight::Get(client.get(own).send()),
        Workload::Mixed if !(issued + index).is_multiple_of(10) => {
            InFlight::Get(client.get(own).send())
        }
        _ => InFlight::Set(client.set(own, &setting.value).send()),
    })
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
