//! Why a transport could not be set up.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The result of setting up a transport.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a transport could not be set up, or a client could not connect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// The client failed.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// A certificate or key file cannot be read, or does not hold what it should.
    #[error("cannot use {path}: {reason}")]
    File { path: PathBuf, reason: String },
    /// A setting is malformed, or lacks another that it needs.
    #[error("{reason}")]
    Setting { reason: String },
    /// Another socket has the server's port.
    #[error(
        "UDP address {address} is in use; stop the program that has it, or choose another port"
    )]
    PortInUse { address: SocketAddr },
    /// The server cannot have its port for another reason.
    #[error("cannot listen on UDP {address}: {cause}; give an address of this machine")]
    Listen { address: SocketAddr, cause: io::Error },
    /// The server cannot have a TCP port that it needs.
    #[error("cannot listen on TCP {address}: {cause}; free that port, or choose another address")]
    ListenOnTcp { address: SocketAddr, cause: io::Error },
}

impl Error {
    /// Whether the ensemble was out of reach, so that the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }

    pub(crate) fn file(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::File { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn setting(reason: impl ToString) -> Self {
        Self::Setting { reason: reason.to_string() }
    }
}
