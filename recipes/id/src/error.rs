//! Why an ID could not be given.

use std::net::SocketAddr;

use crate::Layout;

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A failure can leave a gap among the IDs, never a repeat.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// The ensemble is out of reach, or refused.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// The text cannot name a generator.
    #[error("bad name {name:?}: {reason}")]
    BadName { name: String, reason: &'static str },
    /// A batch is empty or too large.
    #[error("cannot give {count} IDs at once; ask for 1 to {limit}")]
    BadCount { count: u64, limit: u64 },
    /// The text or the numbers do not make a [`Layout`].
    #[error("bad layout {layout:?}: {reason}")]
    BadLayout { layout: String, reason: &'static str },
    /// The number has more bits than an ID can have.
    #[error("{id} cannot be an ID here; give a number up to {max}")]
    BadId { id: u64, max: u64 },
    /// The name was created with another layout than the one demanded.
    #[error("{name:?} has the layout {stored}, not {wanted}; use that layout, or another name")]
    LayoutMismatch { name: String, stored: Layout, wanted: Layout },
    /// The name has never been used.
    #[error("there is no snowflake named {name:?}; check the name, or draw an ID to create it")]
    UnknownName { name: String },
    /// The service may not take on another name.
    #[error("cannot add {name:?} to {limit} names of its kind; use one, or raise `--max-names`")]
    TooManyNames { name: String, limit: u64 },
    /// Every worker id is leased.
    #[error(
        "no worker id of {name:?} is free, of {workers}; share one generator in each process, \
         or try again when the sessions of dead holders have expired"
    )]
    NoFreeWorker { name: String, workers: u64 },
    /// Other clients kept changing the name at the same moment.
    #[error("too many clients are changing {name:?} at once; try again")]
    Contended { name: String },
    /// The counter would pass the largest signed 64-bit number.
    #[error("{name:?} has run out of numbers; use another name")]
    OutOfNumbers { name: String },
    /// The time no longer fits the layout.
    #[error(
        "the time bits of {name:?} end at {end}; check this machine's clock, or use a new name"
    )]
    OutOfTime { name: String, end: String },
    /// The counter is below numbers that this generator was given before.
    #[error(
        "the counter of {name:?} went back below {seen}, as after a restore or a delete; \
         advance it past every ID in use, then restart this process"
    )]
    WentBack { name: String, seen: u64 },
    /// A node of the name holds something that this version did not write.
    #[error("cannot read {path:?}: {reason}; upgrade this client, or use another name")]
    Unreadable { path: String, reason: String },
    /// The service would be open to other machines.
    #[error("{address} is not a loopback address; set a token, or allow anyone with `--insecure`")]
    Unprotected { address: SocketAddr },
    /// The service's token could not be sent in a header, or would protect nothing.
    #[error("the token is empty or has spaces or non-ASCII characters; use letters and digits")]
    BadToken,
    /// The name does not exist, and this generator may not create it.
    #[error(
        "there is no segment named {name:?}; check the name, or create it with \
         `zabra id advance NAME FIRST`, where FIRST is above every ID in use"
    )]
    NotPrepared { name: String },
    /// The name was deleted, and starting it anew could repeat its IDs.
    #[error(
        "{name:?} was deleted; use another name, or bring back a segment or sequence with \
         `zabra id advance`"
    )]
    Deleted { name: String },
    /// The snowflake to delete has generators.
    #[error("{name:?} has leased worker ids; stop its generators and ID services first")]
    InUse { name: String },
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Client(error) => error.is_transient(),
            Self::NoFreeWorker { .. } | Self::Contended { .. } => true,
            _ => false,
        }
    }
}
