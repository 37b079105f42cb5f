//! Operating an ensemble: its version, its members and its leader.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::handle::Client;
use super::pending::Pending;
use crate::protocol::{MemberEdit, MemberFields, Order, Reply, Report, Request};
use crate::{Error, Result, ServerId, Status};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The operator's calls. Each returns once it has taken effect, and takes effect once across
/// reconnects and elections. The [`Status`] that some give is the leader's.
///
/// # Errors
/// Besides those of any call:
/// - [`Error::Declined`], with the reason. Nothing has changed.
/// - [`Error::Denied`] if the servers have a superuser, and this client has not logged in as it.
/// - [`Error::NeedsUpgrade`] while the ensemble's version is too old for the call.
///
/// # Cancel safety
/// A call that is dropped may or may not take effect.
#[derive(Clone, Debug)]
pub struct Admin(pub(super) Client);

/// What to change about a member. Whatever is not named stays as it is.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MemberUpdate(MemberFields);

impl MemberUpdate {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the other servers reach it, as `host:port`.
    pub fn peer_address(mut self, address: impl Into<String>) -> Self {
        self.0.peer_address = Some(address.into());
        self
    }

    /// Where clients reach it, as `host:port`.
    pub fn client_address(mut self, address: impl Into<String>) -> Self {
        self.0.client_address = Some(address.into());
        self
    }

    /// Makes it a voter, or an observer.
    pub fn voter(mut self, is_voter: bool) -> Self {
        self.0.is_voter = Some(is_voter);
        self
    }

    fn of(self, id: ServerId) -> Result<MemberFields> {
        let is_wildcard = |address: &&String| {
            address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified())
        };
        match self.0.peer_address.iter().chain(&self.0.client_address).find(is_wildcard) {
            None => Ok(MemberFields { id, ..self.0 }),
            Some(address) => Err(Error::Declined {
                reason: format!("{address} is where a server listens; give where others reach it"),
            }),
        }
    }
}

impl Client {
    /// The calls that operate the ensemble.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }
}

impl Admin {
    /// What the leader says of itself and of every member. This needs no superuser.
    pub async fn status(&self) -> Result<Status> {
        self.order(Order::Describe).await
    }

    /// Raises the ensemble to the newest version that its servers support. There is no way back
    /// but a backup. It is declined while a member is away or too old, and does nothing if done.
    pub async fn finish_upgrade(&self) -> Result<Status> {
        self.order(Order::FinishUpgrade).await
    }

    /// Records a new voter, whose server can then join. It gets its vote once it has caught up,
    /// and other changes are declined until then.
    pub async fn add_voter(&self, id: ServerId, peer: &str, client: &str) -> Result<Status> {
        self.add(id, MemberUpdate::new().peer_address(peer).client_address(client).voter(true))
            .await
    }

    /// Records a new observer, whose server can then join.
    pub async fn add_observer(&self, id: ServerId, peer: &str, client: &str) -> Result<Status> {
        self.add(id, MemberUpdate::new().peer_address(peer).client_address(client)).await
    }

    /// Removes a member, whose server then stops. A leader hands over first. If the member is
    /// still leaving after the connect timeout, the status says so, and the ensemble goes on.
    pub async fn remove_member(&self, id: ServerId) -> Result<Status> {
        self.await_change(id, self.edit(MemberEdit::Remove(id)).await?).await
    }

    /// Changes a member's addresses or role. It waits for a new role as
    /// [`remove_member`](Self::remove_member) does, unless the member has yet to appear.
    pub async fn set_member(&self, id: ServerId, update: MemberUpdate) -> Result<Status> {
        self.await_change(id, self.edit(MemberEdit::Set(update.of(id)?)).await?).await
    }

    /// Hands leadership to a voter. It is declined if that server does not then lead.
    pub async fn lead(&self, id: ServerId) -> Result<Status> {
        self.order(Order::Lead { id, epoch: self.status().await?.epoch }).await
    }

    async fn add(&self, id: ServerId, update: MemberUpdate) -> Result<Status> {
        self.edit(MemberEdit::Add(update.of(id)?)).await
    }

    async fn edit(&self, edit: MemberEdit) -> Result<Status> {
        let token = fastrand::u64(..);
        self.order(Order::EditMembers { token, edits: vec![edit], based_on: None }).await
    }

    async fn await_change(&self, id: ServerId, mut status: Status) -> Result<Status> {
        let deadline = Instant::now() + self.0.shared.connect_timeout;
        let is_due = |status: &Status| {
            let mut changing = status.members.iter().filter(|member| member.change.is_some());
            changing.any(|it| it.id == id && (it.is_voter || it.acknowledged.is_some()))
        };
        while is_due(&status) && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
            status = self.status().await?;
        }
        Ok(status)
    }

    fn order(&self, order: Order) -> Pending<Status> {
        self.submit(order, |reply| match reply {
            Reply::Status(status) => Some(*status),
            _ => None,
        })
    }

    /// `pick` takes the report of the right kind.
    pub(super) fn ask<T: 'static>(
        &self,
        order: Order,
        pick: fn(Report) -> Option<T>,
    ) -> Pending<T> {
        self.submit(order, move |reply| match reply {
            Reply::Report(report) => pick(*report),
            _ => None,
        })
    }

    fn submit<T>(
        &self,
        order: Order,
        finish: impl FnOnce(Reply) -> Option<T> + Send + Sync + 'static,
    ) -> Pending<T> {
        Pending::new(self.0.submit(Request::Order(order), None), |reply| match reply {
            Reply::Declined { reason, .. } => Some(Err(Error::Declined { reason })),
            // The server was too old to be asked, and got a request that only held the place.
            Reply::Done => Some(Err(Error::NeedsUpgrade)),
            reply => finish(reply).map(Ok),
        })
    }
}
