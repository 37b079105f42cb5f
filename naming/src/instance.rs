//! One provider of a service, and the record that stands for it in the tree.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: u32 = 1;
const DEFAULT_WEIGHT: u32 = 100;
const MAX_WEIGHT: u32 = 10_000;
/// Every consumer holds every record, so they are kept small.
const MAX_RECORD_BYTES: usize = 64 << 10;
const MAX_HOST_BYTES: usize = 253;

/// One provider of a service. Two are equal if their public fields are.
#[derive(Clone, Debug, Eq, Serialize)]
#[non_exhaustive]
pub struct Instance {
    /// Where consumers reach it, as `host:port`. A service lists each address once.
    pub address: String,
    /// Its share of the calls relative to other instances, from 1 to 10,000. Default: 100.
    pub weight: u32,
    /// Where it runs, such as a data centre.
    pub zone: Option<String>,
    /// The version of the service that it provides.
    pub version: Option<String>,
    /// Anything else that consumers should know or filter on.
    pub metadata: BTreeMap<String, String>,
    /// When it last began to take calls, in Unix milliseconds by its own clock.
    #[serde(skip)]
    pub(crate) up_since: u64,
}

impl PartialEq for Instance {
    fn eq(&self, other: &Self) -> bool {
        let Self { address, weight, zone, version, metadata, up_since: _ } = self;
        (address, weight, zone, version, metadata)
            == (&other.address, &other.weight, &other.zone, &other.version, &other.metadata)
    }
}

/// Whether a registered instance takes calls. Resolvers list only those that are up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It takes calls.
    Up,
    /// It is finishing its calls before it leaves.
    Draining,
    /// Its health check fails.
    #[serde(other)]
    Unhealthy,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Up => "up",
            Self::Draining => "draining",
            Self::Unhealthy => "unhealthy",
        })
    }
}

/// An instance's node holds this as JSON, which ZooKeeper's clients can read and write too.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    state: State,
    weight: u32,
    #[serde(default)]
    up_since: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

impl Instance {
    /// An instance at `address`, in the spelling that consumers see. A bad address is refused
    /// when it is registered.
    pub fn new(address: impl ToString) -> Self {
        let address = address.to_string();
        Self {
            address: canonical_address(&address).unwrap_or(address),
            weight: DEFAULT_WEIGHT,
            zone: None,
            version: None,
            metadata: BTreeMap::new(),
            up_since: 0,
        }
    }

    /// Sets [`weight`](Self::weight).
    #[must_use]
    pub fn with_weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Sets [`zone`](Self::zone).
    #[must_use]
    pub fn with_zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Sets [`version`](Self::version).
    #[must_use]
    pub fn with_version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Adds to [`metadata`](Self::metadata).
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// The instance with its address in the one spelling that is stored.
    pub(crate) fn checked(self) -> Result<Self> {
        let instance = Self { address: canonical_address(&self.address)?, ..self };
        let reason = if !(1..=MAX_WEIGHT).contains(&instance.weight) {
            "give a weight from 1 to 10000; to stop its calls, drain or deregister it"
        } else if instance.encode(State::Unhealthy).len() > MAX_RECORD_BYTES {
            "keep its zone, version and metadata under 64 KiB"
        } else {
            return Ok(instance);
        };
        Err(Error::BadInstance { address: instance.address, reason })
    }

    pub(crate) fn encode(&self, state: State) -> Vec<u8> {
        let Self { weight, zone, version, metadata, up_since, .. } = self.clone();
        let record = Record { format: FORMAT, state, weight, up_since, zone, version, metadata };
        serde_json::to_vec(&record).expect("a record has only strings as keys")
    }

    /// Reads the node `name` of a service. One that is no instance is logged and passed over.
    pub(crate) fn decode(name: &str, data: &[u8]) -> Option<(Self, State)> {
        let record = serde_json::from_slice(data).ok();
        let decoded = record.and_then(|record: Record| {
            let Record { format, state, weight, up_since, zone, version, metadata } = record;
            let is_sound = format == FORMAT
                && (1..=MAX_WEIGHT).contains(&weight)
                && canonical_address(name).is_ok();
            let address = name.to_owned();
            is_sound.then_some((Self { address, weight, zone, version, metadata, up_since }, state))
        });
        if decoded.is_none() {
            tracing::warn!(node = ?name, "ignoring a node of a service that is not an instance");
        }
        decoded
    }
}

pub(crate) fn canonical_address(address: &str) -> Result<String> {
    let bad = |reason| Error::BadInstance { address: address.to_owned(), reason };
    let malformed =
        || bad("write its address as host:port, such as 10.0.0.7:8080 or [fd00::7]:8080");
    let (host, port) = address.trim().rsplit_once(':').ok_or_else(malformed)?;
    let port = port.parse::<u16>().ok().filter(|port| *port > 0).ok_or_else(malformed)?;
    if let Ok(socket) = format!("{host}:{port}").parse::<SocketAddr>() {
        if socket.ip().is_unspecified() {
            return Err(bad("give the address that consumers reach it at, not the wildcard"));
        }
        return Ok(socket.to_string());
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_mistyped_ip = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let labels = host.strip_suffix('.').unwrap_or(host);
    if is_mistyped_ip || host.len() > MAX_HOST_BYTES || !labels.split('.').all(is_label) {
        return Err(malformed());
    }
    Ok(format!("{}:{port}", host.to_ascii_lowercase()))
}

pub(crate) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_spelling() {
        for (typed, stored) in [
            (" 10.0.0.7:080\r", "10.0.0.7:80"),
            ("[FD00:0::7]:80", "[fd00::7]:80"),
            ("Orders-1.Example.com:80", "orders-1.example.com:80"),
        ] {
            assert_eq!(canonical_address(typed).unwrap(), stored);
        }
    }

    #[test]
    fn what_nobody_could_call_is_refused() {
        let addresses = ["", "a", ":80", "a:0", "a:65536", "http://a:80", "0.0.0.0:80", "::1:80"];
        for address in addresses.into_iter().chain(["10.0.0.256:80", "a b:80", "a..b:80"]) {
            assert!(canonical_address(address).is_err(), "{address:?}");
        }
        assert!(Instance::new("a:1").with_weight(0).checked().is_err());
        assert!(Instance::new("a:1").with_metadata("k", "v".repeat(1 << 16)).checked().is_err());
    }

    #[test]
    fn the_stored_record_keeps_its_form() {
        let instance = Instance::new("a:1").with_zone("east").with_metadata("tls", "yes");
        let stored = r#"{"format":1,"state":"up","weight":100,"up_since":0,"zone":"east","metadata":{"tls":"yes"}}"#;
        assert_eq!(instance.encode(State::Up), stored.as_bytes());
        assert_eq!(Instance::decode("a:1", stored.as_bytes()), Some((instance, State::Up)));
    }

    #[test]
    fn records_of_later_releases_get_no_calls_by_mistake() {
        let state = |json: &str| Instance::decode("a:1", json.as_bytes()).map(|(_, state)| state);
        assert_eq!(state(r#"{"format":1,"state":"up","weight":1,"new":0}"#), Some(State::Up));
        assert_eq!(state(r#"{"format":1,"state":"new","weight":1}"#), Some(State::Unhealthy));
        assert_eq!(state(r#"{"format":2,"state":"up","weight":1}"#), None);
        assert_eq!(state(r#"{"format":1,"state":"up","weight":0}"#), None);
    }
}
