//! What instances report, and the task that keeps it in the ensemble.

use std::future::pending;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use zabra_core::{Client, Condition, Event, EventKind, Op, OwnedNode, Retry, Watcher};

use crate::access::{Access, lost_race};
use crate::{Result, Scope, Snapshot, layout};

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
    /// While it rejects them, what it uses instead, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running: Option<Running>,
    /// The environments, as `APP/ENV`, whose releases the rejection is put down to; none if that
    /// is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blamed: Vec<String>,
    /// What it rejected before it applied these, such as a canary that was then aborted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_rejection: Option<Rejection>,
    /// The name of the token that it logged in with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
}

/// The releases that an instance uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Running {
    /// The environment's release.
    pub release: u64,
    /// The release of `default` beneath that.
    pub default_release: u64,
}

/// Releases that an instance refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The environment's release.
    pub release: u64,
    /// The release of `default` beneath that.
    pub default_release: u64,
    /// Why.
    pub reason: String,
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
            running: None,
            blamed: Vec::new(),
            last_rejection: None,
            login: None,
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
    pub async fn register(client: &Client, scope: &Scope, receipt: Receipt) -> Self {
        let name = layout::digest(&layout::encode(&(&receipt.instance, &receipt.file)));
        let seat = format!("{}/{name}", layout::instances(scope));
        let seat = client.watch(&seat).await.ok().map(|changes| (seat, changes));
        let mut keeper = Keeper { client: client.clone(), scope: scope.clone(), node: None, seat };
        let _ = keeper.write(&layout::encode(&[&receipt])).await;
        keeper.spawn(vec![receipt])
    }

    pub fn start(client: &Client, scope: &Scope, first: Vec<Receipt>) -> Self {
        Keeper { client: client.clone(), scope: scope.clone(), node: None, seat: None }.spawn(first)
    }

    pub fn report(&self, receipts: Vec<Receipt>) {
        self.0.send_replace(receipts);
    }
}

struct Keeper {
    client: Client,
    scope: Scope,
    node: Option<OwnedNode>,
    /// The path that stands for the instance, and its changes. An instance that starts again takes
    /// it from its dead self, and so is listed once. A namesake that is alive notices, and moves
    /// to a numbered node.
    seat: Option<(String, Watcher)>,
}

impl Keeper {
    fn spawn(self, first: Vec<Receipt>) -> Reporter {
        let (sender, receipts) = watch::channel(first);
        tokio::spawn(self.run(receipts));
        Reporter(sender)
    }

    async fn run(mut self, mut receipts: watch::Receiver<Vec<Receipt>>) {
        let mut retry = Retry::new(&self.client, format!("leave receipts in {}", self.scope));
        loop {
            if let Some(held) = &self.node {
                let may_be_gone = async {
                    let Some((_, changes)) = &mut self.seat else { return pending().await };
                    let is_set =
                        |events: Vec<Event>| events.iter().all(|it| it.kind == EventKind::Changed);
                    while changes.next().await.is_ok_and(is_set) {}
                };
                tokio::select! {
                    _ = receipts.changed() => tokio::time::sleep(HOLD_BACK).await,
                    () = held.session().ended() => {}
                    () = may_be_gone => {}
                }
            }
            if receipts.has_changed().is_err() {
                return;
            }
            let data = layout::encode(&*receipts.borrow_and_update());
            match self.write(&data).await.map_err(|error| retry.after(error)) {
                Ok(()) => retry.reset(),
                Err(pause) => {
                    let Ok(()) = pause.await else { return };
                }
            }
        }
    }

    async fn write(&mut self, data: &[u8]) -> Result<()> {
        if let Some(held) = &self.node {
            match held.session().multi([held.check(), Op::set(held.path(), data)]).await {
                Ok(_) => return Ok(()),
                // An instance that was shut out stays listed, so that its operator sees it.
                Err(error @ zabra_core::Error::Denied { .. }) => return Err(error.into()),
                Err(error) if !error.is_transient() => self.seat = None,
                Err(_) => {}
            }
        }
        self.node = None;
        match self.create(data).await {
            Err(error) if lost_race(&error) && self.seat.take().is_some() => {
                self.create(data).await
            }
            outcome => outcome,
        }
    }

    async fn create(&mut self, data: &[u8]) -> Result<()> {
        let (client, directory) = (&self.client, layout::instances(&self.scope));
        let access = Access::read(client).await?;
        access.make_directory(client, &directory).await?;
        let mut ops = vec![access.unchanged()];
        match &self.seat {
            Some((path, _)) => {
                let taken = client.exists(path).await?;
                ops.extend(
                    taken.map(|it| Op::delete(path).only_if(Condition::CreatedAt(it.czxid))),
                );
                ops.push(access.create(path, data));
            }
            None => ops.push(access.create(&format!("{directory}/"), data).sequential()),
        }
        self.node = Some(client.session().await?.multi_owned(ops).await?.1);
        Ok(())
    }
}
