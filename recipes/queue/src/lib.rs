//! A work queue across processes, with priorities, delays and dead letters.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let servers = ensemble.addresses();
//! let client = zabra_quic::connect(&servers).await?;
//! let queue = zabra_queue::Queue::new(&client, "thumbnails");
//! queue.put("cat.jpg").await?;
//!
//! let delivery = queue.take().await?;
//! assert_eq!(delivery.data(), "cat.jpg");
//! delivery.ack().await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantee
//! Delivery is at least once. An item stays in the queue until it is acknowledged, and has at
//! most one consumer at a time. If that consumer dies or gives it back, it is delivered again,
//! until it has used its attempts and becomes a dead letter. Writes that go through
//! [`Delivery::ack_with`] take effect exactly once for each item.
//!
//! Higher priorities go first. Within one, items that came back go first, and the rest in the
//! order in which they were put. Putting and taking cost the same however many items wait.

mod claim;
mod consumer;
mod dead;
mod delete;
mod delivery;
mod error;
mod item;
mod layout;
mod queue;
mod schedule;
mod ticket;

pub use dead::DeadLetter;
pub use delivery::Delivery;
pub use error::{Error, Result};
pub use item::Item;
pub use queue::{Depth, Queue, queue_at, queues};

/// The node whose children are the queues.
pub const ROOT: &str = "/zabra/queue";

/// The most items that one call takes, or lists.
pub const MAX_BATCH: usize = 1024;

/// The longest that an item can be delayed: 366 days.
pub const MAX_DELAY: std::time::Duration = std::time::Duration::from_secs(366 * 24 * 3600);
