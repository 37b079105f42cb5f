//! Why a lock could not be taken or kept.

/// The result of a call on a lock.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a lock could not be taken or kept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// The lock, or the place in line for it, is no longer this contender's.
    #[error(
        "lost the lock {path:?}: the session lapsed, or someone deleted the contender's node; \
         take it again"
    )]
    Lost { path: String },
    /// The semaphore was given no permits, or too many.
    #[error("semaphore {path:?} cannot have {permits} permits; give between 1 and {limit}")]
    BadPermits { path: String, permits: u32, limit: u32 },
    /// Another contender uses the path as another kind of lock, or with another count.
    #[error(
        "{path:?} is not in use as a semaphore of {permits} permits, as its node {node:?} shows; \
         give every user the same count, or choose another path"
    )]
    Mismatch { path: String, permits: u32, node: String },
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }
}
