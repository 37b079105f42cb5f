//! The configuration centre on real ensembles. One module per topic.

mod access;
mod canaries;
#[cfg(feature = "service")]
mod http;
#[cfg(feature = "service")]
mod protocols;
mod releases;
mod support;
mod watches;
