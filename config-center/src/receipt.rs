//! What instances report, and the task that keeps it in the ensemble.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use zabra_core::{Client, OwnedNode};

use crate::access::Access;
use crate::feed::RETRY_PAUSE;
use crate::{Error, Result, Scope, Snapshot, layout};

/// Receipts wait this long, so that writing them does not hold up the release on its way to
/// the other instances, and a burst of releases costs one write.
const HOLD_BACK: Duration = Duration::from_millis(100);

/// One running copy of an application.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Instance {
    /// What it calls itself.
    pub name: String,
    /// Its IP address, if that is known.
    pub address: Option<IpAddr>,
    /// The labels that canaries can choose it by.
    pub labels: Vec<String>,
}

/// What an instance did with a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It is using it.
    Applied,
    /// It refused it, and keeps what it had.
    Rejected,
    /// It got it over HTTP, which tells nothing of what it did then.
    Fetched,
    /// It has started, and has not judged a release yet.
    #[serde(other)]
    Starting,
}

/// An instance's word on the last release that it got. It lasts as long as the instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// Who reports.
    pub instance: Instance,
    /// `native`, `apollo`, `spring` or `http`.
    pub protocol: String,
    /// The file that it reads, unless it reads them all.
    pub file: Option<String>,
    /// The environment's release.
    pub release: u64,
    /// The release of `default` beneath that.
    pub default_release: u64,
    /// What it did with them.
    pub verdict: Verdict,
    /// Why it rejected them.
    pub reason: Option<String>,
    /// When, in Unix milliseconds by the reporter's clock.
    pub time: u64,
}

impl Receipt {
    pub(crate) fn new(instance: Instance, protocol: &str, file: Option<&str>) -> Self {
        Self {
            instance,
            protocol: protocol.to_owned(),
            file: file.map(str::to_owned),
            release: 0,
            default_release: 0,
            verdict: Verdict::Starting,
            reason: None,
            time: layout::now(),
        }
    }

    pub(crate) fn on(self, snapshot: &Snapshot, verdict: Verdict) -> Self {
        let (release, default_release) = (snapshot.release(), snapshot.default_release());
        Self { release, default_release, verdict, time: layout::now(), ..self }
    }
}

/// Keeps some receipts in an ephemeral node, from session to session, until it is dropped.
pub(crate) struct Reporter(watch::Sender<Vec<Receipt>>);

impl Reporter {
    /// Creates the node, so that the instance is listed once this returns.
    pub async fn register(client: &Client, scope: &Scope, receipts: Vec<Receipt>) -> Self {
        let node = create(client, scope, &layout::encode(&receipts)).await.ok();
        Self::start(client, scope, receipts, node)
    }

    pub fn start(
        client: &Client,
        scope: &Scope,
        first: Vec<Receipt>,
        node: Option<OwnedNode>,
    ) -> Self {
        let (sender, receipts) = watch::channel(first);
        tokio::spawn(keep(client.clone(), scope.clone(), receipts, node));
        Self(sender)
    }

    pub fn report(&self, receipts: Vec<Receipt>) {
        self.0.send_replace(receipts);
    }
}

async fn keep(
    client: Client,
    scope: Scope,
    mut receipts: watch::Receiver<Vec<Receipt>>,
    mut node: Option<OwnedNode>,
) {
    let mut has_warned = false;
    loop {
        if let Some(held) = &node {
            tokio::select! {
                _ = receipts.changed() => {}
                () = held.session().ended() => {}
            }
            tokio::time::sleep(HOLD_BACK).await;
        }
        if receipts.has_changed().is_err() {
            return;
        }
        let data = layout::encode(&*receipts.borrow_and_update());
        if let Some(held) = &node
            && held.session().set(held.path(), &data).await.is_ok()
        {
            continue;
        }
        node = match create(&client, &scope, &data).await {
            Ok(node) => Some(node),
            Err(Error::Client(zabra_core::Error::Closed)) => return,
            Err(error) => {
                if error.is_denied() && !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%scope, %error, "cannot leave receipts until the first release");
                }
                tokio::time::sleep(RETRY_PAUSE * if error.is_denied() { 10 } else { 1 }).await;
                None
            }
        };
    }
}

async fn create(client: &Client, scope: &Scope, data: &[u8]) -> Result<OwnedNode> {
    let directory = layout::instances(scope);
    let access = Access::read(client).await?;
    access.make_directory(client, &directory).await?;
    let create = access.create(&format!("{directory}/"), data).sequential();
    Ok(client.session().await?.multi_owned([access.unchanged(), create]).await?.1)
}
