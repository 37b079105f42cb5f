//! A list of instances that shares what is unchanged with its earlier versions, so that neither
//! making the next nor comparing two costs more in a large service.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use crate::Instance;

pub(crate) type ByAddress = OrdMap<Arc<str>, Running>;

/// An instance in one stretch of being up. One that has restarted is another, to be warmed up and
/// connected to anew.
#[derive(Clone, Debug, Eq)]
pub(crate) struct Running(pub Arc<Instance>);

impl PartialEq for Running {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.0.up_since == other.0.up_since
    }
}

/// The instances that could be called at one moment. It never changes, and clones are cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instances {
    pub(crate) list: ByAddress,
    pub(crate) is_stale: bool,
}

impl Instances {
    /// The instances, in byte order of their addresses.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Instance> {
        self.list.values().map(|running| &*running.0)
    }

    /// The instance at `address`, if it is listed.
    pub fn get(&self, address: &str) -> Option<&Instance> {
        self.list.get(address).map(|running| &*running.0)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether this is the last good list rather than a current one: the ensemble is out of
    /// reach, or the sessions of all these instances have just ended.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// The old and the new instance at each address where one came, went, changed or restarted
    /// since `earlier`. Between lists of one resolver, the cost follows the number of changes.
    pub fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (Option<&'a Instance>, Option<&'a Instance>)> {
        earlier.list.diff(&self.list).map(|change| match change {
            DiffItem::Add(_, new) => (None, Some(&*new.0)),
            DiffItem::Update { old: (_, old), new: (_, new) } => (Some(&*old.0), Some(&*new.0)),
            DiffItem::Remove(_, old) => (Some(&*old.0), None),
        })
    }
}

/// A list passes between threads and across `catch_unwind`, whatever map holds it.
const _: fn() = || {
    fn is_plain<T: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    is_plain::<Instances>();
};
