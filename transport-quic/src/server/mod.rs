//! A server's two UDP ports, and the certificates of an ensemble.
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
mod ports;
mod tls;

pub use authority::{Authority, Issued};
pub use ports::{PortOptions, Ports};
