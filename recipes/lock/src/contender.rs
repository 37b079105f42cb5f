//! Who is in line, and how a node's name tells what it asks for.

use std::fmt;

use zabra_core::Error::{NeedsUpgrade, Overloaded};
use zabra_core::{Bytes, Client, Process, SessionId};

use crate::Result;

/// The fewest digits in a sequence suffix.
const SUFFIX_DIGITS: usize = 10;

/// What a contender asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// To hold alone: a mutex, or a read-write lock for writing.
    Exclusive,
    /// To hold together with other readers.
    Shared,
    /// One of this many permits of a semaphore.
    Permit(u32),
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permit(permits) => write!(f, "1 of {permits} permits"),
        }
    }
}

/// One holder of a lock, or one who waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contender {
    /// The path of its node.
    pub path: String,
    /// What it asks for.
    pub mode: Mode,
    /// Whether its turn has come. It may not have heard so yet.
    pub is_holder: bool,
    /// The fencing token that it has, or will have.
    pub token: u64,
    /// The session that it belongs to.
    pub session: Option<SessionId>,
    /// How it describes itself.
    pub label: Bytes,
    /// The process behind its session. Only [`identify`] and [`search`](crate::search) look it up.
    pub process: Option<Process>,
}

/// Curator's `InterProcessMutex` orders every child by what follows this.
pub(crate) const MUTEX_PREFIX: &str = "lock-";
/// Curator's `InterProcessReadWriteLock` orders every child by what follows one of these.
pub(crate) const READER_PREFIX: &str = "__READ__";
pub(crate) const WRITER_PREFIX: &str = "__WRIT__";

pub(crate) fn permit_prefix(permits: u32) -> String {
    format!("permit-of-{permits}-")
}

impl Mode {
    /// What the child of a lock's path that has this name asks for. `None` if it is no
    /// contender, such as the node of a lock nested in this one.
    pub fn of_node(name: &str) -> Option<Self> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        if name.len() - prefix.len() < SUFFIX_DIGITS {
            return None;
        }
        // The names in lower case are kazoo's.
        let ends_with = |endings: &[&str]| endings.iter().any(|ending| prefix.ends_with(ending));
        if ends_with(&[MUTEX_PREFIX, WRITER_PREFIX, "__lock__"]) {
            Some(Self::Exclusive)
        } else if ends_with(&[READER_PREFIX, "__rlock__"]) {
            Some(Self::Shared)
        } else {
            prefix.strip_prefix("permit-of-")?.strip_suffix('-')?.parse().ok().map(Self::Permit)
        }
    }

    /// Whether it can hold while `count` contenders of the mode `ahead` do.
    pub(crate) fn can_join(self, ahead: Self, count: usize) -> bool {
        match self {
            Self::Exclusive => false,
            Self::Shared => ahead == self,
            Self::Permit(permits) => ahead == self && count < permits as usize,
        }
    }
}

/// Looks up each contender's [`process`](Contender::process), which asks every server.
///
/// It stays `None` for ZooKeeper's clients, and where a server is away or too old to say.
///
/// # Errors
/// [`Error::Client`](crate::Error::Client).
///
/// # Cancel safety
/// It changes nothing in the ensemble.
pub async fn identify(client: &Client, contenders: &mut [&mut Contender]) -> Result<()> {
    let sessions: Vec<_> = contenders.iter().map(|it| it.session.unwrap_or_default()).collect();
    let processes = match client.processes(&sessions).await {
        Err(NeedsUpgrade | Overloaded) => return Ok(()),
        processes => processes?,
    };
    contenders.iter_mut().zip(processes).for_each(|(it, process)| it.process = process);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_the_mode() {
        for (name, mode) in [
            ("lock-0000000000", Some(Mode::Exclusive)),
            ("lock-42949672960", Some(Mode::Exclusive)),
            ("_c_0e9c3f0a-5d0e-4c57-9d3c-1f6f8a7b2c11-lock-0000000007", Some(Mode::Exclusive)),
            ("_c_0e9c3f0a-__WRIT__0000000007", Some(Mode::Exclusive)),
            ("_c_0e9c3f0a-__READ__0000000007", Some(Mode::Shared)),
            ("9f1c__lock__0000000007", Some(Mode::Exclusive)),
            ("9f1c__rlock__0000000007", Some(Mode::Shared)),
            ("permit-of-12-0000000007", Some(Mode::Permit(12))),
            ("orders", None),
            ("block-7", None),
            ("order-0000000007", None),
            ("0000000007", None),
        ] {
            assert_eq!(Mode::of_node(name), mode, "{name}");
        }
    }
}
