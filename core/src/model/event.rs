//! What a watch reports.

use super::ids::Zxid;
use super::node::Node;

/// What happened to a watched node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// It was created.
    Created,
    /// Its value was set.
    Changed,
    /// It was deleted.
    Deleted,
    /// One of its children was created or deleted.
    ChildrenChanged,
    /// Changes may have been missed, because of a reconnect or a slow reader. Read again.
    Resync,
}

/// One change to one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The node it happened to; for [`EventKind::Resync`], the watched path.
    pub path: String,
    /// The write that did it. For a change found after a reconnect, a zxid no earlier.
    pub zxid: Zxid,
    /// For a watch that asked for content: a created or changed node as the whole write left
    /// it. `None` if that write also deleted it.
    pub node: Option<Node>,
}

impl Event {
    pub(crate) fn new(kind: EventKind, path: impl Into<String>, zxid: Zxid) -> Self {
        Self { kind, path: path.into(), zxid, node: None }
    }
}
