//! The replicated server.
//!
//! [`state`] is what is replicated, [`replica`] replicates it without doing any I/O, and
//! [`storage`] keeps it on a [`storage::disk::Directory`]. [`Server`] runs the three over tokio.

#![allow(missing_docs, reason = "hidden from the promised API")]

mod config;
pub mod image;
pub mod metrics;
pub mod replica;
mod runtime;
pub mod state;
pub mod storage;

pub use config::{ConfigError, Limits, MemberConfig, ServerConfig, StorageConfig, Timing};
pub use replica::{Caller, Dialect, Halt, LARGE_REQUEST_BYTES, Survey};
pub use runtime::{Gone, Network, Responses, Server, ServerHandle, StartError, Submitter, within};
