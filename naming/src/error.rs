//! The crate's one error type.

/// The result of a naming call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a naming call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// A request to the ensemble failed.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// The text cannot be a name, a service's name or a DNS domain.
    #[error("bad name {name:?}: {reason}")]
    BadName { name: String, reason: &'static str },
    /// An instance's address, weight or size is not acceptable.
    #[error("bad instance {address:?}: {reason}")]
    BadInstance { address: String, reason: &'static str },
    /// The name to bind has a value.
    #[error("{name:?} is already bound; rebind it, or choose another name")]
    AlreadyBound { name: String },
    /// The name to unbind has no value.
    #[error("{name:?} is not bound; list its parent to see the names that are")]
    NotBound { name: String },
    /// The address to register is registered permanently.
    #[error("{address} is registered permanently in {service:?}; deregister it first")]
    Permanent { service: String, address: String },
    /// The address to deregister has no permanent registration.
    #[error(
        "{address} is not registered permanently in {service:?}; check the address, or stop the \
         process that keeps it registered"
    )]
    NotPermanent { service: String, address: String },
    /// There is nothing to pick.
    #[error("no instance of {service:?} is available; register one, or widen the filter")]
    NoInstance { service: String },
    /// Other clients' writes spoilt many attempts in a row.
    #[error("others keep changing {path:?}; try again")]
    Contended { path: String },
    /// The node was not written by this crate, or by a later release with another format.
    #[error("{path:?} is not in a format that this release reads; upgrade, or delete the node")]
    UnknownFormat { path: String },
    /// The service to delete has instances.
    #[error("{service:?} has instances; stop them, and deregister the permanent ones")]
    InUse { service: String },
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Client(error) => error.is_transient(),
            other => matches!(other, Self::Contended { .. } | Self::NoInstance { .. }),
        }
    }
}
