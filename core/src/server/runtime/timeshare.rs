//! Shares a thread between a server's clients and everything else.
//!
//! One thread runs every ready task once before it returns to any. Thousands of connections
//! that are ready together, to be read or to be closed, would hold up the heartbeats. A pool keeps
//! no such order, so the replica and its links must not share one with clients.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

/// What all connections together may take before the other ready tasks have run.
const SLICE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Timeshare {
    spent_nanos: AtomicU64,
    is_pausing: AtomicBool,
}

impl Timeshare {
    /// Runs a connection within the slices. It must have a task of its own.
    pub async fn run<F: Future>(self: Arc<Self>, mut connection: Pin<Box<F>>) -> F::Output {
        let mut pause = None;
        poll_fn(|context| {
            drop(pause.take());
            if self.spent_nanos.load(Ordering::Relaxed) >= SLICE.as_nanos() as u64 {
                if !self.is_pausing.swap(true, Ordering::Relaxed) {
                    pause = Some(Pause(&self));
                }
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let began = Instant::now();
            let polled = connection.as_mut().poll(context);
            self.spent_nanos.fetch_add(began.elapsed().as_nanos() as u64, Ordering::Relaxed);
            polled
        })
        .await
    }
}

/// Held by the first connection that found the slice used up. By its next turn all other ready
/// tasks have had one, and the next slice begins.
struct Pause<'a>(&'a Timeshare);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.spent_nanos.store(0, Ordering::Relaxed);
        self.0.is_pausing.store(false, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn another_task_gets_between_a_crowd_which_keeps_its_order() {
        let (share, order) = (Arc::<Timeshare>::default(), Arc::new(Mutex::new(Vec::new())));
        let mut tasks = JoinSet::new();
        for name in ["first", "second", "third"] {
            let (spender, order) = (share.clone(), order.clone());
            tasks.spawn(share.clone().run(Box::pin(async move {
                spender.spent_nanos.fetch_add(SLICE.as_nanos() as u64, Ordering::Relaxed);
                order.lock().unwrap().push(name);
            })));
        }
        let seen = order.clone();
        tasks.spawn(async move { seen.lock().unwrap().push("heartbeat") });
        tasks.join_all().await;
        assert_eq!(*order.lock().unwrap(), ["first", "heartbeat", "second", "third"]);
    }
}
