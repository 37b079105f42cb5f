//! The one error type of the client API.

use crate::protocol::Code;

/// The result of a client call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A failed write changed nothing, except after [`Error::SessionExpired`]
/// or [`Error::Closed`], when it may have taken effect once.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// The node, or the parent of a node to create, does not exist.
    #[error("node {path:?} does not exist; create it first")]
    NoNode { path: String },
    /// The node to create, or one asserted to be absent, exists.
    #[error("node {path:?} already exists; set it, or choose another name")]
    NodeExists { path: String },
    /// The node to delete has children.
    #[error("node {path:?} has children; delete them first")]
    NotEmpty { path: String },
    /// The node does not meet the write's [`Condition`](crate::Condition).
    #[error("node {path:?} is not at the expected version or state; read it again")]
    ConditionFailed { path: String },
    /// The parent of the node to create is ephemeral.
    #[error("cannot create {path:?} under an ephemeral node; choose a persistent parent")]
    EphemeralParent { path: String },
    /// An ACL does not give this client the right it needs.
    #[error("access to {path:?} is denied; log in as someone whom the ACL allows")]
    Denied { path: String },
    /// The ACL to store is not acceptable.
    #[error(
        "the ACL for {path:?} is invalid; give 1 to 128 entries of `world:anyone`, \
         `digest:user:hash`, `ip:address[/bits]`, `x509:name`, `sasl:name`, or `auth` once logged in"
    )]
    BadAcl { path: String },
    /// Text is not an ACL entry.
    #[error("{text:?} is not an ACL entry; write scheme:id:permissions, as in world:anyone:cdrwa")]
    BadAclSyntax { text: String },
    /// The path cannot name a node, or names one that cannot be changed this way.
    #[error("bad path {path:?}: {reason}")]
    BadPath { path: String, reason: &'static str },
    /// The node's value is not a counter, or the sum does not fit.
    #[error("cannot add to {path:?}: its value must be empty or 8 bytes, and the sum fit 64 bits")]
    BadCounter { path: String },
    /// A time to live is outside 1 ms to 2^40 ms.
    #[error("the time to live of {path:?} is out of range; give between 1 ms and 34 years")]
    BadTtl { path: String },
    /// A value or request is over its limit.
    #[error("the request for {path:?} has {size} bytes and the limit is {limit}; store less")]
    TooLarge { path: String, size: usize, limit: usize },
    /// The answer to a read would be over 8 MiB, or for a single node 15.75 MiB.
    #[error(
        "the answer grew too large at {path:?}; read fewer nodes at a time, or store less there"
    )]
    ReplyTooLarge { path: String },
    /// The ensemble holds as much data as it is configured to.
    #[error("the ensemble is full and refused {path:?}; delete data, or raise `max_data_bytes`")]
    Full { path: String },
    /// The session has as many watches as its server allows.
    #[error("too many watches to add {path:?}; drop some, or raise `max_watches_per_session`")]
    TooManyWatches { path: String },
    /// Too many of this client's requests are unanswered.
    #[error("too many requests are unanswered; await some before sending more")]
    Overloaded,
    /// The session ended, taking its ephemeral nodes and watches. A write that was in flight
    /// may or may not have taken effect.
    #[error("the session expired ({cause}); a write in flight may or may not have taken effect")]
    SessionExpired { cause: String },
    /// No server gave this client a session in time. The request was not sent.
    #[error("no server is available: {cause}")]
    Unavailable { cause: String },
    /// The client was closed.
    #[error("the client is closed; connect again")]
    Closed,
    /// The server refused for a reason that this version does not know, or broke the protocol.
    #[error("unexpected answer from the server for {path:?}: {detail}; upgrade the client")]
    Protocol { path: String, detail: String },
    /// The call can never work as it is written. Nothing was sent.
    #[error("{mistake}")]
    Invalid { mistake: &'static str },
    /// The call needs a newer version than the ensemble has.
    #[error(
        "the ensemble's version is too old for this; run this release on every server, then \
         `zabra upgrade finish`"
    )]
    NeedsUpgrade,
    /// The leader would not carry out an operator's call.
    #[error("{reason}")]
    Declined { reason: String },
    /// The write would take a subtree past a hard limit of its [`Quota`](crate::Quota).
    #[error("{path:?} would exceed a quota; delete data, or see `zabra quota list` and raise it")]
    QuotaExceeded { path: String },
}

impl Error {
    /// Whether the ensemble was out of reach, so that the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::SessionExpired { .. } | Self::Unavailable { .. } | Self::Overloaded)
    }

    /// Whether a node was not as the call took it to be: missing, present, changed, or with
    /// children. After a read, that means that another client wrote in between.
    pub fn is_conflict(&self) -> bool {
        use Error::{ConditionFailed, NoNode, NodeExists, NotEmpty};
        matches!(self, NoNode { .. } | NodeExists { .. } | ConditionFailed { .. } | NotEmpty { .. })
    }

    pub(crate) fn refused(code: Code, path: String) -> Self {
        match code {
            Code::NoNode => Self::NoNode { path },
            Code::NoParent => {
                Self::NoNode { path: crate::path::parent(&path).unwrap_or("/").to_owned() }
            }
            Code::NodeExists => Self::NodeExists { path },
            Code::NotEmpty => Self::NotEmpty { path },
            Code::ConditionFailed => Self::ConditionFailed { path },
            Code::EphemeralParent => Self::EphemeralParent { path },
            Code::Denied => Self::Denied { path },
            Code::BadAcl => Self::BadAcl { path },
            Code::BadPath => {
                let reason = crate::path::flaw_under(&path, crate::Version::FIRST)
                    .unwrap_or("it is built in; choose another");
                Self::BadPath { path, reason }
            }
            Code::BadCounter => Self::BadCounter { path },
            Code::BadTtl => Self::BadTtl { path },
            Code::TooLarge => Self::ReplyTooLarge { path },
            Code::Full => Self::Full { path },
            Code::QuotaExceeded => Self::QuotaExceeded { path },
            Code::TooManyWatches => Self::TooManyWatches { path },
            Code::Overloaded => Self::Overloaded,
            Code::NeedsUpgrade => Self::NeedsUpgrade,
            other => Self::Protocol { path, detail: format!("{other:?}") },
        }
    }
}
