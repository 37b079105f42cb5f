//! The operations that change the tree, alone or together in a `multi`.

use std::time::Duration;

use bytes::Bytes;

use super::acl::Acl;
use super::ids::Zxid;
use super::node::{Created, Stat};
use crate::protocol::{Change, Lifetime, Parents};

/// Something that must be true of a node for a write to go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// The node exists.
    Exists,
    /// The node does not exist.
    Absent,
    /// Its value has been set exactly this often.
    Version(u64),
    /// It is the node that this write created, not a later one at the same path.
    CreatedAt(Zxid),
    /// It has at most this many children.
    MaxChildren(u64),
    /// The low 31 bits of its version, which is all that ZooKeeper's clients see, equal this.
    #[doc(hidden)]
    Version31(u32),
}

/// One step of a [`multi`](crate::Client::multi).
///
/// An option that does not apply to the step, such as `sequential` on a delete, has no effect.
/// A condition is never dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Op {
    pub(crate) change: Change,
    /// The condition of a change that has no place for one.
    pub(crate) precondition: Option<Condition>,
}

impl Op {
    /// Creates a persistent node that is open to everyone. Gives [`Outcome::Created`].
    pub fn create(path: impl Into<String>, data: impl AsRef<[u8]>) -> Self {
        Self::new(Change::Create {
            path: path.into(),
            data: Some(Bytes::copy_from_slice(data.as_ref())),
            acl: None,
            lifetime: Lifetime::Persistent,
            is_sequential: false,
            parents: Parents::MustExist,
        })
    }

    /// Replaces a node's value. Gives [`Outcome::Set`].
    pub fn set(path: impl Into<String>, data: impl AsRef<[u8]>) -> Self {
        let data = Some(Bytes::copy_from_slice(data.as_ref()));
        Self::new(Change::Set { path: path.into(), data, condition: Condition::Exists })
    }

    /// Deletes a node that has no children. Gives [`Outcome::Deleted`].
    pub fn delete(path: impl Into<String>) -> Self {
        Self::new(Change::Delete { path: path.into(), condition: Condition::Exists })
    }

    /// Changes nothing, but fails the `multi` unless `condition` holds.
    pub fn check(path: impl Into<String>, condition: Condition) -> Self {
        Self::new(Change::Check { path: path.into(), condition })
    }

    /// Adds to a counter: a node whose value is empty, for zero, or an eight-byte big-endian
    /// signed number. Gives [`Outcome::Added`].
    pub fn add(path: impl Into<String>, amount: i64) -> Self {
        Self::new(Change::Add { path: path.into(), amount })
    }

    /// Replaces a node's ACL; a version condition is on its `aversion`. Gives [`Outcome::Set`].
    pub fn set_acl(path: impl Into<String>, acl: impl Into<Vec<Acl>>) -> Self {
        Self::new(Change::SetAcl {
            path: path.into(),
            acl: acl.into(),
            condition: Condition::Exists,
        })
    }

    /// Goes ahead only if `wanted` holds of the step's node, in place of any earlier condition.
    /// A create takes only [`Condition::Absent`]; with another, the write fails with
    /// [`Error::Invalid`](crate::Error::Invalid).
    pub fn only_if(mut self, wanted: Condition) -> Self {
        if let Change::Set { condition, .. }
        | Change::Delete { condition, .. }
        | Change::SetAcl { condition, .. }
        | Change::Check { condition, .. } = &mut self.change
        {
            *condition = wanted;
        } else {
            self.precondition = Some(wanted);
        }
        self
    }

    /// Goes ahead only if the node is at `version`.
    pub fn if_version(self, version: u64) -> Self {
        self.only_if(Condition::Version(version))
    }

    /// Deletes the new node when this session ends. It can have no children.
    pub fn ephemeral(self) -> Self {
        self.with_lifetime(Lifetime::Ephemeral)
    }

    /// Deletes the new node some time after it has had children and has none left.
    pub fn container(self) -> Self {
        self.with_lifetime(Lifetime::Container)
    }

    /// Deletes the new node some time after it has no children and has not been set for `ttl`.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with_lifetime(Lifetime::Ttl { millis: ttl.as_millis().try_into().unwrap_or(u64::MAX) })
    }

    /// Appends the new node's place to its name, as ten or more digits.
    pub fn sequential(mut self) -> Self {
        if let Change::Create { is_sequential, .. } = &mut self.change {
            *is_sequential = true;
        }
        self
    }

    /// Gives the new node, and any parents created with it, this ACL.
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        if let Change::Create { acl, .. } = &mut self.change {
            *acl = Some(entries.into());
        }
        self
    }

    /// As [`acl`](Self::acl), if there are `entries`.
    pub fn maybe_acl(self, entries: Option<&[Acl]>) -> Self {
        entries.into_iter().fold(self, Self::acl)
    }

    /// Creates missing parents as empty persistent nodes, in the same atomic write.
    pub fn with_parents(self) -> Self {
        self.making_parents(Parents::Persistent)
    }

    /// Creates missing parents as containers, in the same atomic write.
    pub fn with_container_parents(self) -> Self {
        self.making_parents(Parents::Containers)
    }

    /// The path that this step is about.
    pub fn path(&self) -> &str {
        self.change.path()
    }

    pub(crate) fn is_create(&self) -> bool {
        matches!(self.change, Change::Create { .. })
    }

    fn new(change: Change) -> Self {
        Self { change, precondition: None }
    }

    fn with_lifetime(mut self, wanted: Lifetime) -> Self {
        if let Change::Create { lifetime, .. } = &mut self.change {
            *lifetime = wanted;
        }
        self
    }

    fn making_parents(mut self, wanted: Parents) -> Self {
        if let Change::Create { parents, .. } = &mut self.change {
            *parents = wanted;
        }
        self
    }
}

/// The result of one [`Op`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// A node was created.
    Created(Created),
    /// A value or ACL was replaced, leaving this metadata.
    Set(Stat),
    /// A node was deleted.
    Deleted,
    /// A condition held.
    Checked,
    /// A counter now has this value.
    Added(i64),
}
