//! What a server says about itself.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ids::{Epoch, ServerId, Zxid};
use super::version::Version;

/// A server's part in its ensemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// It has no leader, and serves nothing.
    Looking,
    /// It replicates the leader's writes and votes on them.
    Following,
    /// It orders all writes.
    Leading,
    /// It replicates the leader's writes and has no vote.
    Observing,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Looking => "looking",
            Self::Following => "following",
            Self::Leading => "leading",
            Self::Observing => "observing",
        })
    }
}

/// What has been ordered for a member, and is not yet done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MemberChange {
    /// It becomes a voter once it has caught up.
    GainingVote,
    /// It becomes an observer.
    LosingVote,
    /// It is being removed.
    Leaving,
}

impl fmt::Display for MemberChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::GainingVote => "becoming a voter",
            Self::LosingVote => "becoming an observer",
            Self::Leaving => "leaving",
        })
    }
}

/// One server of the ensemble, as another server knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Member {
    /// Its id.
    pub id: ServerId,
    /// Whether it counts toward a majority.
    pub is_voter: bool,
    /// Where clients reach it, if configured.
    pub client_address: Option<String>,
    /// The last write on its disk. Only its leader knows.
    pub acknowledged: Option<Zxid>,
    /// Where its peers reach it. A server that supports only version 1 does not say.
    pub peer_address: Option<String>,
    /// The newest version that it supports, if the two servers are linked.
    pub supports: Option<Version>,
    /// The change that it is going through.
    pub change: Option<MemberChange>,
    /// While it catches up, how much of what it lacked it has been sent. Only its leader knows.
    pub catch_up_percent: Option<u32>,
}

/// From this share of a limit on, the servers warn.
const FILLING_FROM: f64 = 0.8;

/// How near the tree is to `max_data_bytes`, or a subtree to its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Room {
    /// Under four fifths of it.
    Ample,
    /// Four fifths or more. Nothing is refused yet.
    Filling,
    /// All of it. Writes that add data are refused.
    Full,
}

impl Room {
    /// The room that is left once this share of a limit is used.
    pub fn at(fullness: f64) -> Self {
        match fullness {
            1.0.. => Self::Full,
            FILLING_FROM.. => Self::Filling,
            _ => Self::Ample,
        }
    }
}

/// One server's state at one moment. A server answers this even without a majority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The server's id.
    pub id: ServerId,
    /// Its role.
    pub role: Role,
    /// Whether it has caught up with a leader that has a majority, and so takes clients.
    pub is_serving: bool,
    /// The leader it knows of.
    pub leader: Option<ServerId>,
    /// The epoch of the last leader it caught up with.
    pub epoch: Epoch,
    /// The last write it has applied.
    pub zxid: Zxid,
    /// A checksum of its tree; equal on all servers at one zxid.
    pub digest: u64,
    /// Nodes in the tree.
    pub nodes: u64,
    /// Ephemeral nodes in the tree.
    pub ephemerals: u64,
    /// Bytes of paths and values in the tree.
    pub data_bytes: u64,
    /// Sessions in the whole ensemble.
    pub sessions: u64,
    /// Clients connected to this server.
    pub connections: u64,
    /// Watches set on this server.
    pub watches: u64,
    /// Reads this server has answered since it started.
    pub reads: u64,
    /// Writes this server has answered since it started.
    pub writes: u64,
    /// Elections this server has entered since it started.
    pub elections: u64,
    /// Sessions this server has expired, as leader, since it started.
    pub expired_sessions: u64,
    /// Every server of the ensemble, this one included.
    pub members: Vec<Member>,
    /// The ensemble's version, as of `zxid`.
    pub version: Version,
    /// The newest version that this server supports.
    pub supports: Version,
    /// Whether the members are replicated. If not, they come from this server's settings.
    pub has_stored_members: bool,
    /// What counts toward `max_data_bytes`: paths and values, and 160 bytes a node.
    pub used_bytes: u64,
    /// This server's setting; the leader's is the one in force. Zero if it is too old to say.
    pub max_data_bytes: u64,
    #[serde(skip)]
    pub(crate) cluster: Option<u64>,
}

impl Status {
    /// The share of `max_data_bytes` that is used, unless the server is too old to say.
    pub fn fullness(&self) -> Option<f64> {
        (self.max_data_bytes > 0).then(|| self.used_bytes as f64 / self.max_data_bytes as f64)
    }

    /// Whether the tree is full, or nearly.
    pub fn room(&self) -> Room {
        Room::at(self.fullness().unwrap_or_default())
    }

    /// What to tell an operator, with the remedy, unless there is ample [`room`](Self::room).
    pub fn room_warning(&self) -> Option<String> {
        let (state, result) = match self.room() {
            Room::Ample => return None,
            Room::Filling => ("filling up", "Once it is full, writes that add data are refused."),
            Room::Full => ("full", "Writes that add data are refused."),
        };
        let percent = (self.fullness()? * 100.0).floor();
        Some(format!(
            "The ensemble is {state}: it holds {percent}% of `max_data_bytes`. {result} Find what \
             is large with `zabra du /`, and delete it or give it a `zabra quota`."
        ))
    }

    /// Whether this server supports more than the ensemble uses, so that
    /// [`finish_upgrade`](crate::client::Admin::finish_upgrade) has work to do.
    pub fn is_upgrade_unfinished(&self) -> bool {
        self.version < self.supports || (self.version > Version::FIRST && !self.has_stored_members)
    }
}
