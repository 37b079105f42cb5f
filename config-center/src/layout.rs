//! Where things are kept in the tree, and how they are encoded.
//!
//! ```text
//! access                   the tokens, hashed
//! audit/N                  one entry each
//! cursors/DIGEST           how far a webhook has got in the audit trail
//! heads/APP/ENV            the current release and the canary
//! heads/APP/ENV/DIGEST     the content of files, shared by the releases that have it
//! history/APP/ENV/N        the kept releases
//! instances/APP/ENV/N      receipts, ephemeral
//! proposals/APP/ENV/DIGEST a change that waits for approval, with its new content beneath
//! protected                the environments that are protected
//! services/N               the address of each running service, ephemeral
//! statements/TOKEN/...     what the holder of a token has said; nobody else can create here
//! ```
//! Content lies under the head so that one watch brings a release and its new files together.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zabra_core::{Child, Client};

use crate::{Error, Result, Scope};

pub const ROOT: &str = "/zabra/config";
pub const ACCESS: &str = "/zabra/config/access";
pub const AUDIT: &str = "/zabra/config/audit";
pub const HEADS: &str = "/zabra/config/heads";
pub const HISTORY: &str = "/zabra/config/history";
pub const INSTANCES: &str = "/zabra/config/instances";
pub const CURSORS: &str = "/zabra/config/cursors";
pub const PROPOSALS: &str = "/zabra/config/proposals";
pub const PROTECTED: &str = "/zabra/config/protected";
#[cfg(feature = "service")]
pub const SERVICES: &str = "/zabra/config/services";
pub const STATEMENTS: &str = "/zabra/config/statements";

/// Starts every record, which is otherwise JSON.
const VERSION: &[u8] = b"v1 ";

pub fn head(scope: &Scope) -> String {
    format!("{HEADS}/{scope}")
}

pub fn content(scope: &Scope, digest: &str) -> String {
    format!("{HEADS}/{scope}/{digest}")
}

pub fn history(scope: &Scope) -> String {
    format!("{HISTORY}/{scope}")
}

pub fn release(scope: &Scope, number: u64) -> String {
    format!("{HISTORY}/{scope}/{number}")
}

pub fn instances(scope: &Scope) -> String {
    format!("{INSTANCES}/{scope}")
}

pub fn proposals(scope: &Scope) -> String {
    format!("{PROPOSALS}/{scope}")
}

pub fn statements(token: &str) -> String {
    format!("{STATEMENTS}/{token}")
}

/// The environment that the node at `path` belongs to, and the section that it is in.
pub fn scope_of(path: &str) -> Option<(&str, Scope)> {
    let mut parts = path.strip_prefix(ROOT)?.strip_prefix('/')?.split('/');
    let section =
        parts.next().filter(|it| ["heads", "history", "instances", "proposals"].contains(it))?;
    Some((section, Scope::new(parts.next()?, parts.next()?).ok()?))
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut bytes = VERSION.to_vec();
    serde_json::to_writer(&mut bytes, record).expect("records have only string keys");
    bytes
}

pub fn decode<T: DeserializeOwned>(place: &str, bytes: &[u8]) -> Result<T> {
    let unreadable = |reason: String| Error::Unreadable { place: place.to_owned(), reason };
    let Some(json) = bytes.strip_prefix(VERSION) else {
        return Err(unreadable("its format is unknown; upgrade zabra".to_owned()));
    };
    serde_json::from_slice(json).map_err(|error| unreadable(format!("it is damaged ({error})")))
}

/// 128 bits of SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    let bits = hash.as_ref()[..16].iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte));
    format!("{bits:032x}")
}

/// The time in Unix milliseconds.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// The names of a node's children, of which a missing node has none.
pub async fn names_under(client: &Client, path: &str) -> Result<Vec<String>> {
    match client.children(path).await {
        Err(zabra_core::Error::NoNode { .. }) => Ok(Vec::new()),
        names => Ok(names?),
    }
}

pub async fn paths_under(client: &Client, path: &str) -> Result<Vec<String>> {
    Ok(names_under(client, path).await?.iter().map(|name| format!("{path}/{name}")).collect())
}

/// All of a node's children with their values, oldest first.
pub async fn children_of(client: &Client, path: &str) -> Result<Vec<Child>> {
    let mut children: Vec<Child> = Vec::new();
    loop {
        let list = client.list(path).with_data();
        let page = match children.last() {
            Some(last) => list.after(last.place).await,
            None => list.await,
        };
        let page = match page {
            Err(zabra_core::Error::NoNode { .. }) => return Ok(children),
            page => page?,
        };
        children.extend(page.children);
        if !page.has_more {
            return Ok(children);
        }
    }
}
