//! Why a call on a queue failed.

use std::time::Duration;

/// The result of a call on a queue.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on a queue failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// The items would not fit, so none was put.
    #[error(
        "queue {queue:?} would pass its capacity of {capacity} items; wait for its consumers, \
         or clear its dead letters"
    )]
    Full { queue: String, capacity: u64 },
    /// The item is no longer this consumer's, so nothing was written.
    #[error(
        "item {id} of queue {queue:?} is no longer claimed by this consumer; leave it to its next"
    )]
    Lost { queue: String, id: String },
    /// A delay is over [`MAX_DELAY`](crate::MAX_DELAY).
    #[error("a delay of {} seconds is too long; give at most 366 days", delay.as_secs())]
    BadDelay { delay: Duration },
    /// A value cannot be written as JSON, or an item is not the JSON of the type asked for.
    #[error("the item does not match its type as JSON: {cause}; check what producers put")]
    Json { cause: String },
    /// A node of the queue is not as this version writes it.
    #[error("node {path:?} is not in a format that this version knows; upgrade, or delete it")]
    UnknownFormat { path: String },
    /// The queue to delete has items or consumers.
    #[error("queue {queue:?} has items or consumers; stop its users and empty it first")]
    InUse { queue: String },
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Client(error) => error.is_transient(),
            other => matches!(other, Self::Full { .. }),
        }
    }

    pub(crate) fn json(cause: serde_json::Error) -> Self {
        Self::Json { cause: cause.to_string() }
    }
}

/// The result of a write that another consumer may have made first, which gives `None`.
pub(crate) fn unless_beaten<T>(written: zabra_core::Result<T>) -> Result<Option<T>> {
    match written {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_conflict() => Ok(None),
        Err(error) => Err(error.into()),
    }
}
