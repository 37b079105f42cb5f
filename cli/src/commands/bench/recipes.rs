//! The workloads in which sessions wait on each other: a lock, and a watched node.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use zabra_core::Session;
use zabra_lock::Mutex;

use super::report::Recorder;
use super::setting::Setting;

/// Each holder releases at once. An operation is one hand-off.
pub async fn lock(setting: &Setting) -> Result<Recorder> {
    let recorder = setting.timed_recorder();
    let last_grant = Cell::new((0, Instant::now()));
    let contend = async |session: &Session| {
        let mutex = Mutex::new(session, "/lock");
        while recorder.borrow().is_running(Instant::now()) {
            let guard = mutex.lock().await?;
            let now = Instant::now();
            let (last_token, released) = last_grant.replace((guard.token(), now));
            ensure!(guard.token() > last_token, "the lock was granted out of order");
            recorder.borrow_mut().record(released, now);
            guard.release().await?;
        }
        Ok(())
    };
    setting
        .sessions
        .iter()
        .map(contend)
        .collect::<FuturesUnordered<_>>()
        .try_collect::<()>()
        .await?;
    Ok(recorder.into_inner())
}

/// Setting the watches again counts against the rate, and not against the latency.
pub async fn fanout(setting: &Setting) -> Result<Recorder> {
    let mut recorder = setting.timed_recorder().into_inner();
    while recorder.is_running(Instant::now()) {
        let reads: Vec<_> =
            setting.sessions.iter().map(|session| session.get("/").watch()).collect();
        let mut watches = Vec::new();
        for read in reads {
            watches.push(read.await?.1);
        }
        let began = Instant::now();
        let written = setting.sessions[0].set("/", &setting.value).send();
        for watch in &mut watches {
            watch.await?;
        }
        recorder.record(began, Instant::now());
        written.await?;
    }
    Ok(recorder)
}
