//! Barriers across processes: a gate that one party opens ([`Barrier`]), and a meeting point at
//! which a set number start and finish together ([`DoubleBarrier`]).
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let (servers, workers) = (ensemble.addresses(), 1);
//! # async fn compute_shard() {}
//! let client = zabra_quic::connect(&servers).await?;
//! let barrier = zabra_barrier::DoubleBarrier::new(&client, "/jobs/reindex", workers);
//! let round = barrier.enter().await?;
//! compute_shard().await;
//! round.leave().await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantee
//! Nobody passes a raised [`Barrier`], and it stays raised if whoever raised it dies.
//!
//! A round of a [`DoubleBarrier`] starts only when all its members are present at one moment;
//! one who dies before that is not counted. It ends when each has left or died, and all who
//! leave then get the same verdict: success, or [`Error::Broken`] with the number who died.

mod barrier;
mod double;
mod error;
mod round;

pub use barrier::Barrier;
pub use double::DoubleBarrier;
pub use error::{Error, Result};
pub use round::Round;

use zabra_core::{Acl, Op};

/// A create of an empty node, with the ACL that the user chose, if any.
fn create(path: impl Into<String>, acl: &Option<Vec<Acl>>) -> Op {
    Op::create(path, []).maybe_acl(acl.as_deref())
}
