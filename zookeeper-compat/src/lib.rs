//! ZooKeeper's client protocol, configuration and data for zabra.
//!
//! This crate serves the `zabra` binary. Applications use a ZooKeeper client, or `zabra-quic`.

#[doc(hidden)]
pub mod jute;
