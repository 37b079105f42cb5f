//! Why a barrier could not be passed.

/// The result of a call on a barrier.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a barrier could not be passed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// The round is over, but not every member finished.
    #[error(
        "{missing} of the {members} members of {path:?} died or gave up without leaving; \
         do their work again"
    )]
    Broken { path: String, missing: u32, members: u32 },
    /// Someone deleted this member's node.
    #[error("this member's node under {path:?} was deleted; enter again")]
    Lost { path: String },
    /// The barrier was given no members, or too many.
    #[error("barrier {path:?} cannot have {members} members; give between 1 and {limit}")]
    BadSize { path: String, members: u32, limit: u32 },
    /// Another member waits for a round of another size.
    #[error(
        "{path:?} is not gathering {members} members, as its node {node:?} shows; \
         give every member the same number"
    )]
    Mismatch { path: String, members: u32, node: String },
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }
}
