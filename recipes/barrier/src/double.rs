//! Gathering the members of a round.
//!
//! The version of the child `rounds` is the number of the round that is gathering. Its members
//! are the children of `rounds/N/present`. The last to come raises the version in the write that
//! adds it, and only if all the others are still there.

use zabra_core::Error::{ConditionFailed, NoNode};
use zabra_core::{Acl, Child, Client, Condition, Op, OwnedNode, Session, path};

use crate::round::{Places, ROUNDS, Round};
use crate::{Error, Result, create};

/// Every member then fits in one page of a listing.
const MAX_MEMBERS: u32 = 4000;

/// A meeting point at which a set number of members start together and finish together.
///
/// It can be used round after round. Whoever comes once a round is full waits for the next,
/// which starts as soon as it is full in turn.
#[derive(Clone, Debug)]
pub struct DoubleBarrier {
    client: Client,
    path: String,
    members: u32,
    acl: Option<Vec<Acl>>,
}

impl DoubleBarrier {
    /// The barrier at `path`, for rounds of 1 to 4,000 members. Every member must give the same
    /// number.
    pub fn new(client: &Client, path: impl Into<String>, members: u32) -> Self {
        Self { client: client.clone(), path: path.into(), members, acl: None }
    }

    /// Gives this ACL to every node that the barrier makes. Members need to read, write, create
    /// and delete.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        self.acl = Some(entries.into());
        self
    }

    /// Waits until the round is full. A member who dies while waiting is not counted once its
    /// session has timed out, so the others wait for one more.
    ///
    /// # Errors
    /// [`Error::BadSize`], [`Error::Mismatch`], [`Error::Lost`]; [`Error::Client`], with
    /// `SessionExpired` if the session ends first.
    ///
    /// # Cancel safety
    /// Dropping the future withdraws. If the round had just filled, that counts as dying in it.
    pub async fn enter(&self) -> Result<Round> {
        let members = self.members;
        if !(1..=MAX_MEMBERS).contains(&members) {
            return Err(Error::BadSize { path: self.path.clone(), members, limit: MAX_MEMBERS });
        }
        path::validate(&self.path)?;
        let session = self.client.session().await?;
        let (places, node) = loop {
            if let Some(joined) = self.try_join(&session).await? {
                break joined;
            }
        };
        loop {
            let counter = session.exists(self.counter()).watch();
            let own = session.exists(node.path()).send();
            let ((counter, started), own) = (counter.await?, own.await?);
            if own.is_none_or(|own| own.czxid != node.created().stat.czxid) {
                return Err(Error::Lost { path: self.path.clone() });
            }
            if counter.is_some_and(|counter| counter.version > places.number) {
                return Ok(Round::new(places, node, members, self.acl.clone()));
            }
            started.await?;
        }
    }

    /// `None` if others changed the barrier meanwhile.
    async fn try_join(&self, session: &Session) -> Result<Option<(Places, OwnedNode)>> {
        let Some(counter) = session.exists(self.counter()).await? else {
            session.ensure(create(self.counter(), &self.acl).with_parents()).await?;
            return Ok(None);
        };
        let places = Places::new(&self.path, counter.version);
        let others = u64::from(self.members) - 1;
        let mut ops = Vec::new();
        let limit = match self.everyone_else(session, &places).await? {
            Some(present) => {
                ops.push(Op::set(self.counter(), []).if_version(places.number));
                let paths = present.iter().map(|member| path::join(&places.present, &member.name));
                ops.extend(paths.map(|path| Op::check(path, Condition::Exists)));
                others + 1
            }
            None => {
                ops.push(Op::check(self.counter(), Condition::Version(places.number)));
                others
            }
        };
        let own = create(path::join(&places.present, &self.prefix()), &self.acl);
        ops.push(own.sequential().with_container_parents());
        ops.push(Op::check(&places.present, Condition::MaxChildren(limit)));
        match session.multi_owned(ops).await {
            Ok((_, node)) => Ok(Some((places, node))),
            Err(ConditionFailed { .. } | NoNode { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The other members, if only this one is missing.
    async fn everyone_else(
        &self,
        session: &Session,
        places: &Places,
    ) -> Result<Option<Vec<Child>>> {
        let others = self.members - 1;
        let (_, count) = self.present(session, places, 1).await?;
        if count < u64::from(others) {
            return Ok(None);
        }
        let (present, _) = self.present(session, places, self.members).await?;
        Ok(Some(present).filter(|present| present.len() >= others as usize))
    }

    /// The first `limit` members, and how many there are in all.
    async fn present(
        &self,
        session: &Session,
        places: &Places,
        limit: u32,
    ) -> Result<(Vec<Child>, u64)> {
        let page = match session.list(&places.present).limit(limit).await {
            Err(NoNode { .. }) => return Ok((Vec::new(), 0)),
            page => page?,
        };
        let prefix = self.prefix();
        if let Some(odd) = page.children.iter().find(|member| !member.name.starts_with(&prefix)) {
            let (path, node) = (self.path.clone(), odd.name.clone());
            return Err(Error::Mismatch { path, members: self.members, node });
        }
        Ok((page.children, page.parent.num_children))
    }

    fn counter(&self) -> String {
        path::join(&self.path, ROUNDS)
    }

    fn prefix(&self) -> String {
        format!("one-of-{}-", self.members)
    }
}
