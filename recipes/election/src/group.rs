//! Who is alive.

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zabra_core::{Acl, Bytes, Client, Op, OwnedNode, Retry, SessionId, path};
use zabra_mirror::View;

use crate::{Error, Observer, Result};

/// Each joining gets a node of its own, so none can be mistaken for that of an earlier session.
const MEMBER_PREFIX: &str = "member-";

/// The processes that have joined at one path and are still alive.
///
/// # Guarantee
/// A member that leaves is gone at once, and one that dies after its session timeout.
#[derive(Clone, Debug)]
pub struct Group {
    client: Client,
    path: String,
    acl: Option<Vec<Acl>>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Names this stay in the group. One who joins later, or again, has a higher id.
    pub id: u64,
    /// The value that it joined with.
    pub value: Bytes,
    /// The session that it belongs to.
    pub session: SessionId,
}

/// A group's members at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Roster {
    /// The members, oldest first.
    pub members: Vec<Member>,
    /// Whether the ensemble is out of reach, so that this is only the last that was known.
    pub is_stale: bool,
}

impl Group {
    /// The group at `path`. Missing nodes are made as containers when someone joins.
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        Self { client: client.clone(), path: path.into(), acl: None }
    }

    /// Gives this ACL to each member's node, and to the group's path and its parents if they
    /// have to be made. Members need to read, create and delete; observers to read.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        self.acl = Some(entries.into());
        self
    }

    /// Joins with `value`, such as a name or an address. A background task joins again
    /// whenever the session expires or the member's node is deleted. The old entry can outlast
    /// that by up to a session timeout.
    ///
    /// # Errors
    /// [`Error::Client`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves no member behind.
    pub async fn join(&self, value: impl AsRef<[u8]>) -> Result<Membership> {
        path::validate(&self.path)?;
        let create = Op::create(path::join(&self.path, MEMBER_PREFIX), value).sequential();
        let create = create.with_container_parents().maybe_acl(self.acl.as_deref());
        let presence = Presence { client: self.client.clone(), create };
        let node = presence.appear().await?;
        let (stop, stopped) = oneshot::channel();
        Ok(Membership { stop, task: tokio::spawn(presence.keep(node, stopped)) })
    }

    /// The members as of now, oldest first.
    ///
    /// # Errors
    /// [`Error::Client`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let roster = self.observe().await?.next().await;
        Ok(roster.ok_or(zabra_core::Error::Closed)?.members)
    }

    /// Follows who is in the group.
    ///
    /// # Errors
    /// [`Error::Client`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves no watch behind.
    pub async fn observe(&self) -> Result<Observer<Roster>> {
        Observer::new(&self.client, &self.path, roster).await
    }
}

fn roster(view: &View, path: &str) -> Roster {
    let nodes = view.children(path).filter(|(name, _)| name.starts_with(MEMBER_PREFIX));
    let mut members: Vec<Member> = nodes
        .filter_map(|(_, node)| {
            let session = node.ephemeral_owner?;
            Some(Member { id: node.czxid.0, value: node.data.clone(), session })
        })
        .collect();
    members.sort_by_key(|member| member.id);
    Roster { members, is_stale: view.is_stale() }
}

/// A place in a group. Dropping it leaves.
#[derive(Debug)]
#[must_use = "dropping this leaves the group"]
pub struct Membership {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Membership {
    /// Leaves, and waits until that is done.
    ///
    /// # Errors
    /// [`Error::Client`], also with whatever had made joining again
    /// impossible.
    ///
    /// # Cancel safety
    /// The member leaves all the same.
    pub async fn leave(self) -> Result<()> {
        drop(self.stop);
        self.task.await.unwrap_or(Err(zabra_core::Error::Closed.into()))
    }
}

struct Presence {
    client: Client,
    create: Op,
}

impl Presence {
    async fn appear(&self) -> Result<OwnedNode> {
        let (_, node) = self.client.session().await?.multi_owned([self.create.clone()]).await?;
        Ok(node)
    }

    async fn keep(self, mut node: OwnedNode, mut stopped: oneshot::Receiver<()>) -> Result<()> {
        loop {
            let retry = Retry::new(&self.client, format!("stay in the group as {:?}", node.path()));
            let renewed = tokio::select! {
                _ = &mut stopped => break,
                renewed = retry.run(Error::is_transient, || self.renew(&node)) => renewed,
            };
            node = renewed.inspect_err(|error| match error {
                Error::Client(zabra_core::Error::Closed) => {}
                error => tracing::error!(%error, "cannot join the group again"),
            })?;
        }
        match node.delete().await {
            Ok(()) | Err(zabra_core::Error::SessionExpired { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits until `node` is gone, and makes another.
    async fn renew(&self, node: &OwnedNode) -> Result<OwnedNode> {
        use zabra_core::Error::SessionExpired;
        loop {
            match node.session().exists(node.path()).watch().await {
                Ok((Some(stat), changed)) if stat.czxid == node.created().stat.czxid => {
                    drop(changed.await);
                }
                Ok(_) | Err(SessionExpired { .. }) => return self.appear().await,
                Err(error) => return Err(error.into()),
            }
        }
    }
}
