//! What servers say to each other.
//!
//! Rule: a kind of message goes only to a peer that supports its version. Added fields go to all,
//! since every release skips those that it does not know.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::clients::{ConnectionId, Sender};
pub use super::proposal::Proposal;
use crate::protocol::codec::{cbor_enum, cbor_named, cbor_struct};
use crate::protocol::{ClientList, Order, Reply};
use crate::server::state::entry::{ClusterId, Txn};
use crate::server::state::members::Members;
use crate::{Epoch, ServerId, SessionId, Version, Zxid};

/// The largest frame between servers.
pub const MAX_PEER_FRAME_BYTES: usize = 32 << 20;

/// A link has two ordered streams. Either may overtake the other; neither loses a message
/// unless the whole link goes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Ballots and heartbeats, which must not wait behind data.
    Control,
    /// Synchronisation and broadcast.
    Data,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Shows an idle link to be alive. The replica never sees it.
    Alive,
    Ballot(Box<Ballot>),
    /// `attempt` is the learner's random name for one try at following one leader. It keeps
    /// messages of an earlier attempt out of the next.
    Up {
        attempt: u64,
        message: ToLeader,
    },
    Down {
        attempt: u64,
        message: ToLearner,
    },
}
cbor_enum!(Message {
    0 => Alive,
    1 => Ballot(ballot),
    2 => Up { attempt, message },
    3 => Down { attempt, message },
});

impl Message {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Alive
            | Self::Ballot(_)
            | Self::Up { message: ToLeader::Heartbeat { .. } | ToLeader::Leave, .. }
            | Self::Down { message: ToLearner::Heartbeat { .. } | ToLearner::Leave, .. } => {
                Lane::Control
            }
            _ => Lane::Data,
        }
    }
}

/// What a server says of itself as a link opens. The default is that of the first release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Introduction {
    pub supports: Version,
    pub cluster: Option<u64>,
    /// It counts by no list from its settings.
    pub has_stored_members: bool,
    pub settings: Members,
}

/// Which member a server is, as its meta file says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub joined: Option<Zxid>,
    pub is_founder: bool,
}
cbor_named!(Introduction, Standing);

/// How fresh a log is. A candidate must rank no lower than any server that backs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub current_epoch: Epoch,
    pub last: Zxid,
}
cbor_struct!(Rank { current_epoch, last });

/// Where a server stands. Looking servers repeat theirs; the others answer them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ballot {
    pub cluster: Option<ClusterId>,
    /// It knows that the ensemble has committed something, so a blank server must not vote.
    pub knows_commit: bool,
    pub rank: Rank,
    pub stance: Stance,
    pub standing: Standing,
}
cbor_struct!(Ballot { cluster, knows_commit, rank, stance; standing });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stance {
    Looking(Vote),
    /// It has a leader, or its disk is stuck.
    Abstaining,
    /// Established once a majority holds its history.
    Leading {
        is_established: bool,
    },
}
cbor_enum!(Stance { 0 => Looking(vote), 1 => Abstaining, 2 => Leading { is_established } });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    /// The logical clock of elections. Only votes of one round count together.
    pub round: u64,
    pub may_vote: bool,
    /// It is in two-way touch with a majority that could back it.
    pub is_standing: bool,
    pub candidate: Option<ServerId>,
    /// The looking servers that it hears.
    pub hears: Vec<ServerId>,
}
cbor_struct!(Vote { round, may_vote, is_standing, candidate, hears });

/// A follower's or observer's request to be caught up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Join {
    pub cluster: Option<ClusterId>,
    pub accepted_epoch: Epoch,
    pub rank: Rank,
    /// Its last zxid in each epoch, from that of its last applied entry on. Empty if it is
    /// damaged and needs a snapshot.
    pub epoch_ends: Vec<Zxid>,
    /// If not, it may have forgotten what it promised or acknowledged.
    pub may_vote: bool,
    pub standing: Standing,
}
cbor_struct!(Join { cluster, accepted_epoch, rank, epoch_ends, may_vote; standing });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToLeader {
    Join(Join),
    /// The new epoch is durably accepted.
    Promise,
    /// One more chunk of the snapshot is written.
    ChunkSaved,
    /// The log is durable up to here.
    Ack(Zxid),
    /// The leader's history, and then its epoch as the current one, are durable.
    Synced,
    Heartbeat {
        round: u64,
    },
    Forward(Vec<Txn>),
    /// Restarts these sessions' timers, and asks for a quorum round.
    Confirm {
        id: u64,
        sessions: Vec<SessionId>,
    },
    /// Restarts these sessions' timers. Only the first release sends it.
    KeepAlive(Vec<SessionId>),
    Leave,
    /// From version 2: an operator's order, and the connection that waits for the answer.
    Order {
        sender: Sender,
        order: Order,
    },
    /// From version 2: the answer to [`ToLearner::Census`].
    Census {
        id: u64,
        list: ClientList,
    },
}
cbor_enum!(ToLeader {
    0 => Join(join),
    1 => Promise,
    2 => ChunkSaved,
    3 => Ack(zxid),
    4 => Synced,
    5 => Heartbeat { round },
    6 => Forward(txns),
    7 => Confirm { id, sessions },
    8 => KeepAlive(sessions),
    9 => Leave,
    10 => Order { sender, order },
    20 => Census { id, list },
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToLearner {
    NewEpoch {
        epoch: Epoch,
        is_established: bool,
        /// The entry that made the learner a member.
        joined: Zxid,
    },
    /// The logs agree up to here; drop the rest. DIFF if there is no rest, otherwise TRUNC.
    KeepUpTo(Zxid),
    /// Part of a snapshot that replaces all that the learner has: SNAP.
    Chunk(Bytes),
    Propose(Proposal),
    /// Everything that the leader held when the learner joined has been sent.
    NewLeader,
    /// `digest` is the leader's at that zxid, if it is there now.
    Commit {
        zxid: Zxid,
        digest: Option<u64>,
    },
    /// The learner has caught up, and may take clients.
    Serve {
        /// The leader's superuser, for a server that joined without one.
        super_digest: Option<String>,
    },
    Heartbeat {
        round: u64,
        /// How long the learner should bear silence, if longer than usual.
        patience_ms: u32,
    },
    /// A majority answered a round begun after the request, and all that was committed by then
    /// has been sent. The sessions in `closing` are not confirmed.
    Confirmed {
        id: u64,
        closing: Vec<SessionId>,
    },
    Leave,
    /// From version 2, as are all below. All that the order caused has been sent, and committed.
    Answer {
        connection: ConnectionId,
        reply: Box<Reply>,
    },
    /// The leader steps down, and `to` has all its log. The others let that one stand first.
    MakeWay {
        to: ServerId,
    },
    /// The list that was committed at `as_of` does not have the learner.
    NotAMember {
        as_of: Zxid,
    },
    /// Asks which of these sessions the learner has had, and who is behind them.
    Census {
        id: u64,
        sessions: Vec<SessionId>,
    },
}
cbor_enum!(ToLearner {
    0 => NewEpoch { epoch, is_established; joined },
    1 => KeepUpTo(zxid),
    2 => Chunk(chunk),
    3 => Propose(entries),
    4 => NewLeader,
    5 => Commit { zxid, digest },
    6 => Serve { ; super_digest },
    7 => Heartbeat { round; patience_ms },
    8 => Confirmed { id, closing },
    9 => Leave,
    10 => Answer { connection, reply },
    11 => MakeWay { to },
    12 => NotAMember { as_of },
    20 => Census { id, sessions },
});
