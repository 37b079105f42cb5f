//! The barriers, on real ensembles.

mod double;
mod single;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

const PATH: &str = "/barriers/reindex";
/// For sessions that must outlast any stall of the machine.
const LONG: Duration = Duration::from_secs(30);
/// For sessions that a test lets expire.
const SHORT: Duration = Duration::from_secs(3);

/// Polls `future` `count` times, or until it has gone quiet, and then drops it.
async fn abandon_after<T>(count: usize, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut polls) = (pin!(future), 0);
    let limited = poll_fn(|context| {
        polls += 1;
        match future.as_mut().poll(context) {
            Poll::Pending if polls < count => Poll::Pending,
            Poll::Pending => Poll::Ready(None),
            ready => ready.map(Some),
        }
    });
    tokio::time::timeout(Duration::from_millis(200), limited).await.ok().flatten()
}
