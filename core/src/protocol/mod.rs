//! The native wire protocol: length-prefixed frames of positional CBOR.

#![allow(missing_docs, reason = "hidden from the promised API")]

pub mod codec;
pub mod framing;
mod head;
mod messages;
mod model_codec;
mod orders;
mod versions;

pub use messages::*;
pub use orders::*;
