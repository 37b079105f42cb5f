//! The client's connection to one server at a time: dialling, reading and writing.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::protocol::framing::{FrameReader, FrameWriter};
use crate::protocol::{MAX_RESPONSE_FRAME_BYTES, Response};
use crate::transport::{Connection, Transport};

const FIRST_DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DIAL_TIMEOUT: Duration = Duration::from_secs(8);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(500);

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

enum Phase {
    Dialing(Pin<Box<dyn Future<Output = io::Result<Wire>> + Send>>),
    Open(Wire),
}

/// Goes round the servers until one answers, and again whenever that one fails.
pub(super) struct Link {
    transport: Arc<dyn Transport>,
    servers: Vec<String>,
    current: usize,
    failures_in_a_row: usize,
    last_failures: BTreeMap<usize, String>,
    phase: Phase,
}

impl Link {
    /// `servers` must not be empty.
    pub fn new(transport: Arc<dyn Transport>, mut servers: Vec<String>) -> Self {
        fastrand::shuffle(&mut servers);
        let phase = Self::dial(transport.clone(), servers[0].clone(), 0);
        Self {
            transport,
            servers,
            current: 0,
            failures_in_a_row: 0,
            last_failures: BTreeMap::new(),
            phase,
        }
    }

    pub fn wire(&mut self) -> Option<&mut Wire> {
        match &mut self.phase {
            Phase::Open(wire) => Some(wire),
            Phase::Dialing(_) => None,
        }
    }

    pub fn address(&self) -> &str {
        &self.servers[self.current]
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
        self.failures_in_a_row = 0;
        self.last_failures.clear();
    }

    /// Leaves the current server for the next.
    pub fn fail(&mut self, cause: String) {
        tracing::debug!(server = self.address(), cause, "leaving the server");
        self.last_failures.insert(self.current, cause);
        self.failures_in_a_row += 1;
        self.current = (self.current + 1) % self.servers.len();
        let laps = (self.failures_in_a_row - 1) / self.servers.len();
        self.phase = Self::dial(self.transport.clone(), self.address().to_owned(), laps);
    }

    /// What each server last did wrong.
    pub fn failures(&self) -> String {
        let describe = |(index, server): (usize, &String)| match self.last_failures.get(&index) {
            Some(cause) => format!("{server}: {cause}"),
            None => format!("{server}: no answer yet"),
        };
        let mut lines: Vec<String> = self.servers.iter().enumerate().map(describe).collect();
        lines.sort();
        lines.join("; ")
    }

    fn dial(transport: Arc<dyn Transport>, address: String, laps: usize) -> Phase {
        let growth = 1 << laps.min(16);
        let pause =
            (FIRST_PAUSE * (growth - 1)).min(MAX_PAUSE).mul_f32(0.5 + fastrand::f32() / 2.0);
        let timeout = (FIRST_DIAL_TIMEOUT * (laps.min(16) as u32 + 1)).min(MAX_DIAL_TIMEOUT);
        Phase::Dialing(Box::pin(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let dialed = tokio::time::timeout(timeout, Wire::dial(&*transport, &address)).await;
            dialed.map_err(|_| {
                io::Error::other("no answer; check the address, and that UDP gets through")
            })?
        }))
    }
}
