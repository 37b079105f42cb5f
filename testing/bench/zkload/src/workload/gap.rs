//! One writer that rides through a failover. Its latencies are the gaps between acknowledged
//! writes, so `max_us` is the outage; one that lasts to the end of the run counts too.
//!
//! Dropped connections and refused writes are expected, and count as disruptions. An expired
//! session or a lost acknowledged write is still an error. Prints `ready` on stderr once set up.

use std::io::{ErrorKind, Result};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout, timeout_at};

use crate::cli::Args;
use crate::report::Report;
use crate::session::Session;
use crate::setup;
use crate::wire::{Request, Ticket};

const RETRY_PAUSE: Duration = Duration::from_millis(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

struct Writer<'a> {
    args: &'a Args,
    report: Report,
    last_ack: Instant,
    next_host: usize,
}

pub async fn run(args: &Args) -> Result<Report> {
    let now = Instant::now();
    let end = now + args.seconds;
    let report = Report::new(now..now + args.time_limit);
    let mut writer = Writer { args, report, last_ack: now, next_host: 0 };
    match timeout_at(end.into(), writer.write()).await {
        Ok(result) => result?,
        Err(_) if writer.last_ack == now => writer.report.error("never_served"),
        Err(_) => writer.report.record(writer.last_ack, Instant::now()),
    }
    writer.report.window.end = Instant::now();
    Ok(writer.report)
}

impl Writer<'_> {
    async fn write(&mut self) -> Result<()> {
        let mut session = self.connect(Ticket::default()).await?;
        let node = setup::create_root(&mut session).await?;
        let data = vec![b'x'; self.args.size];
        let mut version = 0;
        eprintln!("ready");
        self.last_ack = Instant::now();
        for _ in 0..self.args.count {
            let reply = session.call(Request::Set(&node, &data)).await;
            let Ok(new_version) = reply.and_then(|reply| reply.ok()?.stat_version()) else {
                self.report.disruption();
                let ticket = session.ticket().clone();
                drop(session);
                session = self.connect(ticket).await?;
                continue;
            };
            if new_version <= version {
                self.report.error("acknowledged_write_lost");
            }
            version = new_version;
            let now = Instant::now();
            self.report.record(self.last_ack, now);
            self.last_ack = now;
        }
        setup::close(vec![session]).await
    }

    /// Tries the hosts in turn until one takes the session. The run's deadline bounds this.
    async fn connect(&mut self, ticket: Ticket) -> Result<Session> {
        loop {
            let host = self.args.hosts[self.next_host % self.args.hosts.len()];
            self.next_host += 1;
            let connect = Session::connect(host, self.args.tls.clone(), ticket.clone());
            match timeout(CONNECT_TIMEOUT, connect).await {
                Ok(Ok(session)) => return Ok(session),
                Ok(Err(error)) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }
}
