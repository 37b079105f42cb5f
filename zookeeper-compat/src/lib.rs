//! ZooKeeper's client protocol, configuration and data for zabra.
//!
//! This crate serves the `zabra` binary. Its items are hidden, and are not part of the API that
//! later releases keep. Applications use a ZooKeeper client, or `zabra-quic`.

#[doc(hidden)]
pub mod export;
#[doc(hidden)]
pub mod import;
#[doc(hidden)]
pub mod jute;
mod password;
mod port;
#[doc(hidden)]
pub mod sasl;
#[doc(hidden)]
pub mod wire;
mod zoo_cfg;

#[doc(hidden)]
pub use port::{Commands, Front, FrontError, PortConfig, Scheme, Whitelist};
#[doc(hidden)]
pub use zoo_cfg::{ZooCfg, ZooCfgError, ZooServer, ZooTls};
