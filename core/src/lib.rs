//! The client API of zabra, a coordination service of ZooKeeper's kind.
//!
//! An ensemble of servers keeps a tree of small nodes. A [`Client`] reads, writes and watches
//! that tree within a session; `zabra_quic::connect` makes one.
//!
//! ```no_run
//! # async fn example(client: zabra_core::Client) -> zabra_core::Result<()> {
//! client.create("/app/mode", "blue").with_parents().await?;
//! let (node, changed) = client.get("/app/mode").watch().await?;
//! client.set("/app/mode", "green").if_version(node.stat.version).await?;
//! println!("{:?}", changed.await?.kind);
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//! 1. Writes are linearizable, atomic, and durable on a majority before their reply.
//! 2. A session's requests take effect in the order issued, however many are in flight.
//! 3. Reads are served by one server and never go back in time within a session.
//! 4. A write takes effect exactly once, across any reconnect. Only
//!    [`Error::SessionExpired`] leaves its outcome in doubt.
//! 5. A [`Lease`] lapses before the ensemble can end its session.
//! 6. A watcher is handed a change before any reply that reflects it, and misses nothing
//!    silently: after a gap it gets [`EventKind::Resync`].
//!
//! The `protocol` and `server` modules serve the `zabra` binary. They are hidden, and are not
//! part of the API that later releases keep.

pub mod client;
mod error;
mod model;
#[doc(hidden)]
pub mod protocol;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod server;
pub mod transport;

pub use bytes::Bytes;
pub use client::{
    Client, ClientBuilder, ConnectionState, Hold, Lease, OneShot, OwnedNode, Retry, Session,
    Watcher,
};
pub use error::{Error, Result};
pub use model::acl::{Acl, Identity, Permissions};
pub use model::event::{Event, EventKind};
pub use model::ids::{Epoch, ServerId, SessionId, Zxid};
pub use model::node::{Child, Created, Node, Page, Stat};
pub use model::op::{Condition, Op, Outcome};
pub use model::quota::{Allowance, Quota};
pub use model::session_info::{ClientInfo, Process, SessionInfo};
pub use model::status::{Member, MemberChange, Role, Room, Status};
pub use model::version::Version;
pub use model::{limits, path};
