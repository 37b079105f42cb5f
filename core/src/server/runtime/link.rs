//! The task that carries the messages of one link to a peer.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::driver::Event;
use super::greeting::Greeted;
use super::peers::LinkId;
use crate::protocol::framing::{FrameReader, FrameWriter};
use crate::server::ServerConfig;
use crate::server::replica::message::{Message, ToLearner};
use crate::transport::{Connection, Writer};

/// A peer that leaves this much unread loses its link, and catches up afresh.
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// A stream's buffers stay, warm in the cache, while its frames are no larger than this.
const KEPT_BYTES: usize = 512 << 10;

/// Each turn's messages for one stream. They are taken at once, whether or not the peer reads.
pub type Outgoing = mpsc::UnboundedReceiver<Vec<Message>>;

impl Greeted {
    /// Carries messages until the link fails, and reports that.
    pub async fn carry(
        self,
        id: LinkId,
        config: Arc<ServerConfig>,
        outgoing: [Outgoing; 2],
        events: mpsc::Sender<Event>,
    ) {
        let Self { connection, lanes: [control, data], .. } = self;
        let ([control_out, data_out], has_heard) = (outgoing, AtomicBool::new(true));
        let failure_timeout = config.timing.failure_timeout;
        // The replica's patience runs out first.
        let max_silence = config.timing.bound_patience(Duration::MAX) + failure_timeout;
        let result = tokio::select! {
            biased;
            result = read(control.0, id, &events, &has_heard) => result,
            result = write(control.1, control_out, Some(failure_timeout / 2)) => result,
            result = read(data.0, id, &events, &has_heard) => result,
            result = write(data.1, data_out, None) => result,
            result = watch_over(&*connection.0, &has_heard, config.timing.heartbeat / 2, max_silence) => result,
        };
        if let Err(error) = result {
            tracing::info!(server = %id.peer, %error, "lost the link to a server");
        }
        let _ = events.send(Event::Unlinked(id)).await;
    }
}

async fn read(
    reader: FrameReader,
    id: LinkId,
    events: &mpsc::Sender<Event>,
    has_heard: &AtomicBool,
) -> io::Result<()> {
    let mut reader = reader.keeping(KEPT_BYTES);
    loop {
        let mut messages: Vec<Message> = vec![reader.next().await?];
        while let Some(message) = reader.buffered()? {
            messages.push(message);
        }
        has_heard.store(true, Ordering::Relaxed);
        messages.retain(|message| *message != Message::Alive);
        for message in &mut messages {
            if let Message::Down { message: ToLearner::Propose(proposal), .. } = message {
                proposal.decode_ahead();
            }
        }
        if !messages.is_empty() && events.send(Event::Messages(id, messages)).await.is_err() {
            return Ok(());
        }
    }
}

async fn write(
    writer: Writer,
    mut outgoing: Outgoing,
    keep_alive: Option<Duration>,
) -> io::Result<()> {
    let (mut writer, mut ticks) =
        (FrameWriter::new(writer).keeping(KEPT_BYTES), keep_alive.map(ticker));
    while writer.queued_bytes() <= MAX_QUEUED_BYTES {
        tokio::select! {
            biased;
            flushed = writer.flush(), if writer.queued_bytes() > 0 => flushed?,
            messages = outgoing.recv() => match messages {
                Some(messages) => messages.iter().for_each(|message| writer.push(message)),
                None => return Ok(()),
            },
            Some(_) = async { Some(ticks.as_mut()?.tick().await) } => writer.push(&Message::Alive),
        }
    }
    Err(io::Error::other("it reads too slowly"))
}

/// Fails when the peer's port has closed, or nothing has come for `max_silence`. It looks every
/// `period`, and sooner right after it has heard something, since a write may then be waiting.
async fn watch_over(
    connection: &dyn Connection,
    has_heard: &AtomicBool,
    period: Duration,
    max_silence: Duration,
) -> io::Result<()> {
    let (mut pause, mut silence) = (period, Duration::ZERO);
    loop {
        tokio::time::sleep(pause).await;
        // Adding up the pauses leaves out any time in which this process did not run.
        (pause, silence) = if has_heard.swap(false, Ordering::Relaxed) {
            (period / 5, Duration::ZERO)
        } else {
            (period.min(pause * 2), silence + pause)
        };
        if silence > max_silence {
            return Err(io::Error::other("it fell silent"));
        }
        if !silence.is_zero() && connection.is_refused() {
            return Err(io::Error::other("its port closed"));
        }
    }
}

fn ticker(period: Duration) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
