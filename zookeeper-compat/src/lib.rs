//! ZooKeeper's client protocol, configuration and data for zabra.
//!
//! This crate serves the `zabra` binary. Applications use a ZooKeeper client, or `zabra-quic`.

#[doc(hidden)]
pub mod import;
#[doc(hidden)]
pub mod jute;
mod port;
#[doc(hidden)]
pub mod wire;
mod zoo_cfg;

pub use port::{PortConfig, Whitelist, serve};
pub use zoo_cfg::{ZooCfg, ZooCfgError, ZooServer};
