//! Signals as futures. Listening starts when a value is made, so make it before saying "ready".

use std::future::poll_fn;
use std::task::Poll;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

/// A future that ends at the first SIGINT or SIGTERM from now on.
pub fn until_signalled() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut signals = Signals::listen(&[Signal::SIGINT, Signal::SIGTERM])?;
    Ok(async move {
        signals.next().await;
    })
}

/// The status that a shell reports for a program ended by signal `number`.
pub fn exit_status(number: i32) -> u8 {
    128 + number as u8
}

/// The arrivals of some signals, which no longer have their default effect.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen(signals: &[Signal]) -> Result<Self> {
        let listen = |&signal: &Signal| {
            let arrivals = unix::signal(SignalKind::from_raw(signal as i32));
            Ok((signal, arrivals.with_context(|| format!("cannot listen for {signal}"))?))
        };
        signals.iter().map(listen).collect::<Result<_>>().map(Self)
    }

    /// Waits for the next signal. Cancel safe.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self.0.iter_mut().find_map(|(signal, arrivals)| {
                arrivals.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Whether `signal` is being ignored, as SIGHUP is under `nohup`. Only Linux tells.
pub fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as u32 - 1) & 1 == 1)
}
