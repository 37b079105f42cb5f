//! A real zabra ensemble inside a test: real QUIC on loopback, real disks, and a thread for each
//! server. Servers can be stopped, restarted and partitioned, and clients cut off.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> zabra_core::Result<()> {
//! let ensemble = zabra_testkit::Ensemble::start(3).await;
//! let client = ensemble.client().await;
//! client.create("/kept", "safe").await?;
//! ensemble.stop(ensemble.leader().await).await;
//! assert_eq!(client.get("/kept").await?.data, "safe");
//! # Ok(()) }
//! ```
//!
//! Whatever cannot be done within [`PATIENCE`] panics, as a test should.

mod abandon;
mod builder;
mod cable;
mod ensemble;
mod member;
mod tap;
mod wait;
mod wired;

pub use abandon::abandon_after;
pub use builder::EnsembleBuilder;
pub use cable::{Cable, Traffic};
pub use ensemble::Ensemble;
pub use wait::{PATIENCE, eventually, soon};
