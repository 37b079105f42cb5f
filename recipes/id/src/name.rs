//! Where a name lives in the tree, and how it is created and deleted.
//!
//! A deleted name keeps its node, with a tombstone as the value: any client would create a
//! missing one anew, and repeat its IDs. The value of a kind's node counts its tombstones.

use zabra_core::{Acl, Client, Condition, Error as ClientError, Node, Op, Retry, path};

use crate::{Error, Result};

const ROOT: &str = "/zabra/id";
const MAX_NAME_BYTES: usize = 128;
const TOMBSTONE: &str = "deleted after ";

/// How often a conditional write is tried. Each failure is another client's success.
pub(crate) const MAX_ATTEMPTS: u32 = 64;

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub client: Client,
    pub text: String,
    pub acl: Option<Vec<Acl>>,
    /// It is not created if its kind has this many names already.
    pub max_names: Option<u64>,
    /// Whether drawing an ID creates it.
    pub is_made_by_use: bool,
    parent: String,
}

impl Name {
    pub fn new(client: &Client, kind: &str, text: String) -> Self {
        let parent = path::join(ROOT, kind);
        Self {
            client: client.clone(),
            text,
            acl: None,
            max_names: None,
            is_made_by_use: true,
            parent,
        }
    }

    pub fn path(&self) -> Result<String> {
        let bad = |reason| Error::BadName { name: self.text.clone(), reason };
        match path::validate_name(&self.text) {
            Err(ClientError::BadPath { reason, .. }) => Err(bad(reason)),
            Err(error) => Err(error.into()),
            Ok(()) if self.text.len() > MAX_NAME_BYTES => Err(bad("shorten it to 128 bytes")),
            // "orders " would be a second counter that repeats the IDs of "orders".
            Ok(()) if self.text.trim() != self.text => Err(bad("remove the spaces around it")),
            Ok(()) => Ok(path::join(&self.parent, &self.text)),
        }
    }

    /// A step that creates a node with this name's ACL.
    pub fn create_op(&self, path: &str, data: &[u8]) -> Op {
        Op::create(path, data).maybe_acl(self.acl.as_deref())
    }

    /// Paces the attempts to reserve IDs of this name.
    pub fn retry(&self) -> Retry {
        Retry::new(&self.client, format!("reserve IDs of {:?}", self.text))
    }

    /// Runs `call` again in the next session if its own expired. That suits any write whose
    /// double effect is only a gap.
    pub async fn across_sessions<T, F>(&self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let is_expiry = |e: &Error| matches!(e, Error::Client(ClientError::SessionExpired { .. }));
        self.retry().at_most(2).run(is_expiry, call).await
    }

    /// The steps that replace the value at `version` by a tombstone that remembers `last`.
    pub fn bury(&self, version: u64, last: u64) -> Result<[Op; 2]> {
        let tombstone = Op::set(self.path()?, format!("{TOMBSTONE}{last}"));
        Ok([tombstone.if_version(version), Op::add(&self.parent, 1)])
    }

    /// The steps that replace the tombstone at `version` by `data`.
    pub fn revive(&self, version: u64, data: &[u8]) -> Result<[Op; 2]> {
        Ok([Op::set(self.path()?, data).if_version(version), Op::add(&self.parent, -1)])
    }

    /// Gives back the value of the name's node, unless that is a tombstone.
    pub fn unless_deleted<'a>(&self, data: &'a [u8]) -> Result<&'a [u8]> {
        match read_tombstone(data) {
            Some(_) => Err(Error::Deleted { name: self.text.clone() }),
            None => Ok(data),
        }
    }

    /// The name's node as of now, unless it is missing or deleted.
    pub async fn living(&self) -> Result<Option<Node>> {
        match self.client.get(self.path()?).linearizable().await {
            Err(ClientError::NoNode { .. }) => Ok(None),
            node => Ok(Some(node?).filter(|node| read_tombstone(&node.data).is_none())),
        }
    }

    /// Creates the name's node and its empty `children` at once, unless the name exists.
    pub async fn create(&self, data: &[u8], children: &[&str]) -> Result<()> {
        let path = self.path()?;
        // The parents are shared by all names, so they do not get this one's ACL.
        self.client.ensure(Op::create(&self.parent, "").with_parents()).await?;
        let limit = self.max_names.unwrap_or(u64::MAX);
        let mut ops = vec![self.create_op(&path, data)];
        ops.extend(children.iter().map(|child| self.create_op(&path::join(&path, child), &[])));
        if self.max_names.is_some() {
            let deleted = read_number(&self.parent, &self.client.get(&self.parent).await?.data)?;
            let room = Condition::MaxChildren(limit.saturating_add(deleted));
            ops.push(Op::check(&self.parent, room));
        }
        match self.client.multi(ops).await {
            Ok(_) | Err(ClientError::NodeExists { .. }) => Ok(()),
            Err(ClientError::ConditionFailed { .. }) => {
                Err(Error::TooManyNames { name: self.text.clone(), limit })
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The last number that a deleted name had reserved. A tombstone is too long to be a counter.
pub(crate) fn read_tombstone(data: &[u8]) -> Option<u64> {
    str::from_utf8(data).ok()?.strip_prefix(TOMBSTONE)?.parse().ok()
}

/// Reads the value of a counter or a ceiling.
pub(crate) fn read_number(path: &str, data: &[u8]) -> Result<u64> {
    let number = if data.is_empty() { Ok(0) } else { data.try_into().map(i64::from_be_bytes) };
    number.ok().and_then(|number| number.try_into().ok()).ok_or_else(|| Error::Unreadable {
        path: path.to_owned(),
        reason: "its value is not an eight-byte number of zero or more".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_deleted_name_leaves_room_for_another() {
        let ensemble = zabra_testkit::Ensemble::start(1).await;
        let client = ensemble.client().await;
        let name =
            |text: &str| Name { max_names: Some(1), ..Name::new(&client, "kind", text.into()) };
        name("a").create(&[], &[]).await.unwrap();
        assert!(matches!(name("b").create(&[], &[]).await, Err(Error::TooManyNames { .. })));
        client.multi(name("a").bury(0, 0).unwrap()).await.unwrap();
        name("b").create(&[], &[]).await.unwrap();
        assert!(matches!(name("c").create(&[], &[]).await, Err(Error::TooManyNames { .. })));
    }
}
