//! The client's connection to one server at a time: dialling, reading and writing.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::servers::{Choice, Servers};
use crate::Status;
use crate::protocol::framing::{FrameReader, FrameWriter};
use crate::protocol::{Farewell, Hello, MAX_RESPONSE_FRAME_BYTES, Response};
use crate::transport::{Connection, Transport};

const FIRST_DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DIAL_TIMEOUT: Duration = Duration::from_secs(8);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// An address may be a balancer's, so it counts as full only once it has said so this often.
const REFUSALS_IN_A_ROW: u32 = 3;

/// An open connection and its one stream.
pub(super) struct Wire {
    pub connection: Box<dyn Connection>,
    pub reader: FrameReader,
    pub writer: FrameWriter,
}

impl Wire {
    pub async fn dial(transport: &dyn Transport, address: &str) -> io::Result<Self> {
        let connection = transport.connect(address).await?;
        let (reader, writer) = connection.open().await?;
        let reader = FrameReader::new(reader, MAX_RESPONSE_FRAME_BYTES);
        Ok(Self { connection, reader, writer: FrameWriter::new(writer) })
    }

    /// Asks for the server's status, on a connection of its own.
    pub async fn ask_status(transport: &dyn Transport, address: &str) -> io::Result<Status> {
        let mut wire = Self::dial(transport, address).await?;
        wire.writer.push(&Hello::Status);
        wire.writer.flush().await?;
        match wire.reader.next().await? {
            Response::Status(status) => Ok(*status),
            Response::Farewell(reason) => Err(io::Error::other(reason)),
            _ => Err(io::Error::other("it sent a frame out of turn")),
        }
    }

    async fn dial_choice(transport: &dyn Transport, choice: Choice) -> io::Result<Self> {
        let Choice { address, cluster } = choice;
        if cluster.is_some() && Self::ask_status(transport, &address).await?.cluster != cluster {
            return Err(io::Error::other("it is not known to be of the same ensemble"));
        }
        Self::dial(transport, &address).await
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.connection.close();
    }
}

pub(super) enum Activity {
    Opened,
    Received(Response),
    Failed(io::Error),
}

/// What a server last did wrong, and how often in a row.
struct Failure {
    cause: String,
    times: u32,
}

enum Phase {
    Dialing(Pin<Box<dyn Future<Output = io::Result<Wire>> + Send>>),
    Open(Wire),
}

/// Goes round the servers until one answers, and again whenever that one fails.
pub(super) struct Link {
    transport: Arc<dyn Transport>,
    pub servers: Servers,
    address: String,
    last_failures: BTreeMap<String, Failure>,
    phase: Phase,
}

impl Link {
    /// `servers` must not be empty.
    pub fn new(transport: Arc<dyn Transport>, servers: Vec<String>) -> Self {
        let mut servers = Servers::new(servers);
        let choice = servers.next();
        servers.succeed();
        let (address, phase) = (choice.address.clone(), Self::dial(transport.clone(), choice, 0));
        Self { transport, servers, address, last_failures: BTreeMap::new(), phase }
    }

    pub fn wire(&mut self) -> Option<&mut Wire> {
        match &mut self.phase {
            Phase::Open(wire) => Some(wire),
            Phase::Dialing(_) => None,
        }
    }

    /// Writes what is queued while it waits for something to happen. Cancel safe.
    pub async fn next(&mut self) -> Activity {
        let result = match &mut self.phase {
            Phase::Dialing(dial) => dial.await.map(|wire| {
                self.phase = Phase::Open(wire);
                Activity::Opened
            }),
            Phase::Open(Wire { reader, writer, .. }) => tokio::select! {
                biased;
                Err(error) = writer.flush() => Err(error),
                response = reader.next() => response.map(Activity::Received),
            },
        };
        result.unwrap_or_else(Activity::Failed)
    }

    /// Notes that the current server took the session.
    pub fn succeed(&mut self) {
        self.servers.succeed();
        self.last_failures.clear();
    }

    /// Leaves the current server for the next.
    pub fn fail(&mut self, cause: String) {
        tracing::debug!(server = self.address, cause, "leaving the server");
        let choice = self.servers.next();
        let failed = std::mem::replace(&mut self.address, choice.address.clone());
        let same = self.last_failures.get(&failed).filter(|last| last.cause == cause);
        let times = same.map_or(1, |last| last.times.saturating_add(1));
        self.last_failures.insert(failed, Failure { cause, times });
        self.phase = Self::dial(self.transport.clone(), choice, self.servers.laps());
    }

    /// Whether every server has said that it is at its limit of connections or sessions.
    pub fn are_all_full(&self) -> bool {
        let full = Farewell::Busy.to_string();
        let is_full = |last: &Failure| last.cause == full && last.times >= REFUSALS_IN_A_ROW;
        self.servers.all().all(|server| self.last_failures.get(server).is_some_and(is_full))
    }

    /// What each server last did wrong.
    pub fn failures(&self) -> String {
        let silent = self.servers.given().iter().map(|server| (server, "no answer yet"));
        let failed = self.last_failures.iter().map(|(server, last)| (server, last.cause.as_str()));
        let causes: BTreeMap<&String, &str> = silent.chain(failed).collect();
        let lines = causes.iter().map(|(server, cause)| format!("{server}: {cause}"));
        lines.collect::<Vec<_>>().join("; ")
    }

    fn dial(transport: Arc<dyn Transport>, choice: Choice, laps: usize) -> Phase {
        let growth = 1 << laps.min(16);
        let pause =
            (FIRST_PAUSE * (growth - 1)).min(MAX_PAUSE).mul_f32(0.5 + fastrand::f32() / 2.0);
        let timeout = (FIRST_DIAL_TIMEOUT * (laps.min(16) as u32 + 1)).min(MAX_DIAL_TIMEOUT);
        Phase::Dialing(Box::pin(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let dialed =
                tokio::time::timeout(timeout, Wire::dial_choice(&*transport, choice)).await;
            dialed.map_err(|_| {
                io::Error::other("no answer; check the address, and that UDP or TCP gets through")
            })?
        }))
    }
}
