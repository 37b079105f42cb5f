//! A server's two ports, each on UDP and TCP, and the certificates of an ensemble.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use zabra_quic::{Security, server::PortOptions};
//!
//! let security = Security::new().ca("ca.pem").certificate("server-1.pem", "server-1.key");
//! let options = PortOptions::new(zabra_core::ServerId(1), security);
//! let ports = options.bind("0.0.0.0:2181".parse()?, "0.0.0.0:2888".parse()?)?;
//! // Run the server on `ports.network()`. Once it has shut down:
//! ports.close().await;
//! # Ok(()) }
//! ```

mod authority;
mod ids;
mod listener;
mod names;
mod options;
mod ports;
mod refusals;
mod stores;
mod tcp_acceptor;
mod tls;
mod trust;
mod zookeeper;

pub use authority::{Authority, Issued};
pub use names::subject_of;
pub use options::PortOptions;
pub use ports::Ports;
pub use refusals::Refusals;
pub use stores::{Contents, Password, Store, Stores};
pub use zookeeper::{ClientCertificates, Stream, ZooKeeperCaller, ZooKeeperCallers};
