//! The configuration centre on real ensembles. One module per topic.

mod access;
mod canaries;
mod files;
#[cfg(feature = "service")]
mod http;
#[cfg(feature = "service")]
mod protocols;
mod released;
mod releases;
mod review;
#[cfg(feature = "service")]
mod spring;
mod support;
mod watches;
