//! Fair locks across processes: [`Mutex`], [`RwLock`] and [`Semaphore`].
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let servers = ensemble.addresses();
//! # async fn send_orders(_token: u64) {}
//! let client = zabra_quic::connect(&servers).await?;
//! let guard = zabra_lock::Mutex::new(&client, "/locks/orders").lock().await?;
//! tokio::select! {
//!     () = send_orders(guard.token()) => {}
//!     () = guard.lost() => {}
//! }
//! guard.release().await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantee
//! Contenders are served in the order in which the ensemble queued them, and a reconnect keeps
//! a contender's place. A holder that is cut off hears [`Guard::lost`] before its successor is
//! granted. A paused process hears nothing, so have the resource that you protect refuse a
//! [`Guard::token`] lower than the highest it has seen, or write through [`Guard::multi`].
//!
//! No lock here is reentrant: each call is a new contender, even within one session.

mod contender;
mod error;
mod guard;
mod line;
mod mutex;
mod rw_lock;
mod search;
mod semaphore;
mod ticket;

pub use contender::{Contender, Mode, identify};
pub use error::{Error, Result};
pub use guard::Guard;
pub use mutex::Mutex;
pub use rw_lock::RwLock;
pub use search::{Held, Search, Skipped, search};
pub use semaphore::Semaphore;
pub use zabra_core::Process;
