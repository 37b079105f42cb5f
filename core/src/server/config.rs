//! The settings of one server.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::state::access::Credentials;
use super::state::members::{MemberRecord, Members};
use crate::protocol::{Code, Spelling};
use crate::{ServerId, Version};

/// The longest that any period can be set to.
const MAX_PERIOD: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerConfig {
    pub id: ServerId,
    /// Every server of a new ensemble, this one included. The same on all of them. Once the
    /// ensemble stores its members, these only offer further addresses to dial.
    pub members: Vec<MemberConfig>,
    /// The ensemble exists, so this server never helps to found one.
    pub is_joining: bool,
    /// The members' lines in a `zoo.cfg`.
    pub spellings: BTreeMap<ServerId, Spelling>,
    /// Holds snapshots and epochs.
    pub data_dir: PathBuf,
    /// Holds the transaction log.
    pub log_dir: PathBuf,
    /// The `digest` identity, `user:hash`, that no ACL restricts.
    pub super_digest: Option<String>,
    /// Lets anyone take a backup, and operate the ensemble, although there is a superuser, as `zabra dev` does.
    pub is_backup_open: bool,
    /// Whether asking if a node exists takes the right to read it.
    pub guards_exists: bool,
    pub timing: Timing,
    pub limits: Limits,
    pub storage: StorageConfig,
    /// The counter of each epoch's first zxid. Tests raise it to reach the counter's end.
    pub first_counter: u32,
    /// How many of an ending session's nodes one entry deletes. Tests lower it.
    pub deletes_per_entry: usize,
    /// The newest version that it supports. Tests lower it to stand in for an earlier release.
    pub supports: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberConfig {
    pub id: ServerId,
    pub peer_address: String,
    /// Where clients reach it.
    pub client_address: Option<String>,
    /// An observer replicates and serves, and never counts toward a majority.
    pub is_voter: bool,
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// How often a leader shows that it is alive, and a looking server repeats its ballot.
    pub heartbeat: Duration,
    /// How long a leader or its majority may be silent before there is an election.
    pub failure_timeout: Duration,
    /// How long a server that catches up may make no progress.
    pub sync_timeout: Duration,
    /// How long the disk may stall before the server gives up its role.
    pub disk_timeout: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// How often the leader looks for empty containers and lapsed TTL nodes.
    pub reap_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Limits {
    /// Clients connected to this server.
    pub max_connections: usize,
    /// Sessions in the whole ensemble.
    pub max_sessions: usize,
    pub max_watches_per_session: usize,
    /// Past this many bytes of nodes, writes that add data are refused. The leader's counts.
    pub max_data_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct StorageConfig {
    /// The size at which the log starts a new file.
    pub segment_bytes: u64,
    /// The least log between snapshots. A larger tree waits for half its own size.
    pub snapshot_bytes: u64,
    /// How much applied log stays in memory, to catch a server up without a snapshot.
    pub history_bytes: usize,
}

impl Timing {
    /// Keeps a timeout that follows a link's round trip within reach of `failure_timeout`.
    pub(super) fn bound_patience(&self, wanted: Duration) -> Duration {
        wanted.clamp(self.failure_timeout, self.failure_timeout * 6)
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_millis(50),
            failure_timeout: Duration::from_millis(500),
            sync_timeout: Duration::from_secs(10),
            disk_timeout: Duration::from_secs(10),
            min_session_timeout: Duration::from_secs(1),
            max_session_timeout: Duration::from_secs(120),
            reap_interval: Duration::from_secs(10),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 20_000,
            max_sessions: 100_000,
            max_watches_per_session: 1 << 18,
            max_data_bytes: 4 << 30,
        }
    }
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self { segment_bytes: 16 << 20, snapshot_bytes: 64 << 20, history_bytes: 4 << 20 }
    }
}

/// Settings that cannot work together.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    #[error(
        "this server's id, {0}, is not among the ensemble's servers; add it, or correct the id"
    )]
    NotAMember(ServerId),
    #[error("server {0} is listed twice; give each server an id of its own")]
    DuplicateId(ServerId),
    #[error("two servers have the peer address {0}; give each an address of its own")]
    DuplicateAddress(String),
    #[error("every server is an observer; make one, three or five of them voters")]
    NoVoters,
    #[error("`{0}` is out of range; give between 1 ms and 24 days")]
    BadPeriod(&'static str),
    #[error("`{0}` is too long for `{1}`; {2}")]
    OutOfOrder(&'static str, &'static str, &'static str),
}

impl ServerConfig {
    /// Default settings, with the log in `data_dir`.
    pub fn new(id: ServerId, members: Vec<MemberConfig>, data_dir: PathBuf) -> Self {
        Self {
            id,
            members,
            is_joining: false,
            spellings: BTreeMap::new(),
            log_dir: data_dir.clone(),
            data_dir,
            super_digest: None,
            is_backup_open: false,
            guards_exists: false,
            timing: Timing::default(),
            limits: Limits::default(),
            storage: StorageConfig::default(),
            first_counter: 1,
            deletes_per_entry: 4096,
            supports: Version::NEWEST,
        }
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        let (mut ids, mut addresses) = (BTreeSet::new(), BTreeSet::new());
        for member in &self.members {
            if !ids.insert(member.id) {
                return Err(ConfigError::DuplicateId(member.id));
            }
            if !addresses.insert(&member.peer_address) {
                return Err(ConfigError::DuplicateAddress(member.peer_address.clone()));
            }
        }
        if !ids.contains(&self.id) {
            return Err(ConfigError::NotAMember(self.id));
        }
        if !self.members.iter().any(|member| member.is_voter) {
            return Err(ConfigError::NoVoters);
        }
        self.timing.validate()
    }

    /// The members as these settings list them.
    pub fn listed_members(&self) -> Members {
        let list = self.members.iter().map(|member| MemberRecord {
            id: member.id,
            peer_address: member.peer_address.clone(),
            client_address: member.client_address.clone(),
            spelling: self.spellings.get(&member.id).cloned(),
            is_voter: member.is_voter,
            ..MemberRecord::default()
        });
        Members { list: list.collect(), ..Members::default() }
    }

    /// Where there is a superuser, backups and orders are theirs alone.
    pub(super) fn require_operator(&self, credentials: &Credentials) -> Result<(), Code> {
        let is_open = self.super_digest.is_none() || self.is_backup_open;
        (is_open || credentials.is_super).then_some(()).ok_or(Code::Denied)
    }
}

impl Timing {
    fn validate(&self) -> Result<(), ConfigError> {
        let periods = [
            ("heartbeat", self.heartbeat),
            ("failure_timeout", self.failure_timeout),
            ("sync_timeout", self.sync_timeout),
            ("disk_timeout", self.disk_timeout),
            ("min_session_timeout", self.min_session_timeout),
            ("max_session_timeout", self.max_session_timeout),
            ("reap_interval", self.reap_interval),
        ];
        let allowed = Duration::from_millis(1)..=MAX_PERIOD;
        if let Some((name, _)) = periods.iter().find(|(_, period)| !allowed.contains(period)) {
            return Err(ConfigError::BadPeriod(name));
        }
        if self.heartbeat * 3 > self.failure_timeout {
            return Err(ConfigError::OutOfOrder(
                "heartbeat",
                "failure_timeout",
                "keep it to a third",
            ));
        }
        if self.min_session_timeout > self.max_session_timeout {
            return Err(ConfigError::OutOfOrder(
                "min_session_timeout",
                "max_session_timeout",
                "lower it",
            ));
        }
        Ok(())
    }
}
