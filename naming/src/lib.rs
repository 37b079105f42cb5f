//! Readable names in a tree, and services that find and balance over one another.
//!
//! ```
//! use zabra_naming::{Balancer, Filter, Instance, Service, Strategy};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ensemble = zabra_testkit::Ensemble::start(1).await;
//! # let client = ensemble.client().await;
//! let orders = Service::new(&client, "orders");
//!
//! // A provider is listed for as long as it keeps its registration.
//! let registration = orders.register(Instance::new("10.0.0.7:8080").with_zone("east")).await?;
//!
//! // A consumer picks from a local list that the ensemble keeps current.
//! let resolver = orders.resolve(Filter::new()).await?;
//! let balancer = Balancer::new(&resolver, Strategy::LeastActive).prefer_zone("east");
//! let pick = balancer.pick()?;
//! println!("calling {}", pick.address);
//! # Ok(()) }
//! ```
//!
//! # Guarantee
//! A [`Registration`] is listed at most once, and comes back by itself after its session
//! expires. A [`Resolver`] never turns an outage into an empty list, and does empty when the
//! last instance leaves. Of several clients that [bind](Names::bind) one name, one succeeds.
//!
//! # Features
//! - `tower`: `Resolver::discover`, a `tower::discover::Discover`.
//! - `dns`: `DnsServer`, which answers A, AAAA and SRV queries.

mod balance;
#[cfg(feature = "tower")]
mod discover;
#[cfg(feature = "dns")]
mod dns;
mod error;
mod filter;
mod instance;
mod instances;
mod names;
mod registrar;
mod registration;
mod resolver;
mod roster;
mod service;
mod tree;

pub use balance::{Balancer, Pick, Strategy};
#[cfg(feature = "dns")]
pub use dns::DnsServer;
pub use error::{Error, Result};
pub use filter::Filter;
pub use instance::{Instance, State};
pub use instances::Instances;
pub use names::Names;
pub use registration::{Register, Registration};
pub use resolver::Resolver;
pub use service::{Listed, Service, services};

/// The node whose children are the services.
pub const SERVICES_ROOT: &str = tree::SERVICES;
