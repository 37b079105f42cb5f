//! One connection from its first byte to its close: a four-letter word, or a session.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use zabra_core::protocol::Farewell;
use zabra_core::server::{Caller, Dialect};
use zabra_quic::server::{Stream, ZooKeeperCaller};

use super::audit::Audit;
use super::logins::Logins;
use super::table::TableEntry;
use super::words::Word;
use super::{Port, relay};
use crate::jute::Malformed;
use crate::wire::{self, BadLength, Connect};

/// How long a client has for its first packet, and for reading the answer to a word.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a client has to close its side, after the server has closed its own.
const LINGER: Duration = Duration::from_secs(1);

/// Why a connection ended early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Hangup {
    #[error("it closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it stalled")]
    Stalled(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    BadLength(#[from] BadLength),
    #[error("it sent a bad packet: {0}")]
    Malformed(#[from] Malformed),
    #[error("the server let it go: {0}")]
    Dismissed(#[from] Farewell),
    #[error("the server is stopping")]
    Stopping,
}

enum Opening {
    Word(Word),
    Connect(Connect),
}

pub(super) async fn run(mut caller: ZooKeeperCaller, entry: TableEntry, port: Arc<Port>) {
    entry.stats().is_secure = caller.is_secure;
    let ended = converse(&mut caller, &entry, &port).await;
    let (client, session) = {
        let stats = entry.stats();
        (stats.address, stats.session)
    };
    match (ended, session) {
        (Ok(()), _) => {}
        // The client sees only a lost connection, so its operator needs the cause from here.
        (Err(cause @ (Hangup::BadLength(_) | Hangup::Malformed(_))), Some((session, _))) => {
            tracing::warn!(%client, %session, "dropped a ZooKeeper client: {cause}");
        }
        (Err(cause), _) => tracing::debug!(%client, "a ZooKeeper connection ended: {cause}"),
    }
    // Closing a socket with unread input resets it, which can cost the client its last answer.
    let parting = async {
        caller.stream.shutdown().await?;
        tokio::io::copy(&mut caller.stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, parting).await;
}

async fn converse(
    caller: &mut ZooKeeperCaller,
    entry: &TableEntry,
    port: &Port,
) -> Result<(), Hangup> {
    let stream = &mut *caller.stream;
    let mut input = Vec::new();
    let opening = timeout(OPENING_TIMEOUT, read_opening(stream, &mut input)).await??;
    entry.stats().traffic.received += 1;
    if port.config.required_logins.is_empty() {
        entry.note_in();
    }
    let connect = match opening {
        Opening::Connect(connect) => connect,
        Opening::Word(word) => {
            let answer = word.answer(port).await;
            return send_first(stream, entry, answer.as_bytes()).await;
        }
    };
    let address = caller.address.ip();
    let accepts_read_only = port.config.allows_read_only && connect.read_only == Some(true);
    let dialect = Dialect::ZooKeeper { seen: connect.seen, accepts_read_only };
    let attached = match connect.hello.clone() {
        Some(hello) => {
            port.server.attach(Caller { address, certified_name: None, dialect }, hello).await
        }
        None => Err(Farewell::Expired),
    };
    let (welcome, submitter, responses) = match attached {
        Ok(attached) => attached,
        Err(Farewell::Expired) => return send_first(stream, entry, &connect.answer(None)).await,
        // With no answer at all, the client keeps its session and tries another server.
        Err(farewell) => return Err(farewell.into()),
    };
    submitter.note_port(caller.address.port());
    entry.stats().session = Some((welcome.session, welcome.timeout_ms));
    let audit = port.config.is_audited.then(|| Audit::new(welcome.session, address));
    let mut logins = Logins::new(port, caller.address, audit.as_ref());
    let names = caller.subject.take().into_iter().chain(caller.certified_name.take());
    logins.certify(names.collect(), &submitter)?;
    send_first(stream, entry, &connect.answer(Some(&welcome))).await?;
    let encoder = wire::Encoder::new(connect.seen, &port.config.membership);
    let patience = Duration::from_millis(welcome.timeout_ms.into());
    relay::run(
        stream,
        relay::Inbound { input, logins, submitter, entry },
        responses,
        encoder,
        patience,
    )
    .await
}

/// Leaves in `input` whatever the client sent after its first packet.
async fn read_opening(stream: &mut dyn Stream, input: &mut Vec<u8>) -> Result<Opening, Hangup> {
    loop {
        if let Some(word) = input.first_chunk().and_then(Word::recognise) {
            return Ok(Opening::Word(word));
        }
        let mut rest = &input[..];
        if let Some(packet) = wire::take_packet(&mut rest, Connect::MAX_BYTES)? {
            let connect = Connect::decode(packet)?;
            input.drain(..input.len() - rest.len());
            return Ok(Opening::Connect(connect));
        }
        if stream.read_buf(input).await? == 0 {
            return Err(Hangup::Closed);
        }
    }
}

async fn send_first(
    stream: &mut dyn Stream,
    entry: &TableEntry,
    bytes: &[u8],
) -> Result<(), Hangup> {
    let send = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    timeout(OPENING_TIMEOUT, send).await??;
    entry.stats().traffic.sent += 1;
    Ok(())
}
