//! Configuration releases, pushed to every instance, with proof that they arrived.
//!
//! Files are named `APP/ENV/NAME`. An application reads them through a [`Config`]:
//!
//! ```no_run
//! # async fn example(client: zabra_core::Client) -> zabra_config::Result<()> {
//! #[derive(serde::Deserialize)]
//! struct Limits {
//!     per_second: u32,
//! }
//!
//! let config = zabra_config::Config::new(&client, "shop/prod")?.cache_dir("/var/cache/shop");
//! let limits = config.watch::<Limits>("limits.toml").await?;
//! println!("{}", limits.get().per_second);
//! # Ok(()) }
//! ```
//!
//! Tools publish and inspect releases through a [`Store`], which comes with the default feature
//! `publish`. The feature `service` adds the HTTP service; without it no HTTP stack is compiled.
//!
//! # Guarantees
//! 1. A release is seen whole or not at all, however many files it changes.
//! 2. An instance never goes back to an earlier release. It may skip some, and ends on the last.
//! 3. A release that an instance cannot use leaves its last good value in place, and is
//!    reported in a [`Receipt`].
//! 4. A value marked secret reaches neither the ensemble nor the disk cache in plain text.

#![cfg_attr(
    not(feature = "publish"),
    allow(dead_code, unused_imports, reason = "only `Store` writes")
)]

mod access;
mod canary;
mod client;
mod error;
mod feed;
mod format;
#[cfg(feature = "service")]
#[doc(hidden)]
pub mod fuzzing;
mod layout;
pub mod limits;
mod receipt;
mod release;
mod scope;
mod secret;
#[cfg(feature = "service")]
pub mod service;
mod shared;
mod snapshot;
#[cfg(feature = "publish")]
mod store;

pub use access::{Grant, Right, Token};
pub use canary::Audience;
pub use client::{Config, Follower, Watch, replace_file};
pub use error::{Error, Problem, Result};
pub use format::Format;
pub use receipt::{Instance, Receipt, Rejection, Running, Verdict};
pub use release::{Environment, Kind, Proposal, Release};
pub use scope::Scope;
pub use secret::Keys;
pub use shared::SHARED_FILE;
pub use snapshot::Snapshot;
#[cfg(feature = "publish")]
pub use store::{
    AuditCursor, AuditEntry, Draft, FileDiff, Hit, InstanceStatus, Preview, Progress, Published,
    Rollout, Store, Terms,
};
