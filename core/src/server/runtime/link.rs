//! One link to a peer: the greeting that opens it, and the task that carries its messages.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::driver::Event;
use super::native::Closing;
use super::peers::LinkId;
use crate::ServerId;
use crate::protocol::codec::cbor_struct;
use crate::protocol::framing::{FrameReader, put_frame};
use crate::server::ServerConfig;
use crate::server::replica::message::{MAX_PEER_FRAME_BYTES, Message};
use crate::transport::{Connection, Writer, peer_name};

/// A peer that leaves this much unread loses its link, and catches up afresh.
const MAX_QUEUED_BYTES: usize = 128 << 20;

/// The first frame each way on each of a link's streams.
struct Greeting {
    from: ServerId,
    /// Random for each run of a server.
    run: u64,
    /// Servers that disagree on who votes could each find a majority of their own.
    voters: Vec<ServerId>,
}
cbor_struct!(Greeting { from, run, voters });

/// A connection to a known peer, with its control and data streams open.
pub struct Greeted {
    pub peer: ServerId,
    pub run: u64,
    pub dialer: ServerId,
    connection: Closing,
    lanes: [(FrameReader, Writer); 2],
}

/// Opens the streams and checks who is there. `dialed` is the peer that this server called.
pub async fn greet(
    connection: Box<dyn Connection>,
    config: &ServerConfig,
    run: u64,
    dialed: Option<ServerId>,
) -> io::Result<Greeted> {
    let connection = Closing(connection);
    let mut voters: Vec<ServerId> =
        config.members.iter().filter(|member| member.is_voter).map(|member| member.id).collect();
    voters.sort();
    let mut greeting = Vec::new();
    put_frame(&Greeting { from: config.id, run, voters: voters.clone() }, &mut greeting);
    let open_lane = async || {
        let (reader, mut writer) = if dialed.is_some() {
            connection.0.open().await?
        } else {
            connection.0.accept().await?
        };
        writer.write_all(&greeting).await?;
        io::Result::Ok((FrameReader::new(reader, MAX_PEER_FRAME_BYTES), writer))
    };
    let mut lanes = [open_lane().await?, open_lane().await?];
    let theirs: Greeting = lanes[0].0.next().await?;
    lanes[1].0.next::<Greeting>().await?;

    let peer = theirs.from;
    let refusal = if !config.peers().any(|member| member.id == peer)
        || dialed.is_some_and(|dialed| dialed != peer)
    {
        format!(
            "it says it is server {peer}, which is not expected there; check the ids and peer addresses"
        )
    } else if let Some(name) = connection.0.certified_name().filter(|name| *name != peer_name(peer))
    {
        format!("it says it is server {peer}, but its certificate is for {name:?}")
    } else if theirs.voters != voters {
        format!(
            "server {peer} has voters {:?} and this server has {voters:?}; give all the same list",
            theirs.voters
        )
    } else {
        return Ok(Greeted {
            peer,
            run: theirs.run,
            dialer: if dialed.is_some() { config.id } else { peer },
            connection,
            lanes,
        });
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal))
}

/// Encoded frames on their way to one stream.
pub struct Outgoing {
    pub frames: mpsc::UnboundedReceiver<Vec<u8>>,
    pub queued: Arc<AtomicUsize>,
}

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
        let result = tokio::select! {
            biased;
            result = read(control.0, id, &events, &has_heard) => result,
            result = write(control.1, control_out, Some(failure_timeout / 2)) => result,
            result = read(data.0, id, &events, &has_heard) => result,
            result = write(data.1, data_out, None) => result,
            result = watch_over(&*connection.0, &has_heard, config.timing.heartbeat / 2, failure_timeout * 4) => result,
        };
        if let Err(error) = result {
            tracing::info!(server = %id.peer, %error, "lost the link to a server");
        }
        let _ = events.send(Event::Unlinked(id)).await;
    }
}

async fn read(
    mut reader: FrameReader,
    id: LinkId,
    events: &mpsc::Sender<Event>,
    has_heard: &AtomicBool,
) -> io::Result<()> {
    loop {
        let mut messages: Vec<Message> = vec![reader.next().await?];
        while let Some(message) = reader.buffered()? {
            messages.push(message);
        }
        has_heard.store(true, Ordering::Relaxed);
        messages.retain(|message| *message != Message::Alive);
        if !messages.is_empty() && events.send(Event::Messages(id, messages)).await.is_err() {
            return Ok(());
        }
    }
}

async fn write(
    mut writer: Writer,
    mut outgoing: Outgoing,
    keep_alive: Option<Duration>,
) -> io::Result<()> {
    let mut alive = Vec::new();
    put_frame(&Message::Alive, &mut alive);
    let mut ticks = keep_alive.map(ticker);
    loop {
        tokio::select! {
            biased;
            frames = outgoing.frames.recv() => {
                let Some(frames) = frames else { return Ok(()) };
                writer.write_all(&frames).await?;
                if outgoing.queued.fetch_sub(frames.len(), Ordering::Relaxed) > MAX_QUEUED_BYTES {
                    return Err(io::Error::other("it reads too slowly"));
                }
            }
            Some(_) = async { Some(ticks.as_mut()?.tick().await) } => writer.write_all(&alive).await?,
        }
    }
}

/// Fails when the peer's port has closed, or nothing has come for `max_silence`.
async fn watch_over(
    connection: &dyn Connection,
    has_heard: &AtomicBool,
    period: Duration,
    max_silence: Duration,
) -> io::Result<()> {
    let (mut ticks, mut silence) = (ticker(period), Duration::ZERO);
    loop {
        ticks.tick().await;
        // Counting ticks leaves out any time in which this process did not run.
        silence = if has_heard.swap(false, Ordering::Relaxed) {
            Duration::ZERO
        } else {
            silence + period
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
