//! The transport on real sockets.

mod links;
mod loss;
mod support;
mod trust;
