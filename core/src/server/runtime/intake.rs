//! Bounds what large requests take of one server, so that small ones never wait behind many.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

/// A frame, or a batch of writes, is large past this.
pub const LARGE_REQUEST_BYTES: usize = 32 << 10;
/// The large frames that may be held in memory on their way in.
const ARRIVING_BYTES: usize = 48 << 20;
/// The large writes that may be on their way through the log. A small one waits behind no more.
const REPLICATING_BYTES: usize = 4 << 20;
/// How long a large frame may take to arrive while others wait for its room.
const LONGEST_ARRIVAL: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// A share of some bound, until it is dropped.
pub struct Room(#[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

pub struct Intake {
    arriving: Arc<Semaphore>,
    waiting: AtomicUsize,
    replicating: Arc<Semaphore>,
}

impl Default for Intake {
    fn default() -> Self {
        Self {
            arriving: Arc::new(Semaphore::new(ARRIVING_BYTES)),
            waiting: AtomicUsize::new(0),
            replicating: Arc::new(Semaphore::new(REPLICATING_BYTES)),
        }
    }
}

impl Intake {
    /// Waits for room for a large frame, and then runs `read`, which takes it in.
    pub async fn receive<T>(
        &self,
        bytes: usize,
        read: impl Future<Output = io::Result<T>>,
    ) -> io::Result<(T, Room)> {
        let crowded = |cause| io::Error::new(io::ErrorKind::TimedOut, cause);
        let room = {
            let _waiting = Waiting::new(&self.waiting);
            timeout(LONGEST_WAIT, take(&self.arriving, bytes.min(ARRIVING_BYTES))).await
        };
        let room = room.map_err(|_| crowded("too many large requests are arriving"))?;
        let is_in_the_way = async {
            sleep(LONGEST_ARRIVAL).await;
            while self.waiting.load(Ordering::Relaxed) == 0 {
                sleep(LONGEST_ARRIVAL / 10).await;
            }
        };
        tokio::select! {
            biased;
            frame = read => Ok((frame?, room)),
            () = is_in_the_way => Err(crowded("a large request came too slowly while others waited")),
        }
    }

    /// Waits for the turn of a large batch of writes. The room lasts until they have ended.
    pub async fn replicate(&self, bytes: usize) -> Room {
        take(&self.replicating, bytes.min(REPLICATING_BYTES)).await
    }
}

async fn take(bound: &Arc<Semaphore>, bytes: usize) -> Room {
    Room(bound.clone().acquire_many_owned(bytes as u32).await.expect("it is never closed"))
}

struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
