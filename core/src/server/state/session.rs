//! A session as every server knows it, with the results that make resending safe.

use std::collections::VecDeque;
use std::time::Duration;

use subtle::ConstantTimeEq;

use super::entry::Attach;
use crate::SessionId;
use crate::limits::MAX_REQUESTS_IN_FLIGHT;
use crate::protocol::codec::{Cbor, Malformed, cbor_struct, put_array};
use crate::protocol::{MAX_BYTES_IN_FLIGHT, Password, Reply};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub id: SessionId,
    /// `None` if it came from a backup or an import, and nobody may resume it.
    pub password: Option<Password>,
    pub timeout_ms: u32,
    /// Native sessions number their writes; ZooKeeper's do not.
    pub is_native: bool,
    pub generation: u64,
    /// It has ended, but for its last nodes.
    pub is_closing: bool,
    last_number: u64,
    /// The results of the latest writes, up to `last_number`, that the client has yet to confirm.
    kept: VecDeque<Kept>,
    kept_weight: u64,
}
cbor_struct!(Session {
    id,
    password,
    timeout_ms,
    is_native,
    generation,
    last_number,
    kept,
    kept_weight;
    is_closing
});

#[derive(Clone, Debug, PartialEq, Eq)]
struct Kept {
    /// The weight of the request, which bounds that of its result.
    weight: u32,
    reply: Reply,
}
cbor_struct!(Kept { weight, reply });

/// What to do with a numbered write.
pub enum Admission {
    Apply,
    Repeat(Reply),
    /// It skips a number, was confirmed already, or overruns the window.
    Refuse,
}

impl Session {
    pub fn new(
        id: SessionId,
        password: Option<Password>,
        timeout_ms: u32,
        is_native: bool,
    ) -> Self {
        Self {
            id,
            password,
            timeout_ms,
            is_native,
            generation: 0,
            is_closing: false,
            last_number: 0,
            kept: VecDeque::new(),
            kept_weight: 0,
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    pub fn may_be_resumed_by(&self, attach: &Attach) -> bool {
        self.is_native == attach.is_native
            && !self.is_closing
            && self.password.is_some_and(|password| password.ct_eq(&attach.password).into())
    }

    /// Forgets the results up to `confirmed`, and judges write `number`. Rule: each number is
    /// applied once, in order, and a repeat gets the first answer.
    pub fn admit(&mut self, number: u64, confirmed: u64, weight: usize) -> Admission {
        while self.kept.len() as u64 > self.last_number.saturating_sub(confirmed)
            && let Some(kept) = self.kept.pop_front()
        {
            self.kept_weight = self.kept_weight.saturating_sub(kept.weight.into());
        }
        let has_room = self.kept.len() < MAX_REQUESTS_IN_FLIGHT
            && self.kept_weight.saturating_add(weight as u64) <= MAX_BYTES_IN_FLIGHT as u64;
        match self.last_number.checked_sub(number) {
            None if number - self.last_number == 1 && has_room => Admission::Apply,
            None => Admission::Refuse,
            Some(age) => match self.kept.iter().nth_back(age as usize) {
                Some(kept) => Admission::Repeat(kept.reply.clone()),
                None => Admission::Refuse,
            },
        }
    }

    /// Records the result of the write just admitted. A refused write uses its number too.
    pub fn keep(&mut self, weight: usize, reply: Reply) {
        self.last_number += 1;
        self.kept_weight += weight as u64;
        self.kept.push_back(Kept { weight: weight as u32, reply });
    }
}

impl Cbor for VecDeque<Kept> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_array(self.len(), out);
        self.iter().for_each(|kept| kept.encode(out));
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Vec::decode(input).map(Self::from)
    }
}
