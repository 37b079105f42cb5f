//! Waiting on conditions, with a deadline that a loaded machine can meet.

use std::time::Duration;

/// How long anything may take before a test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Awaits `future`.
///
/// # Panics
/// After [`PATIENCE`], naming `what` was awaited.
pub async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    match tokio::time::timeout(PATIENCE, future).await {
        Ok(value) => value,
        Err(_) => panic!("waited {PATIENCE:?} in vain: {what}"),
    }
}

/// Asks `is_true` again and again until it holds.
///
/// # Panics
/// After [`PATIENCE`], naming `what` was awaited.
pub async fn eventually(what: &str, mut is_true: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !is_true().await {
            pause().await;
        }
    })
    .await;
}

pub(crate) async fn pause() {
    tokio::time::sleep(POLL_INTERVAL).await;
}
