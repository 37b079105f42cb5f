//! The transport on real sockets.

mod budget;
mod links;
mod loss;
mod moving;
mod stores;
mod support;
mod tcp;
mod trust;
