//! The HTTP server of zabra's services. Each gives it routes, and gets the same TLS, limits,
//! origin guard, errors and shutdown.

mod budget;
mod origin;
mod reply;
mod server;
mod tls;

pub use reply::{Body, Failure, Params, Reply, Segments, healthy, metrics};
pub use server::{IsHttps, Server};
pub use tls::{Tls, TlsError};
