//! The calls that change the tree.

use std::time::Duration;

use super::handle::{Client, unroot};
use super::owned::OwnedNode;
use super::pending::Pending;
use crate::limits::MAX_VALUE_BYTES;
use crate::protocol::{Change, Reply, Request};
use crate::{Acl, Condition, Created, Error, Op, Outcome, Result, Stat, path};

/// How many children [`Client::delete_all`] removes in one go.
const DELETE_BATCH: u32 = 512;

impl Client {
    /// Creates a node, by default persistent and open to everyone.
    ///
    /// # Errors
    /// [`Error::NodeExists`], [`Error::NoNode`] for the parent, [`Error::EphemeralParent`],
    /// [`Error::BadAcl`], [`Error::Full`].
    pub fn create(&self, path: impl Into<String>, data: impl AsRef<[u8]>) -> Create<'_> {
        Create { client: self, op: Op::create(path, data) }
    }

    /// Replaces a node's value, and gives its new metadata.
    ///
    /// # Errors
    /// [`Error::NoNode`], [`Error::ConditionFailed`], [`Error::Full`].
    pub fn set(&self, path: impl Into<String>, data: impl AsRef<[u8]>) -> Update<'_, Stat> {
        Update { client: self, op: Op::set(path, data), extract: stat_of }
    }

    /// Replaces a node's ACL. A version condition is on its `aversion`.
    ///
    /// # Errors
    /// [`Error::NoNode`], [`Error::ConditionFailed`], [`Error::BadAcl`].
    pub fn set_acl(&self, path: impl Into<String>, acl: impl Into<Vec<Acl>>) -> Update<'_, Stat> {
        Update { client: self, op: Op::set_acl(path, acl), extract: stat_of }
    }

    /// Deletes a node that has no children.
    ///
    /// # Errors
    /// [`Error::NoNode`], [`Error::NotEmpty`], [`Error::ConditionFailed`].
    pub fn delete(&self, path: impl Into<String>) -> Update<'_, ()> {
        Update { client: self, op: Op::delete(path), extract: |_| Some(()) }
    }

    /// Adds to a counter, as [`Op::add`] describes, and gives its new value. Issued at once.
    ///
    /// # Errors
    /// [`Error::NoNode`], [`Error::BadCounter`].
    pub fn add(&self, path: impl Into<String>, amount: i64) -> Pending<i64> {
        self.write_one(Op::add(path, amount), |outcome| match outcome {
            Outcome::Added(value) => Some(value),
            _ => None,
        })
    }

    /// Applies all of `ops` as one write, or none of them. Later steps see the earlier ones.
    /// Issued at once.
    ///
    /// # Errors
    /// Those of the first step that fails, naming its path.
    pub fn multi(&self, ops: impl IntoIterator<Item = Op>) -> Pending<Vec<Outcome>> {
        self.write(ops, Some)
    }

    /// Applies `create` unless its node exists. It looks first, so where the node is in place
    /// this needs no right and writes nothing.
    ///
    /// # Errors
    /// Those of [`create`](Self::create), except [`Error::NodeExists`].
    pub async fn ensure(&self, create: Op) -> Result<()> {
        if self.exists(create.path()).await?.is_some() {
            return Ok(());
        }
        match self.multi([create]).await {
            Ok(_) | Err(Error::NodeExists { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Deletes a node and everything below it, deepest first. This is many writes, not one.
    ///
    /// # Errors
    /// [`Error::NoNode`] if it was not there; [`Error::NotEmpty`] if others add nodes meanwhile.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the rest in place.
    pub async fn delete_all(&self, path: &str) -> Result<()> {
        if self.rooted(path.to_owned())? == "/" {
            return Err(Error::BadPath {
                path: path.to_owned(),
                reason: "the root cannot be deleted",
            });
        }
        let mut stack = vec![path.to_owned()];
        while let Some(parent) = stack.last() {
            let children = match self.list(parent).limit(DELETE_BATCH).await {
                Err(Error::NoNode { .. }) if stack.len() > 1 => Vec::new(),
                page => page?.children,
            };
            let paths: Vec<String> =
                children.iter().map(|child| path::join(parent, &child.name)).collect();
            if paths.is_empty() {
                match self.delete(parent).await {
                    Ok(()) | Err(Error::NoNode { .. }) => drop(stack.pop()),
                    Err(error) => return Err(error),
                }
            }
            let deletes: Vec<_> = paths.iter().map(|path| self.delete(path).send()).collect();
            for delete in deletes {
                match delete.await {
                    Ok(()) | Err(Error::NoNode { .. }) => {}
                    Err(Error::NotEmpty { path }) => stack.push(path),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn write_one<T: 'static>(
        &self,
        op: Op,
        extract: impl FnOnce(Outcome) -> Option<T> + Send + Sync + 'static,
    ) -> Pending<T> {
        self.write([op], |mut outcomes| extract(outcomes.pop()?))
    }

    fn write<T>(
        &self,
        ops: impl IntoIterator<Item = Op>,
        extract: impl FnOnce(Vec<Outcome>) -> Option<T> + Send + Sync + 'static,
    ) -> Pending<T> {
        let mut added = Vec::new();
        let request = self.write_request(ops, &mut added);
        let reply = request.and_then(|request| self.submit(request, None));
        let root_len = self.root_len();
        Pending::new(reply, move |reply| {
            let Reply::Written(mut outcomes) = reply else { return None };
            let mut steps = 0..;
            outcomes.retain(|_| steps.next().is_some_and(|at| added.binary_search(&at).is_err()));
            for outcome in &mut outcomes {
                if let Outcome::Created(created) = outcome {
                    created.path = unroot(std::mem::take(&mut created.path), root_len);
                }
            }
            extract(outcomes).map(Ok)
        })
    }

    /// Notes in `added` the place of each check that stands for a step's precondition.
    pub(super) fn write_request(
        &self,
        ops: impl IntoIterator<Item = Op>,
        added: &mut Vec<usize>,
    ) -> Result<Request> {
        let ops = ops.into_iter();
        let mut changes = Vec::with_capacity(ops.size_hint().0);
        for op in ops {
            match op.precondition {
                None => {}
                Some(Condition::Absent) if op.is_create() => {}
                Some(_) if op.is_create() => {
                    let mistake = "a create cannot have a condition, since its node does not \
                                   exist yet; put `Op::check` on another node before it";
                    return Err(Error::Invalid { mistake });
                }
                Some(condition) => {
                    added.push(changes.len());
                    changes.push(self.prepare(Op::check(op.path(), condition).change)?);
                }
            }
            changes.push(self.prepare(op.change)?);
        }
        Ok(Request::Write { number: 0, confirmed: 0, changes })
    }

    fn prepare(&self, mut change: Change) -> Result<Change> {
        let size = change.data_len();
        if size > MAX_VALUE_BYTES {
            return Err(Error::TooLarge {
                path: change.path().to_owned(),
                size,
                limit: MAX_VALUE_BYTES,
            });
        }
        let is_prefix = matches!(change, Change::Create { is_sequential: true, .. });
        if let Some(path) = change.path_mut() {
            if is_prefix {
                // A prefix such as `/queue/` is a path only once it has its suffix.
                *path = self.rooted(format!("{path}0"))?;
                path.pop();
            } else {
                *path = self.rooted(std::mem::take(path))?;
            }
        }
        Ok(change)
    }
}

fn stat_of(outcome: Outcome) -> Option<Stat> {
    match outcome {
        Outcome::Set(stat) => Some(stat),
        _ => None,
    }
}

/// A create that is yet to be issued. Await it, or call [`send`](Self::send).
#[must_use = "nothing is created until this is awaited or sent"]
pub struct Create<'a> {
    client: &'a Client,
    op: Op,
}

macro_rules! options_of_op {
    ($($name:ident($($argument:ident: $type:ty)?)),*) => {$(
        #[doc = concat!("As [`Op::", stringify!($name), "`].")]
        pub fn $name(mut self $(, $argument: $type)?) -> Self {
            self.op = self.op.$name($($argument)?);
            self
        }
    )*};
}

impl Create<'_> {
    options_of_op!(
        ephemeral(),
        sequential(),
        container(),
        ttl(ttl: Duration),
        acl(entries: impl Into<Vec<Acl>>),
        with_parents(),
        with_container_parents()
    );

    /// Issues the request now.
    pub fn send(self) -> Pending<Created> {
        self.client.write_one(self.op, |outcome| match outcome {
            Outcome::Created(created) => Some(created),
            _ => None,
        })
    }

    /// Creates an ephemeral node that is also deleted when the returned value is dropped.
    ///
    /// # Cancel safety
    /// Dropping the future at any point leaves no node behind.
    pub async fn owned(self) -> Result<OwnedNode> {
        let session = self.client.session().await?;
        let (_, node) = session.multi_owned([self.op]).await?;
        Ok(node)
    }
}

impl IntoFuture for Create<'_> {
    type Output = Result<Created>;
    type IntoFuture = Pending<Created>;

    fn into_future(self) -> Pending<Created> {
        self.send()
    }
}

/// A set or delete that is yet to be issued. Await it, or call [`send`](Self::send).
#[must_use = "nothing changes until this is awaited or sent"]
pub struct Update<'a, T> {
    client: &'a Client,
    op: Op,
    extract: fn(Outcome) -> Option<T>,
}

impl<T: 'static> Update<'_, T> {
    options_of_op!(if_version(version: u64), only_if(condition: Condition));

    /// Issues the request now.
    pub fn send(self) -> Pending<T> {
        self.client.write_one(self.op, self.extract)
    }
}

impl<T: 'static> IntoFuture for Update<'_, T> {
    type Output = Result<T>;
    type IntoFuture = Pending<T>;

    fn into_future(self) -> Pending<T> {
        self.send()
    }
}
