//! What the log holds: requests, stamped with all that applying them needs.

use std::sync::Arc;

use super::access::Credentials;
use super::members::Members;
use crate::protocol::codec::{Fields, Malformed, cbor_enum, cbor_newtype, cbor_struct};
use crate::protocol::{Change, Password};
use crate::{ServerId, SessionId, Version, Zxid};

/// Tells one ensemble's history from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterId(pub u64);
cbor_newtype!(ClusterId);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub zxid: Zxid,
    /// The entry before it, so that a gap cannot pass unseen.
    pub previous: Zxid,
    /// What the leader had committed when it proposed this. A restart applies up to there.
    pub committed: Zxid,
    /// The leader's clock, in Unix milliseconds.
    pub time_ms: u64,
    /// In version 1: whether the tree was over the leader's limit of data as it proposed this.
    pub is_full: bool,
    pub txn: Txn,
    /// From version 2: that limit, to hold the tree to as this is applied. Zero is none.
    pub max_data_bytes: u64,
}
cbor_struct!(Entry { zxid, previous, committed, time_ms, is_full, txn; max_data_bytes });

impl Entry {
    /// The zxid of an encoded entry.
    pub fn peek_zxid(mut encoded: &[u8]) -> Result<Zxid, Malformed> {
        Fields::begin(&mut encoded)?.next(&mut encoded)
    }

    /// The time of an encoded entry.
    pub fn peek_time_ms(mut encoded: &[u8]) -> Result<u64, Malformed> {
        let mut fields = Fields::begin(&mut encoded)?;
        (0..3).try_for_each(|_| fields.next::<Zxid>(&mut encoded).map(drop))?;
        fields.next(&mut encoded)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Txn {
    /// Opens an epoch. The first one ever applied names the cluster.
    Begin {
        cluster: ClusterId,
        version: Version,
    },
    /// Opens a session, or with `resumes` moves one to a new connection.
    Attach(Attach),
    Close {
        session: SessionId,
    },
    Write(Write),
    /// Deletes a container or TTL node, if it is still due.
    Reap {
        path: String,
    },
    /// Sets the version and the members. The members count from when it is in a server's log.
    Members {
        version: Version,
        members: Arc<Members>,
    },
    /// From version 2: a session takes no more writes, and loses about this many of its oldest nodes.
    Closing {
        session: SessionId,
        nodes: u64,
    },
}
cbor_enum!(Txn {
    0 => Begin { cluster, version },
    1 => Attach(attach),
    2 => Close { session },
    3 => Write(write),
    4 => Reap { path },
    5 => Members { version, members },
    6 => Closing { session, nodes },
});

impl Txn {
    /// Whether a follower may ask for it. The others are the leader's alone to propose.
    pub fn is_from_client(&self) -> bool {
        matches!(self, Self::Attach(_) | Self::Close { .. } | Self::Write(_))
    }

    /// Roughly the encoded size.
    pub fn weight(&self) -> usize {
        if let Self::Write(write) = self { write.weight() } else { 64 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attach {
    /// The server that holds the connection, and its random name for it.
    pub origin: ServerId,
    pub ticket: u64,
    pub resumes: Option<SessionId>,
    pub password: Password,
    pub timeout_ms: u32,
    pub is_native: bool,
}
cbor_struct!(Attach { origin, ticket, resumes, password, timeout_ms, is_native });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub session: SessionId,
    /// How often the session had been resumed when its connection sent this.
    pub generation: u64,
    pub number: u64,
    pub confirmed: u64,
    pub caller: Credentials,
    pub changes: Vec<Change>,
}
cbor_struct!(Write { session, generation, number, confirmed, caller, changes });

impl Write {
    /// Roughly the encoded size.
    pub fn weight(&self) -> usize {
        let identities = self.caller.proven().iter().map(|identity| 16 + identity.id.len());
        64 + identities.chain(self.changes.iter().map(Change::weight)).sum::<usize>()
    }
}
