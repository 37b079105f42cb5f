//! Bounds what requests take of one server as a whole, so that no client waits behind a crowd.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Gone;
use super::allowance::{Allowance, Permit};
use crate::limits::MAX_REQUEST_BYTES;
use crate::protocol::MAX_BYTES_IN_FLIGHT;

/// The charge that one connection may have unanswered. A client that keeps to the protocol's
/// limits on count and bytes never fills it.
const WINDOW: usize = 2 * MAX_BYTES_IN_FLIGHT + (256 << 10);
/// While all connections together have more than this unanswered, the server is crowded.
const CROWDED_CHARGE: usize = 64 << 20;
/// A crowded server reads only from connections that have no more than this unanswered.
const CROWDED_WINDOW: usize = 8 << 10;
/// The large frames that may be held in memory on their way in.
const ARRIVING_BYTES: usize = 48 << 20;
/// The large writes that may be on their way through the log. A small one waits behind no more.
const REPLICATING_BYTES: usize = 2 * MAX_REQUEST_BYTES;
/// How long a large frame may take to arrive while others wait for its room.
const LONGEST_ARRIVAL: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub struct Intake {
    unanswered: AtomicUsize,
    arriving: Arc<Allowance>,
    replicating: Arc<Allowance>,
}

impl Default for Intake {
    fn default() -> Self {
        Self {
            unanswered: AtomicUsize::new(0),
            arriving: Allowance::new(ARRIVING_BYTES),
            replicating: Allowance::new(REPLICATING_BYTES),
        }
    }
}

impl Intake {
    /// Waits for room for a large frame, and then runs `read`, which takes it in.
    pub async fn receive<T>(
        &self,
        bytes: usize,
        read: impl Future<Output = io::Result<T>>,
    ) -> io::Result<(T, Permit)> {
        let crowded = |cause| io::Error::new(io::ErrorKind::TimedOut, cause);
        let room = timeout(LONGEST_WAIT, self.arriving.take(bytes)).await;
        let room = room.map_err(|_| crowded("too many large requests are arriving"))?;
        let is_in_the_way = async {
            sleep(LONGEST_ARRIVAL).await;
            while !self.arriving.is_wanted() {
                sleep(LONGEST_ARRIVAL / 10).await;
            }
        };
        tokio::select! {
            biased;
            frame = read => Ok((frame?, room)),
            () = is_in_the_way => Err(crowded("a large request came too slowly while others waited")),
        }
    }

    /// Waits for the turn of a large batch of writes. The permit lasts until they have ended.
    pub async fn replicate(&self, bytes: usize) -> Permit {
        self.replicating.take(bytes).await
    }
}

/// What one connection has unanswered.
pub struct Window {
    pub intake: Arc<Intake>,
    free: Semaphore,
}

impl Window {
    pub fn new(intake: Arc<Intake>) -> Self {
        Self { intake, free: Semaphore::new(WINDOW) }
    }

    pub async fn take(&self, charge: usize) -> Result<(), Gone> {
        self.free.acquire_many(charge as u32).await.map_err(|_| Gone)?.forget();
        self.intake.unanswered.fetch_add(charge, Ordering::Relaxed);
        Ok(())
    }

    pub fn settle(&self, charge: usize) {
        self.intake.unanswered.fetch_sub(charge, Ordering::Relaxed);
        self.free.add_permits(charge);
    }

    /// Returns whether the server is crowded.
    pub async fn wait_if_crowded(&self) -> bool {
        let is_crowded = self.intake.unanswered.load(Ordering::Relaxed) > CROWDED_CHARGE;
        if is_crowded {
            self.wait_for(WINDOW - CROWDED_WINDOW).await;
        }
        is_crowded
    }

    /// Waits until `charge` is free, or the connection has ended.
    pub async fn wait_for(&self, charge: usize) {
        let _ = self.free.acquire_many(charge as u32).await;
    }

    pub fn close(&self) {
        self.free.close();
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let charge = WINDOW - self.free.available_permits();
        self.intake.unanswered.fetch_sub(charge, Ordering::Relaxed);
    }
}
