//! The releases that are meant for one instance, and its answers to them.

use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};

use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use super::Config;
use crate::feed::{Feed, RETRY_PAUSE};
use crate::limits::MAX_COMMENT_BYTES;
use crate::receipt::Reporter;
use crate::{Error, Receipt, Result, Snapshot, Verdict};

/// The releases that are meant for one instance, from [`Config::follow`].
///
/// Answer each with [`applied`](Self::applied) or [`rejected`](Self::rejected); until then the
/// instance shows as pending. Dropping this takes the instance off the list.
pub struct Follower {
    config: Config,
    snapshots: watch::Receiver<Option<Snapshot>>,
    first_failure: Option<oneshot::Receiver<Error>>,
    registration: Arc<OnceLock<(Receipt, Reporter)>>,
    task: AbortHandle,
}

impl Follower {
    pub(super) fn start(config: Config, file: Option<&str>) -> Self {
        let (sender, snapshots) = watch::channel(None);
        let (fail, first_failure) = oneshot::channel();
        let registration = Arc::new(OnceLock::new());
        let task = run(config.clone(), file.map(str::to_owned), registration.clone(), sender, fail);
        let task = tokio::spawn(task).abort_handle();
        Self { config, snapshots, first_failure: Some(first_failure), registration, task }
    }

    /// Gives the current release, and after that waits for a later one. A slow reader skips to
    /// the latest.
    ///
    /// # Errors
    /// [`Error::Client`] or [`Error::Unreadable`], once, if the first attempt to read fails. The
    /// follower keeps trying, so call again to wait for it. Later it fails only when the client
    /// is closed.
    ///
    /// # Cancel safety
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Snapshot> {
        if let Some(failure) = &mut self.first_failure {
            let failure = failure.await;
            self.first_failure = None;
            if let Ok(error) = failure {
                return Err(error);
            }
        }
        let snapshot = match self.snapshots.changed().await {
            Ok(()) => self.snapshots.borrow_and_update().clone(),
            Err(_) => None,
        };
        snapshot.ok_or(zabra_core::Error::Closed.into())
    }

    /// Reports that the instance now uses `snapshot`.
    pub fn applied(&self, snapshot: &Snapshot) {
        self.report(snapshot, Verdict::Applied, None);
    }

    /// Reports that the instance cannot use `snapshot`. Its secrets are taken out of `reason`.
    pub fn rejected(&self, snapshot: &Snapshot, reason: impl Display) {
        let mut reason = snapshot.scrub(reason.to_string());
        reason.truncate(reason.floor_char_boundary(MAX_COMMENT_BYTES));
        tracing::warn!(scope = %self.config.scope, release = snapshot.release(), ?reason, "rejected a release");
        let _receipt = self.report(snapshot, Verdict::Rejected, Some(reason));
        #[cfg(feature = "publish")]
        if let Some(receipt) = _receipt.filter(|_| snapshot.is_canary()) {
            // This fails without the right to publish, and then the service does it.
            let (store, scope) =
                (crate::Store::new(&self.config.client), self.config.scope.clone());
            tokio::spawn(async move { store.abort_if_rejected(&scope, &receipt).await.ok() });
        }
    }

    fn report(
        &self,
        snapshot: &Snapshot,
        verdict: Verdict,
        reason: Option<String>,
    ) -> Option<Receipt> {
        let (blank, reporter) = self.registration.get()?;
        let receipt = Receipt { reason, ..blank.clone().on(snapshot, verdict) };
        reporter.report(vec![receipt.clone()]);
        Some(receipt)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("scope", &self.config.scope).finish_non_exhaustive()
    }
}

async fn run(
    config: Config,
    file: Option<String>,
    registration: Arc<OnceLock<(Receipt, Reporter)>>,
    snapshots: watch::Sender<Option<Snapshot>>,
    fail: oneshot::Sender<Error>,
) {
    let Config { client, scope, keys, .. } = &config;
    let mut fail = Some(fail);
    let (instance, mut feed) = loop {
        let open = async { Ok((config.identify().await?, Feed::open(client, scope).await?)) };
        match (open.await, fail.take()) {
            (Ok(opened), _) => break opened,
            (Err(Error::Client(zabra_core::Error::Closed)), _) => return,
            (Err(error), Some(fail)) => drop(fail.send(error)),
            (Err(error), None) => tracing::debug!(%scope, %error, "will read again"),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    };
    let blank = Receipt::new(instance.clone(), "native", file.as_deref());
    let reporter = Reporter::register(client, scope, vec![blank.clone()]).await;
    registration.get_or_init(|| (blank, reporter));
    loop {
        let next = feed.state().snapshot(Some(&instance), keys);
        snapshots.send_if_modified(|last| {
            let is_new = !last.as_ref().is_some_and(|last| is_same(last, &next));
            *last = Some(next);
            is_new
        });
        if feed.advance().await.is_err() {
            return;
        }
    }
}

/// Numbers alone can repeat, after an ensemble is restored from a backup.
fn is_same(a: &Snapshot, b: &Snapshot) -> bool {
    a.layers().zip(b.layers()).all(|(a, b)| a.release == b.release && a.files == b.files)
}
