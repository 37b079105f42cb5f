//! What an operator asks of an ensemble. Any server passes it on to the leader.

use serde::{Deserialize, Serialize};

use super::codec::{Cbor, cbor_named};
use crate::{ClientInfo, Epoch, Process, Quota, ServerId, SessionId, SessionInfo, Zxid};

/// The most sessions in one [`Report`].
pub const MAX_PAGE_SESSIONS: usize = 1024;

/// Each can be sent again after a reconnect, and takes effect once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Changes nothing.
    Describe,
    FinishUpgrade,
    /// Only the leader of `epoch` hands over, so a resend cannot start election after election.
    Lead {
        id: ServerId,
        epoch: Epoch,
    },
    /// All the edits are accepted, or none.
    EditMembers {
        /// Random. The members remember it, and so recognise a resend.
        token: u64,
        edits: Vec<MemberEdit>,
        /// Refuses the edits unless the config node was last set at this zxid.
        #[serde(default)]
        based_on: Option<Zxid>,
    },
    /// [`Report::Sessions`].
    ListSessions {
        after: SessionId,
    },
    /// [`Report::Processes`].
    NameSessions {
        sessions: Vec<SessionId>,
    },
    /// Begins to end the session; [`Report::HasEnded`]. A new leader must be told again.
    CloseSession {
        id: SessionId,
    },
    /// [`Report::Quotas`], by path.
    ListQuotas {
        from: String,
    },
}

/// The leader's answer to an order about sessions or quotas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    Sessions { sessions: Vec<SessionInfo>, more_after: Option<SessionId> },
    Processes(Vec<Option<Process>>),
    Quotas(Vec<Quota>),
    HasEnded(bool),
}

/// The sessions whose last connection was to one server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientList {
    pub clients: Vec<(SessionId, ClientInfo)>,
}
cbor_named!(Order, Report, ClientList, Process);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberEdit {
    Add(MemberFields),
    Set(MemberFields),
    Remove(ServerId),
    /// Adds or sets, as ZooKeeper's `reconfig` does.
    Put(MemberFields),
    /// Removes whichever of these are members.
    Drop(Vec<ServerId>),
    /// Removes every member but these.
    Keep(Vec<ServerId>),
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberFields {
    pub id: ServerId,
    pub peer_address: Option<String>,
    pub client_address: Option<String>,
    pub spelling: Option<Spelling>,
    pub is_voter: Option<bool>,
}

/// A member's addresses as a `zoo.cfg` or a `reconfig` gave them. The config node repeats them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    /// With the election port, which zabra does not use.
    pub peer: String,
    pub client: Option<String>,
}

impl Order {
    /// Whether anyone may give it.
    pub fn is_public(&self) -> bool {
        matches!(self, Self::Describe | Self::NameSessions { .. } | Self::ListQuotas { .. })
    }

    /// The encoded size.
    pub fn weight(&self) -> usize {
        self.to_cbor().len()
    }
}
