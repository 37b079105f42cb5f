//! The bounds that every client and server enforces.

/// The longest value that this client can store, in bytes.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

/// The largest request, in bytes. All the operations of a `multi` count together.
pub const MAX_REQUEST_BYTES: usize = MAX_VALUE_BYTES + (256 << 10);

/// The longest value that a ZooKeeper client or an import can store, in bytes.
pub const MAX_ZOOKEEPER_VALUE_BYTES: usize = 16 << 20;

/// The longest path, in bytes. An ensemble of version 1 takes 4,096.
pub const MAX_PATH_BYTES: usize = 64 << 10;

pub(crate) const MAX_FIRST_PATH_BYTES: usize = 4096;

/// The most parts that a path can have.
pub const MAX_PATH_DEPTH: usize = 128;

/// The most entries in a node's ACL.
pub const MAX_ACL_ENTRIES: usize = 128;

/// The most children in one page of a listing.
pub const MAX_PAGE_CHILDREN: usize = 4096;

/// The most requests of one session that a server works on at a time. Others wait their turn.
pub const MAX_REQUESTS_IN_FLIGHT: usize = 1024;

/// The most requests that one client holds unanswered. More fail with
/// [`Error::Overloaded`](crate::Error::Overloaded).
pub const MAX_QUEUED_REQUESTS: usize = 1 << 17;

/// The most servers in an ensemble, observers included, that adding members can lead to.
pub const MAX_MEMBERS: usize = 64;

/// The most logins of one session.
pub(crate) const MAX_LOGINS: usize = 32;

/// The longest login, in bytes.
pub(crate) const MAX_LOGIN_BYTES: usize = 1024;
