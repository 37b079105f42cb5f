//! Identifiers of transactions, leaderships, sessions and servers.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!($format, self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

identifier!(
    /// A write's place in the one order of all writes: 32 bits of epoch, then 32 of counter.
    Zxid(u64),
    "{:#x}"
);
identifier!(
    /// The number of one leader's term. Each new leader takes a higher one.
    Epoch(u32),
    "{}"
);
identifier!(
    /// Names a session. Never zero.
    SessionId(u64),
    "{:#x}"
);
identifier!(
    /// Names a server within its ensemble.
    ServerId(u64),
    "{}"
);

/// Reads hex after `0x`, as it is displayed, or decimal. Java prints half of all ids as negative.
impl FromStr for SessionId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(hex) => u64::from_str_radix(hex, 16),
            None if text.starts_with('-') => text.parse().map(i64::cast_unsigned),
            None => text.parse(),
        }
        .map(Self)
    }
}

impl Zxid {
    /// The zxid of write number `counter` in `epoch`.
    pub const fn new(epoch: Epoch, counter: u32) -> Self {
        Self((epoch.0 as u64) << 32 | counter as u64)
    }

    /// The term of the leader that ordered this write.
    pub const fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    /// The write's number within its epoch.
    pub const fn counter(self) -> u32 {
        self.0 as u32
    }
}
