//! The version of an ensemble.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Covers the rules by which servers apply writes, what they say to each other, and their files.
///
/// An ensemble has one version. Every server behaves as that version, whatever it supports, until
/// [`Admin::finish_upgrade`](crate::client::Admin::finish_upgrade) raises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u32);

impl Version {
    /// The version of a server that announces none.
    pub const FIRST: Self = Self(1);
    /// The newest that this release supports.
    pub const NEWEST: Self = Self::SECOND;
    /// Keeps the members in the replicated state, and knows `sasl` entries in ACLs.
    pub(crate) const SECOND: Self = Self(2);
}

impl Default for Version {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
