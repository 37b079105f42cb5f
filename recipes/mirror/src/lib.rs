//! A local copy of a node or subtree that stays current.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let client = ensemble.client().await;
//! let mirror = zabra_mirror::Mirror::new(&client, "/app/flags").await?;
//! let is_on = mirror.view().get("/app/flags/dark-mode").is_some_and(|flag| flag.data == "on");
//!
//! let mut updates = mirror.updates();
//! while let Some(update) = updates.next().await {
//!     for change in &update.changes {
//!         println!("{} is now {:?}", change.path, change.new.as_ref().map(|new| &new.data));
//!     }
//! #   break;
//! }
//! # Ok(()) }
//! ```
//!
//! # Guarantee
//! Every [`View`] is the subtree exactly as it was after some write, so it never shows half of
//! a `multi`, and a later view never shows an earlier state. While the ensemble is out of reach
//! the last view is kept and [marked stale](View::is_stale). After any disconnect or session
//! expiry the mirror catches up by itself.
//!
//! A node that the client may not read is left out, with everything below it. Changing an ACL
//! raises no event, so its effect may show only after the next reconnect.

mod load;
mod mirror;
mod nodes;
mod updater;
mod updates;
mod view;

pub use mirror::Mirror;
pub use updates::{Change, Update, Updates};
pub use view::{Entry, View};
pub use zabra_core::{Error, Result};
