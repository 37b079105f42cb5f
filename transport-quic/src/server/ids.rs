//! Connection ids that a server recognises as its own, also after a restart.
//!
//! quinn's own kind has 24 random bits. Among thousands of connections those collide, and a
//! caller that is asked to prove its address is then never heard again.

use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator, InvalidCid};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

const NONCE_BYTES: usize = 8;
const TAG_BYTES: usize = 4;

/// Only a packet with a tagged id earns a reset, so stray traffic is never answered.
#[derive(Clone)]
pub(super) struct TaggedIds(pub hmac::Key);

impl TaggedIds {
    fn id_of(&self, nonce: &[u8]) -> ConnectionId {
        ConnectionId::new(&[nonce, &hmac::sign(&self.0, nonce).as_ref()[..TAG_BYTES]].concat())
    }
}

impl ConnectionIdGenerator for TaggedIds {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut nonce = [0; NONCE_BYTES];
        SystemRandom::new().fill(&mut nonce).expect("TLS already depends on this randomness");
        self.id_of(&nonce)
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        let is_ours = id.get(..NONCE_BYTES).is_some_and(|nonce| self.id_of(nonce) == *id);
        is_ours.then_some(()).ok_or(InvalidCid)
    }

    fn cid_len(&self) -> usize {
        NONCE_BYTES + TAG_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn keyed(secret: &[u8]) -> TaggedIds {
        TaggedIds(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    #[test]
    fn ids_do_not_repeat_and_are_recognised_only_under_their_key() {
        let mut ids = keyed(b"ours");
        let many: HashSet<_> = (0..20_000).map(|_| ids.generate_cid()).collect();
        assert_eq!(many.len(), 20_000);
        let id = ids.generate_cid();
        assert!(keyed(b"ours").validate(&id).is_ok());
        assert!(keyed(b"theirs").validate(&id).is_err());
        assert!(ids.validate(&ConnectionId::new(&[])).is_err());
    }
}
