//! Who is behind a session.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::ids::{ServerId, SessionId};

const MAX_TEXT_BYTES: usize = 256;

/// A client's process, as it describes itself. Nothing checks that the description is true.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Process {
    /// The name of its machine.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The name that it gave its client, or else that of its program. At most 256 bytes.
    pub command: String,
}

impl Process {
    /// This process. Its arguments can hold passwords, so the default name leaves them out.
    pub(crate) fn current(name: Option<&str>) -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        let program = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
        let host = gethostname::gethostname();
        let (host, command) = (host.to_string_lossy(), name.unwrap_or(&program));
        Self { host: shorten(&host), pid: std::process::id(), command: shorten(command) }
    }

    #[cfg(feature = "server")]
    pub(crate) fn shortened(&self) -> Self {
        Self { host: shorten(&self.host), pid: self.pid, command: shorten(&self.command) }
    }
}

pub(crate) fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl fmt::Display for Process {
    /// Control characters are escaped, so it stays on one line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pid {} {:?}", self.host.escape_debug(), self.pid, self.command)
    }
}

/// A session, as an operator sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: SessionId,
    /// If not, its client speaks ZooKeeper's protocol.
    pub is_native: bool,
    /// How long it outlasts its client's silence.
    pub timeout_ms: u32,
    /// How many ephemeral nodes it owns.
    pub ephemerals: u64,
    /// Whether the leader is ending it.
    pub is_closing: bool,
    /// `None` if the server that last had its client is away, has restarted, or is too old to say.
    pub client: Option<ClientInfo>,
}

/// The last connection of a session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The server that it was made to.
    pub server: ServerId,
    /// Whether it is still open.
    pub is_connected: bool,
    /// Where it came from.
    pub address: String,
    /// `None` for ZooKeeper's clients, and for those of the first release.
    pub process: Option<Process>,
    /// The first four identities that it has proved, as `scheme:name`, without any password's hash.
    pub identities: Vec<String>,
    /// The watches that it has set.
    pub watches: u64,
    /// The requests that it has made, pings apart.
    pub requests: u64,
    /// Their rate over the last five to ten seconds.
    pub requests_per_second: u64,
}
