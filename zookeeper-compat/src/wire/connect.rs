//! The handshake: the first packet in each direction.

use zabra_core::protocol::{Hello, Password, Welcome};
use zabra_core::{SessionId, Zxid};

use crate::jute::{Malformed, Reader, Writer};

const PROTOCOL_VERSION: i32 = 0;

/// A client's request for a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connect {
    /// `None` if its password has a length that no session's has.
    pub hello: Option<Hello>,
    /// The last write that the client has seen, on any server.
    pub seen: Zxid,
    /// Whether it accepts a server without a majority. Clients older than 3.4 do not say, and
    /// expect no such flag back.
    pub read_only: Option<bool>,
}

impl Connect {
    /// Far above the 45 bytes that clients send, and all that a stranger can make a server hold.
    pub const MAX_BYTES: usize = 1024;

    /// Reads the first packet of a connection.
    pub fn decode(packet: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::new(packet);
        let _protocol_version = input.int()?;
        let seen = Zxid(input.long()?.try_into().unwrap_or(0));
        let timeout_ms = input.int()?.try_into().unwrap_or(0);
        let session = SessionId(input.long()?.cast_unsigned());
        let password = Password::try_from(input.buffer()?.unwrap_or_default()).ok();
        let hello = match session {
            SessionId(0) => Some(Hello::Open { timeout_ms }),
            _ => password.map(|password| Hello::Resume { session, password, timeout_ms }),
        };
        Ok(Self { hello, seen, read_only: input.bool().ok() })
    }

    /// The answer: a session, or with `None` the news that the one asked for has ended.
    pub fn answer(&self, welcome: Option<&Welcome>) -> Vec<u8> {
        let ended = Welcome::default();
        let welcome = welcome.unwrap_or(&ended);
        let mut packet = Vec::new();
        Writer::new(&mut packet).frame(|out| {
            out.int(PROTOCOL_VERSION).int(welcome.timeout_ms.try_into().unwrap_or(i32::MAX));
            out.long(welcome.session.0.cast_signed()).buffer(Some(&welcome.password));
            if self.read_only.is_some() {
                out.bool(welcome.is_read_only);
            }
        });
        packet
    }
}
