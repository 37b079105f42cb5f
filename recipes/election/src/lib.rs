//! Master election ([`Election`]) and group membership ([`Group`]).
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let servers = ensemble.addresses();
//! # async fn schedule_jobs(_token: u64) {}
//! let client = zabra_quic::connect(&servers).await?;
//! let election = zabra_election::Election::new(&client, "/scheduler").value("10.0.0.7:8080");
//! // Runs only while this process is master, and again each time it is elected anew.
//! election.run(async |term| schedule_jobs(term.token()).await).await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantee
//! Candidates become master in the order in which they stood, and each term's token exceeds
//! every earlier one. A master that is cut off hears [`Term::lost`] before its successor is
//! elected. A paused process hears nothing, so have the resource that you protect refuse a
//! [`Term::token`] lower than the highest it has seen, or write through [`Term::multi`].

mod election;
mod error;
mod group;
mod observer;
mod term;

pub use election::{Election, Master, Standing};
pub use error::{Error, Result};
pub use group::{Group, Member, Membership, Roster};
pub use observer::Observer;
pub use term::Term;
