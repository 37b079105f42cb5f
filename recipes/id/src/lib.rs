//! IDs that never repeat, whatever happens to clocks, processes or the ensemble.
//!
//! | Kind | Its IDs are | Cost |
//! |---|---|---|
//! | [`Segment`] | dense, and rising within one generator | an atomic instruction |
//! | [`Snowflake`] | ordered by time, and can be decoded | that, and a look at the clock |
//! | [`Sequence`] | strictly rising across all clients | a replicated write |
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let client = ensemble.client().await;
//! let orders = zabra_id::Segment::new(&client, "orders").start_at(1_000_000);
//! assert_eq!(orders.next().await?, 1_000_000);
//! # Ok(()) }
//! ```
//!
//! Generators of one kind and name never give the same ID. A name is created on first use, under
//! `/zabra/id`. Every ID fits a signed 64-bit integer. Feature `service` serves them over HTTP.

mod counter;
mod error;
mod name;
mod reservation;
mod segment;
mod sequence;
#[cfg(feature = "service")]
pub mod service;
mod snowflake;

pub use error::{Error, Result};
pub use segment::Segment;
pub use sequence::Sequence;
pub use snowflake::{Layout, Parts, Snowflake};
