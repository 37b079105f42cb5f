//! Why a call on an election or a group failed.

/// The result of a call on an election or a group.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on an election or a group failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// The term, or the candidacy, is over.
    #[error(
        "no longer master or candidate of {path:?}: the session lapsed, or someone deleted the \
         candidate's node; campaign again"
    )]
    Lost { path: String },
    /// The lock that the election is made of failed in another way.
    #[error(transparent)]
    Lock(zabra_lock::Error),
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }
}

impl From<zabra_lock::Error> for Error {
    fn from(error: zabra_lock::Error) -> Self {
        match error {
            zabra_lock::Error::Client(error) => Self::Client(error),
            zabra_lock::Error::Lost { path } => Self::Lost { path },
            error => Self::Lock(error),
        }
    }
}
