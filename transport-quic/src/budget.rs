//! Bounds what QUIC holds for all of a server's clients together.
//!
//! Each connection can always use narrow windows, so a crowd that stalls only slows the large
//! transfers of the others. Wide windows come out of what all share.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use quinn::{Connection, SendStream, WriteError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zabra_core::Bytes;

/// What all connections share, in each direction.
const SHARED_BYTES: usize = 64 << 20;
const NARROW_SEND_WINDOW: usize = 8 << 10;
pub(crate) const WIDE_SEND_WINDOW: usize = 1 << 20;
pub(crate) const NARROW_RECEIVE_WINDOW: u32 = 16 << 10;
pub(crate) const WIDE_RECEIVE_WINDOW: u32 = 256 << 10;
/// A client that sends two narrow windows in this time gets a wide one.
const BUSY_TIME: Duration = Duration::from_secs(2);
const MAX_PIECE_BYTES: usize = 64 << 10;

pub(crate) struct Budget {
    unacknowledged: AtomicUsize,
    wide_receive_windows: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        let windows = Semaphore::new(SHARED_BYTES / WIDE_RECEIVE_WINDOW as usize);
        Self { unacknowledged: AtomicUsize::new(0), wide_receive_windows: Arc::new(windows) }
    }
}

/// Bytes that count against the budget until quinn lets go of them, which it does not report.
struct Piece(Box<[u8]>, Arc<Budget>);

impl Piece {
    fn charge(bytes: &[u8], budget: &Arc<Budget>) -> Bytes {
        budget.unacknowledged.fetch_add(bytes.len(), Ordering::Relaxed);
        Bytes::from_owner(Self(bytes.into(), budget.clone()))
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.1.unacknowledged.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

/// Keeps a stream's writes within the budget.
pub(crate) struct Outflow {
    connection: Connection,
    budget: Arc<Budget>,
    window: Option<usize>,
    /// A piece is held whole though quinn took only its start, so pieces follow what it takes.
    piece_bytes: usize,
}

impl Outflow {
    pub fn new(connection: Connection, budget: Arc<Budget>) -> Self {
        Self { connection, budget, window: None, piece_bytes: MAX_PIECE_BYTES }
    }

    pub fn poll_write(
        &mut self,
        stream: &mut SendStream,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, WriteError>> {
        let is_spent = self.budget.unacknowledged.load(Ordering::Relaxed) >= SHARED_BYTES;
        let window = if is_spent { NARROW_SEND_WINDOW } else { WIDE_SEND_WINDOW };
        if self.window.replace(window) != Some(window) {
            self.connection.set_send_window(window as u64);
        }
        let offered = bytes.len().min(self.piece_bytes).min(window);
        let mut pieces = [Piece::charge(&bytes[..offered], &self.budget)];
        let taken = ready!(pin!(stream.write_chunks(&mut pieces)).poll(context))?.bytes;
        let next = if taken < offered { taken } else { self.piece_bytes * 2 };
        self.piece_bytes = next.clamp(1, MAX_PIECE_BYTES);
        Poll::Ready(Ok(taken))
    }
}

/// Widens the receive window of a busy connection. QUIC cannot take back what it has offered, so
/// the window stays wide, and counted, for as long as the connection lasts.
pub(crate) struct Inflow {
    connection: Connection,
    budget: Arc<Budget>,
    wide_window: Option<OwnedSemaphorePermit>,
    read: usize,
    since: Instant,
}

impl Inflow {
    pub fn new(connection: Connection, budget: Arc<Budget>) -> Self {
        Self { connection, budget, wide_window: None, read: 0, since: Instant::now() }
    }

    pub fn note_read(&mut self, bytes: usize) {
        if self.wide_window.is_some() {
            return;
        }
        if self.since.elapsed() > BUSY_TIME {
            (self.read, self.since) = (0, Instant::now());
        }
        self.read += bytes;
        if self.read >= 2 * NARROW_RECEIVE_WINDOW as usize
            && let Ok(permit) = self.budget.wide_receive_windows.clone().try_acquire_owned()
        {
            self.wide_window = Some(permit);
            self.connection.set_receive_window(WIDE_RECEIVE_WINDOW.into());
        }
    }
}
