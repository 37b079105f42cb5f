//! The client, and the builders and futures that its calls return.

mod admin;
mod builder;
mod driver;
mod handle;
mod lease;
mod link;
#[doc(hidden)]
pub mod machine;
mod owned;
mod pending;
mod quotas;
mod read;
mod retry;
mod servers;
mod session;
mod session_list;
mod watch;
mod write;

pub use admin::{Admin, MemberUpdate};
pub use builder::{ClientBuilder, status};
pub use handle::Client;
pub use lease::Lease;
pub use owned::{Hold, OwnedNode};
pub use pending::Pending;
pub use read::{List, Read};
pub use retry::Retry;
pub use session::{ConnectionState, ConnectionStates, Session};
pub use watch::{OneShot, Watch, Watcher};
pub use write::{Create, Update};
