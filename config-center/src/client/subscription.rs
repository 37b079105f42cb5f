//! The releases that are meant for one instance, and its answers to them.

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use zabra_core::Retry;

use super::Config;
use super::answers::Answers;
use crate::access::{Access, login_of};
use crate::feed::Feed;
use crate::feed::Head;
use crate::receipt::Reporter;
use crate::{Error, Receipt, Result, Right, Snapshot, layout};

/// The releases that are meant for one instance, from [`Config::follow`].
///
/// Answer each with [`applied`](Self::applied) or [`rejected`](Self::rejected); until then the
/// instance shows as pending. Dropping this takes the instance off the list.
pub struct Follower {
    config: Config,
    snapshots: watch::Receiver<Option<Snapshot>>,
    first_failure: Option<oneshot::Receiver<Error>>,
    answers: Arc<Mutex<Answers>>,
    task: AbortHandle,
}

impl Follower {
    pub(super) fn start(config: Config, file: Option<&str>) -> Self {
        let (sender, snapshots) = watch::channel(None);
        let (fail, first_failure) = oneshot::channel();
        let answers = Arc::<Mutex<Answers>>::default();
        let task = run(config.clone(), file.map(str::to_owned), answers.clone(), sender, fail);
        let task = tokio::spawn(task).abort_handle();
        Self { config, snapshots, first_failure: Some(first_failure), answers, task }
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
        lock(&self.answers).apply(&self.config.client, snapshot);
    }

    /// Reports that the instance cannot use `snapshot`.
    ///
    /// The secrets of `snapshot`, and of the one applied last, are taken out of `reason`, as are
    /// colour codes. Of a reason over 1 KiB, the end is kept.
    pub fn rejected(&self, snapshot: &Snapshot, reason: impl Display) {
        let Config { client, scope, .. } = &self.config;
        let (reason, _receipts) = lock(&self.answers).reject(client, snapshot, &reason.to_string());
        tracing::warn!(%scope, release = snapshot.release(), ?reason, "rejected a release");
        #[cfg(feature = "publish")]
        for (scope, receipt) in _receipts.into_iter().filter(|_| snapshot.is_canary()) {
            // This fails without the right to publish, and then the service does it.
            let store = crate::Store::new(client);
            tokio::spawn(async move { store.abort_if_rejected(&scope, &receipt).await.ok() });
        }
    }

    /// Takes note of what the instance uses, without reporting it.
    pub(super) fn runs(&self, snapshot: &Snapshot) {
        lock(&self.answers).running = Some(snapshot.clone());
    }
}

fn lock(answers: &Mutex<Answers>) -> MutexGuard<'_, Answers> {
    answers.lock().unwrap_or_else(PoisonError::into_inner)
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
    answers: Arc<Mutex<Answers>>,
    snapshots: watch::Sender<Option<Snapshot>>,
    fail: oneshot::Sender<Error>,
) {
    let Config { client, scope, keys, .. } = &config;
    let (mut fail, mut retry) = (Some(fail), Retry::new(client, format!("read {scope}")));
    let (instance, mut feed) = loop {
        let open = async { Ok((config.identify().await?, Feed::open(client, scope).await?)) };
        let pause = match (open.await, fail.take()) {
            (Ok(opened), _) => break opened,
            (Err(error), Some(fail)) => {
                let _ = fail.send(error);
                continue;
            }
            (Err(error), None) => retry.after(error),
        };
        let Ok(()) = pause.await else { return };
    };
    let login = login_of(client).await.unwrap_or_default();
    let blank = Receipt { login, ..Receipt::new(instance.clone(), "native", file.as_deref()) };
    let mut reporters = Vec::new();
    for part in feed.state().snapshot(Some(&instance), keys).by_app() {
        let scope = part.own.scope.clone();
        reporters.push((scope.clone(), Reporter::register(client, &scope, blank.clone()).await));
    }
    {
        let mut answers = lock(&answers);
        answers.blank = Some(blank);
        answers.reporters.extend(reporters);
    }
    let follow = async {
        loop {
            let next = feed.state().snapshot(Some(&instance), keys);
            lock(&answers).stable = next.is_canary().then(|| feed.state().snapshot(None, keys));
            snapshots.send_if_modified(|last| {
                // Numbers alone can repeat, after an ensemble is restored from a backup.
                let is_same =
                    |it: &Snapshot| it.edition() == next.edition() && it.has_same_files(&next);
                let is_new = !last.as_ref().is_some_and(is_same);
                *last = Some(next);
                is_new
            });
            if feed.advance().await.is_err() {
                return;
            }
        }
    };
    let warn = Retry::new(client, "follow the tokens").run(|_| true, || warn_if_shut_out(&config));
    tokio::select! {
        () = follow => {}
        _ = warn => {}
    }
}

/// The ensemble sends no events to a client that may not read, so nothing else would tell.
async fn warn_if_shut_out(Config { client, scope, .. }: &Config) -> Result<()> {
    let mut changes = client.watch(layout::ACCESS).await?;
    loop {
        changes.next().await?;
        let (access, login) = (Access::read(client).await?, client.identities().await?);
        if access.holder(&login).is_some_and(|token| token.allows(Right::View, scope)) {
            continue;
        }
        // The ACLs follow the tokens a moment later, and never bind the superuser.
        for _ in 0..60 {
            if Head::read(client, scope).await.is_err_and(|error| error.is_denied()) {
                tracing::error!(
                    %scope,
                    "this instance may no longer read its configuration, as access control is on \
                     and it has no valid token; it keeps its last release until restarted with one"
                );
                break;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
