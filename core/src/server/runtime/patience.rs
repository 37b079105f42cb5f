//! A time limit for what seldom has to wait.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

/// Fails with [`io::ErrorKind::TimedOut`] if `work` takes longer than `patience`. Unlike tokio's
/// `timeout`, it costs nothing if the work is done at once. As cancel safe as `work`.
pub async fn within<T>(
    patience: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let mut work = pin!(work);
    match poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
        Poll::Ready(done) => done,
        Poll::Pending => tokio::time::timeout(patience, work).await?,
    }
}
