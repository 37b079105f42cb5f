//! A session as every server knows it, with the results that make resending safe.

use std::time::Duration;

use subtle::ConstantTimeEq;

use super::entry::Attach;
use super::kept::{Kept, Results};
use crate::SessionId;
use crate::limits::MAX_REQUESTS_IN_FLIGHT;
use crate::protocol::codec::cbor_struct;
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
    kept: Results,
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
            kept: Results::default(),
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
        while self.kept.count() as u64 > self.last_number.saturating_sub(confirmed)
            && let Some(forgotten) = self.kept.forget_oldest()
        {
            self.kept_weight = self.kept_weight.saturating_sub(forgotten.into());
        }
        let has_room = self.kept.count() < MAX_REQUESTS_IN_FLIGHT
            && self.kept_weight.saturating_add(weight as u64) <= MAX_BYTES_IN_FLIGHT as u64;
        match self.last_number.checked_sub(number) {
            None if number - self.last_number == 1 && has_room => Admission::Apply,
            None => Admission::Refuse,
            Some(age) => match self.kept.at_age(age as usize) {
                Some(reply) => Admission::Repeat(reply),
                None => Admission::Refuse,
            },
        }
    }

    /// Records the result of the write just admitted, and hands it back. A refused write uses its
    /// number too.
    pub fn keep(&mut self, weight: usize, reply: Reply) -> Reply {
        self.last_number += 1;
        self.kept_weight += weight as u64;
        let kept = Kept { weight: weight as u32, reply };
        self.kept.push(&kept);
        kept.reply
    }
}
