//! Carrying on through outages and expired sessions.

use std::time::Duration;

use futures_util::FutureExt;
use zabra_core::Client;

use crate::{Error, Result};

/// Keeps a fault that shows at once from becoming a busy loop.
const PAUSE: Duration = Duration::from_millis(100);

/// Waits until another attempt makes sense after `error`, or gives the error back if none will.
pub(crate) async fn recover(client: &Client, error: Error) -> Result<()> {
    match &error {
        Error::Lost { .. } => {}
        Error::Client(cause) if cause.is_transient() => {}
        _ => return Err(error),
    }
    tokio::time::sleep(PAUSE).await;
    // Only a client that is tied to one session offers a session that has ended.
    let session = client.session().now_or_never().and_then(Result::ok);
    if session.is_some_and(|session| session.ended().now_or_never().is_some()) {
        return Err(error);
    }
    tracing::warn!(%error, "trying again");
    Ok(())
}
