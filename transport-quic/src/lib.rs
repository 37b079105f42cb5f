//! Connects to a zabra ensemble over QUIC or, where UDP does not get through, TLS over TCP.
//!
//! ```no_run
//! # async fn example() -> zabra_quic::Result<()> {
//! let client = zabra_quic::connect("10.0.0.1:2181,10.0.0.2:2181,10.0.0.3:2181").await?;
//! client.create("/hello", "world").await?;
//! # Ok(()) }
//! ```
//!
//! [`connect`] takes its [`Security`] from the environment. [`Quic`] takes it from the program,
//! and leads to the client's other settings:
//!
//! ```no_run
//! # async fn example() -> zabra_quic::Result<()> {
//! use zabra_quic::{Quic, Security};
//!
//! let security = Security::new().ca("ca.pem").certificate("billing.pem", "billing.key");
//! let builder = Quic::with_security(security)?.client("10.0.0.1:2181");
//! let client = builder.session_timeout(std::time::Duration::from_secs(4)).connect().await?;
//! # Ok(()) }
//! ```
//!
//! All the clients on one tokio runtime share one UDP socket, so a process can hold many thousands.
//! Over TCP each has a socket of its own.
//!
//! The `server` module serves the `zabra` binary. It is hidden, and is not part of the API that
//! later releases keep.

mod budget;
mod client;
mod congestion;
mod connection;
mod dial;
mod error;
mod keyring;
mod remote;
mod route;
mod security;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod server;
mod socket;
mod tcp;
mod tuning;
mod verify;

pub use client::{Quic, connect};
pub use error::{Error, Result};
pub use route::Route;
pub use security::Security;
pub use zabra_core::{
    self, Acl, Bytes, Client, ClientBuilder, Condition, Error as ClientError, Event, EventKind,
    Node, Op, Outcome, Permissions, Session, Stat,
};
