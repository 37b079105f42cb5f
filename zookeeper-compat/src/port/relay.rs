//! The two directions of a connection that has a session.
//!
//! Both run in one task. Each moves whole batches: one read becomes one submission, and one
//! delivery of responses becomes one write.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::vec;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout_at;
use zabra_core::protocol::{Code, Farewell, Reply, Request, Response};
use zabra_core::server::{Gone, LARGE_REQUEST_BYTES, Responses, Submitter, within};
use zabra_quic::server::{Refusals, Stream};

use super::audit::Audit;
use super::connection::Hangup;
use super::logins::Logins;
use super::table::{Latency, TableEntry};
use crate::wire::{self, Awaited, Batch, Encoder, Next, Opcode};

/// The least room that a read is offered. An idle connection holds no more.
const SMALL_BUFFER_BYTES: usize = 2 << 10;

/// The most that the buffer of replies keeps between uses.
const KEPT_BYTES: usize = 16 << 10;

/// About the most that one read or write carries.
const LARGE_BUFFER_BYTES: usize = 128 << 10;

/// Bounds what is decoded ahead of the session's window.
const MAX_BATCH_REQUESTS: usize = 1024;

/// The replies that one batch is owed, and when it was read.
type Owed = (Vec<Awaited>, Instant);

/// The direction from the client.
pub(super) struct Inbound<'a> {
    /// What arrived together with the handshake.
    pub input: Vec<u8>,
    pub logins: Logins<'a>,
    pub submitter: Submitter,
    pub entry: &'a TableEntry,
}

/// Relays until either side ends. `patience` is how long the client may leave its replies unread.
pub(super) async fn run(
    stream: &mut dyn Stream,
    requests: Inbound<'_>,
    mut responses: Responses,
    encoder: Encoder<'_>,
    patience: Duration,
) -> Result<(), Hangup> {
    let ((reader, writer), entry) = (tokio::io::split(stream), requests.entry);
    // The session's window bounds this channel: each entry is followed by its submission.
    let (owe, later) = mpsc::unbounded_channel();
    let ledger = Ledger::new(later);
    let Logins { port, client, audit, .. } = requests.logins;
    let refusals = &*port.refusals;
    let outbound = Outbound { writer, encoder, ledger, patience, entry, audit, refusals, client };
    tokio::select! {
        biased;
        () = responses.cut_off() => Err(Farewell::TooSlow.into()),
        ended = outbound.run(responses) => ended,
        Err(hangup) = inbound(reader, requests, owe) => Err(hangup),
    }
}

async fn inbound(
    mut reader: impl AsyncRead + Unpin,
    Inbound { mut input, mut logins, submitter, entry }: Inbound<'_>,
    owe: mpsc::UnboundedSender<Owed>,
) -> Result<Infallible, Hangup> {
    let (mut usual_size, mut permit) = (1, None);
    loop {
        let arrived = Instant::now();
        let mut rest = &input[..];
        while !rest.is_empty() {
            let mut batch = Batch::with_capacity(usual_size);
            let (packets, next) = fill(&mut batch, &mut rest, &mut logins, &submitter).await?;
            if packets == 0 {
                break;
            }
            usual_size = packets;
            // Many requests may have to wait for the client to read, and must keep nobody else out.
            permit.take_if(|_| batch.requests.len() > 1);
            logins.audit.inspect(|audit| audit.note_requests(&batch.requests));
            {
                let mut stats = entry.stats();
                stats.traffic.received += packets as u64;
                stats.outstanding += batch.awaited.len() as u64;
            }
            if !batch.awaited.is_empty() {
                owe.send((batch.awaited, arrived)).map_err(|_| Hangup::Stopping)?;
            }
            if submit(&submitter, batch.requests).await.is_err() || next == Next::Finish {
                // The other direction ends the connection, once it has sent what is left.
                return std::future::pending().await;
            }
        }
        let (filled, unread) = (input.len(), rest.len());
        let was_full = filled == input.capacity();
        input.drain(..filled - unread);
        permit = None;
        let is_crowded = submitter.wait_if_crowded().await;
        if is_crowded || filled > LARGE_BUFFER_BYTES {
            input.shrink_to(SMALL_BUFFER_BYTES);
        }
        // `fill` has checked this length.
        let size = input.first_chunk().map_or(0, |length| 4 + u32::from_be_bytes(*length) as usize);
        if size > LARGE_REQUEST_BYTES && logins.deadline.is_none() {
            let read_rest = async {
                input.resize(size, 0);
                reader.read_exact(&mut input[unread..]).await
            };
            permit = Some(submitter.receive_large(size, read_rest).await?.1);
            continue;
        }
        // A read that filled the buffer has left more behind, so the next gets more room.
        let wanted = if was_full && !is_crowded { 2 * filled } else { 0 };
        input.reserve(wanted.clamp(SMALL_BUFFER_BYTES, LARGE_BUFFER_BYTES));
        if logins.deadline.is_none() {
            entry.note_in();
        }
        let read = reader.read_buf(&mut input);
        let count = match logins.deadline {
            Some(deadline) => {
                timeout_at(deadline, read).await.inspect_err(|_| logins.note_missing_login())?
            }
            None => read.await,
        };
        if count? == 0 {
            return Err(Hangup::Closed);
        }
    }
}

/// One packet that restores watches can hold many batches' worth of requests.
async fn submit(submitter: &Submitter, requests: Vec<Request>) -> Result<(), Gone> {
    let mut requests = requests.into_iter();
    while requests.len() > MAX_BATCH_REQUESTS {
        submitter.submit(requests.by_ref().take(MAX_BATCH_REQUESTS).collect()).await?;
    }
    submitter.submit(requests.collect()).await
}

/// Moves whole packets from `input` to `batch`, and counts them.
async fn fill(
    batch: &mut Batch,
    input: &mut &[u8],
    logins: &mut Logins<'_>,
    submitter: &Submitter,
) -> Result<(usize, Next), Hangup> {
    let mut packets = 0;
    while batch.requests.len() < MAX_BATCH_REQUESTS {
        let before = *input;
        let Some(packet) = wire::take_packet(input, logins.max_packet_bytes())? else { break };
        if logins.stops(packet) {
            if packets == 0 {
                return Ok((1, logins.handle(packet, batch, submitter).await?));
            }
            // An identity must not count for the requests that came before it.
            *input = before;
            break;
        }
        packets += 1;
        if batch.push(packet)? == Next::Finish {
            return Ok((packets, Next::Finish));
        }
    }
    Ok((packets, Next::Continue))
}

/// ZooKeeper's protocol has no words for these, so the operator needs them from the log.
fn unsaid_cause(reply: &Reply) -> Option<&str> {
    match reply {
        Reply::Refused { code: Code::Full, .. } => {
            Some("its write does not fit; delete data, or raise the limit")
        }
        Reply::Refused { code: Code::TooManyWatches, .. } => {
            Some("its session is at `max_watches_per_session`")
        }
        Reply::Refused { code: Code::NeedsUpgrade, .. } => {
            Some("its request needs `zabra upgrade finish` first")
        }
        Reply::Declined { reason, .. } => Some(reason),
        Reply::Refused { code: Code::TooLarge, .. } => Some(
            "its request is past a limit of size; one over 1 MiB needs `zabra upgrade finish` first",
        ),
        Reply::Refused { code: Code::BadPath, .. } => Some(
            "its path is malformed, built in, or past 128 parts or 65536 bytes; one over 4096 \
             needs `zabra upgrade finish` first",
        ),
        _ => None,
    }
}

/// The replies that the client is owed, oldest first, and how long those given have taken.
struct Ledger {
    oldest: vec::IntoIter<Awaited>,
    oldest_arrived: Instant,
    later: mpsc::UnboundedReceiver<Owed>,
    /// Replies from `oldest` that are not in `latency` yet.
    untimed: u32,
    latency: Latency,
}

impl Ledger {
    fn new(later: mpsc::UnboundedReceiver<Owed>) -> Self {
        let (oldest, latency) = Default::default();
        Self { oldest, oldest_arrived: Instant::now(), later, untimed: 0, latency }
    }

    fn peek(&mut self, now: Instant) -> Option<&Awaited> {
        if self.oldest.len() == 0 {
            self.time(now);
            let (awaited, arrived) = self.later.try_recv().ok()?;
            (self.oldest, self.oldest_arrived) = (awaited.into_iter(), arrived);
        }
        self.oldest.as_slice().first()
    }

    fn pop(&mut self, now: Instant) -> Option<Awaited> {
        self.peek(now)?;
        self.untimed += 1;
        self.oldest.next()
    }

    /// The latency of the replies since the last call.
    fn take_latency(&mut self, now: Instant) -> Latency {
        self.time(now);
        std::mem::take(&mut self.latency)
    }

    fn time(&mut self, now: Instant) {
        if self.untimed > 0 {
            self.latency.record(now - self.oldest_arrived, std::mem::take(&mut self.untimed));
        }
    }
}

struct Outbound<'a, W> {
    writer: W,
    encoder: Encoder<'a>,
    ledger: Ledger,
    patience: Duration,
    entry: &'a TableEntry,
    audit: Option<&'a Audit>,
    refusals: &'a Refusals,
    client: SocketAddr,
}

impl<W: AsyncWrite + Unpin> Outbound<'_, W> {
    async fn run(mut self, mut responses: Responses) -> Result<(), Hangup> {
        loop {
            let delivery = responses.next().await.ok_or(Hangup::Stopping)?;
            let now = Instant::now();
            let mut last = None;
            let mut next = Ok(Next::Continue);
            for response in delivery {
                next = self.encode(response, now, &mut last);
                if !matches!(next, Ok(Next::Continue)) {
                    break;
                }
                if self.encoder.output.len() >= LARGE_BUFFER_BYTES {
                    self.flush().await?;
                }
            }
            self.report(now, last);
            self.flush().await?;
            if next? == Next::Finish {
                return Ok(());
            }
        }
    }

    /// Notes in `last` the operation and xid that a reply answers.
    fn encode(
        &mut self,
        response: Response,
        now: Instant,
        last: &mut Option<(Opcode, i32)>,
    ) -> Result<Next, Hangup> {
        Ok(match response {
            Response::Reply { zxid, reply } => {
                let awaited = self.ledger.pop(now).expect("every reply follows its request");
                *last = Some((awaited.opcode, awaited.xid));
                self.audit.inspect(|audit| audit.note_reply(&reply));
                if let Some(cause) = unsaid_cause(&reply) {
                    self.refusals.note(self.client, cause);
                }
                self.encoder.reply(&awaited, zxid, &reply)
            }
            Response::Events(events) => {
                let is_missed = self.ledger.peek(now).is_some_and(Awaited::restores_watch);
                let tell = if is_missed { Encoder::missed_event } else { Encoder::event };
                let mut told = events.iter().map(|heard| tell(&mut self.encoder, &heard.event));
                told.find(|&next| next == Next::Finish).unwrap_or(Next::Continue)
            }
            Response::Pong { .. } => {
                self.encoder.pong();
                Next::Continue
            }
            Response::Farewell(farewell) => match self.ledger.pop(now) {
                Some(close) if close.is_close() && farewell == Farewell::Expired => {
                    self.encoder.reply(&close, self.encoder.zxid, &Reply::Done);
                    Next::Finish
                }
                _ => return Err(farewell.into()),
            },
            Response::Welcome(_) | Response::Status(_) | Response::Members { .. } => Next::Continue,
        })
    }

    fn report(&mut self, now: Instant, last: Option<(Opcode, i32)>) {
        let latency = self.ledger.take_latency(now);
        let mut stats = self.entry.stats();
        stats.traffic.sent += std::mem::take(&mut self.encoder.packets);
        stats.traffic.latency.merge(&latency);
        stats.outstanding -= latency.count;
        (stats.last_zxid, stats.last_response) = (self.encoder.zxid, now);
        if let Some((opcode, xid)) = last {
            (stats.last_opcode, stats.last_xid) = (opcode, xid);
        }
    }

    async fn flush(&mut self) -> Result<(), Hangup> {
        let mut unsent = &self.encoder.output[..];
        while !unsent.is_empty() {
            match within(self.patience, self.writer.write(unsent)).await? {
                0 => return Err(Hangup::Closed),
                sent => unsent = &unsent[sent..],
            }
        }
        within(self.patience, self.writer.flush()).await?;
        self.encoder.output.clear();
        self.encoder.output.shrink_to(KEPT_BYTES);
        Ok(())
    }
}
