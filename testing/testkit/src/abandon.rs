//! Dropping a future partway, to test its cancel safety.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

/// A future that has had this long is taken to be waiting for good.
const QUIET: Duration = Duration::from_millis(200);

/// Polls `future` `count` times, or until it has gone quiet, and then drops it. Gives its output
/// if it ended first. Raising `count` from 1 drops it at each await point in turn.
pub async fn abandon_after<T>(count: usize, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut polls) = (pin!(future), 0);
    let limited = poll_fn(|context| {
        polls += 1;
        match future.as_mut().poll(context) {
            Poll::Pending if polls < count => Poll::Pending,
            Poll::Pending => Poll::Ready(None),
            ready => ready.map(Some),
        }
    });
    tokio::time::timeout(QUIET, limited).await.ok().flatten()
}
