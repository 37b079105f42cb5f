//! ZooKeeper's packets, translated to and from the server's requests and replies. No I/O.
//!
//! Every packet but a ping becomes at least one [`Request`](zabra_core::protocol::Request), even
//! if its answer is known at once. The server replies in order, so a queue of [`Awaited`] is all
//! that a connection needs to turn each reply into the packet that its client expects.

mod codes;
mod connect;
mod reconfig;
mod request;
mod response;
#[cfg(test)]
mod tests;

pub use codes::{Fault, Opcode};
pub use connect::Connect;
pub use request::{Awaited, Batch, Next};
pub use response::Encoder;

/// The largest packet that a client may send, unless `jute.maxbuffer` says otherwise.
pub const DEFAULT_PACKET_BYTES: usize = 0xf_ffff;

/// The most that `jute.maxbuffer` can allow.
pub const MAX_PACKET_BYTES: usize = zabra_core::limits::MAX_ZOOKEEPER_VALUE_BYTES;

/// The node in which ZooKeeper publishes its membership.
pub(crate) const CONFIG_NODE: &str = "/zookeeper/config";

/// Why the bytes from a client cannot be split into packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it announced a packet of {length} bytes, and the limit is {limit}")]
pub struct BadLength {
    length: i32,
    limit: usize,
}

/// Takes the first packet off `input`, if all of it has arrived.
///
/// # Errors
/// As soon as a length is negative or over `limit`.
pub fn take_packet<'a>(input: &mut &'a [u8], limit: usize) -> Result<Option<&'a [u8]>, BadLength> {
    let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(None) };
    let length = i32::from_be_bytes(*prefix);
    let allowed = usize::try_from(length).ok().filter(|&length| length <= limit);
    let Some((packet, rest)) = rest.split_at_checked(allowed.ok_or(BadLength { length, limit })?)
    else {
        return Ok(None);
    };
    *input = rest;
    Ok(Some(packet))
}
