//! What the first release can read, listed here apart from the server's own idea of it.

use zabra_core::Version;
use zabra_core::protocol::codec::Cbor;
use zabra_core::server::replica::message::{Message, ToLeader, ToLearner};
use zabra_core::server::state::entry::{Entry, Txn};

/// The format in a file's header, if `bytes` start with one. A flipped bit makes no newer format.
pub fn format_of(bytes: &[u8]) -> Option<u32> {
    let (header, rest) = bytes.split_first_chunk::<12>()?;
    let version = header.strip_prefix(b"zabra")?.last_chunk()?;
    rest.starts_with(&crc32c::crc32c(header).to_be_bytes()).then_some(u32::from_be_bytes(*version))
}

pub fn can_apply(entry: &Entry) -> bool {
    match entry.txn {
        Txn::Begin { version, .. } => version == Version::FIRST,
        Txn::Attach(_) | Txn::Close { .. } | Txn::Write(_) | Txn::Reap { .. } => true,
        Txn::Members { .. } | Txn::Closing { .. } => false,
    }
}

pub fn can_read(message: &Message) -> bool {
    match message {
        Message::Up { message: ToLeader::Order { .. } | ToLeader::Census { .. }, .. } => false,
        Message::Down { message, .. } => match message {
            ToLearner::Chunk(chunk) => format_of(chunk).is_none_or(|format| format == 1),
            ToLearner::Propose(proposal) => {
                let mut rest = proposal.encoded();
                std::iter::from_fn(|| Entry::decode(&mut rest).ok()).all(|it| can_apply(&it))
            }
            ToLearner::Answer { .. }
            | ToLearner::MakeWay { .. }
            | ToLearner::NotAMember { .. }
            | ToLearner::Census { .. } => false,
            _ => true,
        },
        _ => true,
    }
}

/// Takes out the fields that the first release does not write.
pub fn strip(message: &mut Message) {
    match message {
        Message::Ballot(ballot) => ballot.standing = Default::default(),
        Message::Down { message: ToLearner::Heartbeat { patience_ms, .. }, .. } => *patience_ms = 0,
        Message::Up { message: ToLeader::Join(join), .. } => join.standing = Default::default(),
        _ => {}
    }
}
