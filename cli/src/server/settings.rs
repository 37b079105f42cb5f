//! A server's settings. One definition gives the keys of `zabra.toml`, the flags and the variables.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use zabra_core::ServerId;
use zabra_core::protocol::Spelling;
use zabra_core::server::ServerConfig;
use zabra_quic::Route;
use zabra_quic::server::PortOptions;
use zabra_zookeeper_compat::PortConfig;

use super::threads::{MAX_POOL, default_pool};
use super::values::{Address, Member, Parsed, Size, Span};
use super::zookeeper::{ZooKeeper, is_zoo_cfg, read_zoo_cfg};
use crate::connection::{consent, security, switch};

#[derive(Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Which of the members this server is
    #[arg(long, env = "ZABRA_ID")]
    pub id: Option<u64>,
    /// Every server of a new ensemble, this one included
    #[arg(long, env = "ZABRA_MEMBERS", value_delimiter = ',')]
    #[arg(value_name = "ID=PEER_ADDRESS/CLIENT_ADDRESS[/observer],...")]
    pub members: Vec<Member>,
    /// Join a running ensemble, after `zabra member add`, by some of its client addresses
    #[arg(long, env = "ZABRA_JOIN", value_name = "HOST:PORT[,...]")]
    pub join: Option<String>,
    /// Where snapshots are kept
    #[arg(long, env = "ZABRA_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where the transaction log is kept [default: the data directory]
    #[arg(long, env = "ZABRA_LOG_DIR", value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
    /// Where to listen for clients [default: this member's client address]
    #[arg(long, env = "ZABRA_CLIENT_LISTEN", value_name = "ADDRESS")]
    pub client_listen: Option<Address>,
    /// Where to listen for peers [default: this member's peer address]
    #[arg(long, env = "ZABRA_PEER_LISTEN", value_name = "ADDRESS")]
    pub peer_listen: Option<Address>,
    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, env = "ZABRA_ADMIN_LISTEN", value_name = "ADDRESS")]
    pub admin_listen: Option<Address>,
    /// Serve them over HTTPS, with the certificate under [tls] [default: false]
    #[arg(long, env = "ZABRA_ADMIN_TLS", value_name = "BOOL", value_parser = switch)]
    pub admin_tls: Option<bool>,
    /// How to reach peers. Theirs are taken both ways [default: quic]
    #[arg(long, env = "ZABRA_PEER_TRANSPORT", value_name = "auto|quic|tcp")]
    pub peer_transport: Option<Parsed<Route>>,
    /// The login that passes every ACL, as `zabra digest` prints it
    #[arg(long, env = "ZABRA_SUPER_DIGEST", value_name = "USER:HASH", hide_env_values = true)]
    pub super_digest: Option<String>,
    /// Require the right to read a node for asking whether it exists [default: false]
    #[arg(long, env = "ZABRA_GUARD_EXISTS", value_name = "BOOL", value_parser = switch)]
    pub guard_exists: Option<bool>,
    /// Listen beyond loopback without a CA
    #[arg(long, env = "ZABRA_INSECURE", value_name = "BOOL", value_parser = consent)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub insecure: Option<bool>,
    /// Hand the kernel several datagrams at once [default: true]
    #[arg(long, env = "ZABRA_SEGMENTATION_OFFLOAD", value_name = "BOOL", value_parser = switch)]
    pub segmentation_offload: Option<bool>,
    /// Threads that encrypt and frame for clients, and as many for peers [default: the cores beyond two, up to 4]
    #[arg(long, env = "ZABRA_POOL_THREADS", value_name = "COUNT")]
    pub pool_threads: Option<usize>,
    #[command(flatten)]
    pub tls: Tls,
    #[command(flatten)]
    pub timing: Timing,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub storage: Storage,
    #[command(flatten)]
    pub zookeeper: ZooKeeper,
    #[serde(skip)]
    #[arg(skip)]
    pub spellings: BTreeMap<ServerId, Spelling>,
    /// The data and log directories that the file names, which a variable or flag may overrule.
    #[serde(skip)]
    #[arg(skip)]
    pub directories_in_file: Vec<PathBuf>,
}

// The variables differ from a client's, so that one shell can run both.
#[derive(Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Settings under [tls]")]
pub struct Tls {
    /// The ensemble's certificate authority
    #[arg(long = "tls-ca", env = "ZABRA_TLS_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// This server's certificate
    #[arg(long = "tls-cert", env = "ZABRA_TLS_CERT", value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// This server's private key
    #[arg(long = "tls-key", env = "ZABRA_TLS_KEY", value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Refuse clients that show no certificate [default: false]
    #[arg(long, env = "ZABRA_REQUIRE_CLIENT_CERT", value_name = "BOOL", value_parser = switch)]
    pub require_client_cert: Option<bool>,
}

/// A table whose keys are the fields of the same names in a part of [`ServerConfig`].
macro_rules! table {
    ($name:ident $part:ident { $($(#[$doc:meta])* $key:ident: $kind:ty = $variable:literal,)* }) => {
        #[derive(Default, Deserialize, clap::Args)]
        #[serde(default, deny_unknown_fields)]
        #[command(next_help_heading = concat!("Settings under [", stringify!($part), "]"))]
        pub struct $name {$(
            $(#[$doc])*
            #[arg(long, env = $variable, value_name = "VALUE")]
            pub $key: Option<$kind>,
        )*}

        impl $name {
            fn apply(self, config: &mut ServerConfig) {
                $(if let Some(value) = self.$key {
                    config.$part.$key = value.into();
                })*
            }
        }
    };
}

table!(Timing timing {
    /// How often servers tell each other that they live
    heartbeat: Span = "ZABRA_HEARTBEAT",
    /// How long a silent leader or follower is waited for
    failure_timeout: Span = "ZABRA_FAILURE_TIMEOUT",
    /// How long catching up with a leader may stall
    sync_timeout: Span = "ZABRA_SYNC_TIMEOUT",
    /// How long a write to the log may take
    disk_timeout: Span = "ZABRA_DISK_TIMEOUT",
    /// The shortest session timeout that a client can have
    min_session_timeout: Span = "ZABRA_MIN_SESSION_TIMEOUT",
    /// The longest session timeout that a client can have
    max_session_timeout: Span = "ZABRA_MAX_SESSION_TIMEOUT",
    /// How often spent containers and TTL nodes are deleted
    reap_interval: Span = "ZABRA_REAP_INTERVAL",
});

table!(Limits limits {
    /// The most clients connected to this server
    max_connections: usize = "ZABRA_MAX_CONNECTIONS",
    /// The most sessions in the ensemble
    max_sessions: usize = "ZABRA_MAX_SESSIONS",
    /// The most watches that one session can set
    max_watches_per_session: usize = "ZABRA_MAX_WATCHES_PER_SESSION",
    /// The most data in the tree
    max_data_bytes: Size = "ZABRA_MAX_DATA_BYTES",
});

table!(Storage storage {
    /// The size at which a new log file is begun
    segment_bytes: Size = "ZABRA_SEGMENT_BYTES",
    /// How much log is written between snapshots
    snapshot_bytes: Size = "ZABRA_SNAPSHOT_BYTES",
    /// How much recent log is kept in memory, for servers and watchers that catch up
    history_bytes: Size = "ZABRA_HISTORY_BYTES",
});

/// All that it takes to start a server.
pub struct Plan {
    pub config: ServerConfig,
    pub ports: PortOptions,
    pub client_listen: SocketAddr,
    pub peer_listen: SocketAddr,
    pub pool_threads: usize,
    pub admin_listen: Option<SocketAddr>,
    pub admin_tls: Option<zabra_http::Tls>,
    pub zookeeper: Option<PortConfig>,
}

impl Settings {
    /// Reads a server's file. Every format is told apart here.
    pub fn read(file: &Path) -> Result<Self> {
        let mut settings =
            if is_zoo_cfg(file) { read_zoo_cfg(file) } else { Self::read_toml(file) }?;
        settings.directories_in_file =
            settings.data_dir.iter().chain(&settings.log_dir).cloned().collect();
        Ok(settings)
    }

    fn read_toml(file: &Path) -> Result<Self> {
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
        let text = String::from_utf8(bytes)
            .map_err(|_| anyhow!("{file:?} is in another encoding; save it as UTF-8"))?;
        let hint = match file.extension() {
            Some(ending) if ending == "toml" => "",
            _ => ", which is read as TOML (the name of a ZooKeeper file must end in .cfg)",
        };
        let mut settings: Self = toml::from_str(&text)
            .map_err(|error| name_unseen(error, &text))
            .with_context(|| format!("in {file:?}{hint}"))?;
        settings.start_paths_from(file);
        Ok(settings)
    }

    /// So that a server's folder can be moved as a whole.
    pub fn start_paths_from(&mut self, file: &Path) {
        let Self { data_dir, log_dir, tls: Tls { ca, cert, key, .. }, .. } = self;
        let paths = [data_dir, log_dir, ca, cert, key, &mut self.zookeeper.jaas];
        for path in paths.into_iter().flatten().filter(|path| !path.as_os_str().is_empty()) {
            *path = file.with_file_name(&*path);
        }
    }

    pub fn into_plan(self) -> Result<Plan> {
        let own = self.own_member()?.clone();
        let client_listen = self.client_listen.or(own.client_address).with_context(|| {
            format!("member {} has no `client_address`; add it, or set `client_listen`", own.id)
        })?;
        let data_dir =
            self.data_dir.context("`data_dir` is not set; name a directory for the data")?;
        let members = self.members.into_iter().map(Into::into).collect();
        let mut config = ServerConfig::new(ServerId(own.id), members, data_dir);
        config.spellings = self.spellings;
        config.is_joining = self.join.is_some();
        config.log_dir = self.log_dir.unwrap_or(config.log_dir);
        config.super_digest = self.super_digest.map(checked_digest).transpose()?;
        config.guards_exists = self.guard_exists.unwrap_or(false);
        check_directories(&config, &self.directories_in_file)?;
        self.timing.apply(&mut config);
        self.limits.apply(&mut config);
        self.storage.apply(&mut config);
        config.validate()?;
        check_limits(&config)?;
        let pool_threads = self.pool_threads.unwrap_or_else(default_pool);
        ensure!(pool_threads <= MAX_POOL, "`pool_threads` is {pool_threads}; give 0 to {MAX_POOL}");

        let admin_tls = match (self.admin_tls, &self.tls.cert, &self.tls.key) {
            (Some(true), Some(cert), Some(key)) => Some(zabra_http::Tls::load(cert, key)?),
            (Some(true), ..) => bail!("`admin_tls` needs `cert` and `key` under [tls]; give both"),
            _ => None,
        };
        // A server that joins takes the leader's.
        let is_secured = self.tls.ca.is_some() || self.zookeeper.has_stores();
        if is_secured && config.super_digest.is_none() && !config.is_joining {
            tracing::warn!(
                "there is no superuser, so any client can take a backup of everything, whatever \
                 the ACLs say; set `super_digest` to what `zabra digest USER` prints"
            );
        }
        let security = security(self.tls.ca, self.tls.cert, self.tls.key)?;
        let is_insecure = self.insecure.unwrap_or(false);
        let needs_certificates = self.tls.require_client_cert;
        let security = security.danger_insecure(is_insecure);
        let ports = PortOptions::new(ServerId(own.id), security)
            .require_client_certificates(needs_certificates.unwrap_or(false))
            .peer_route(self.peer_transport.map_or(Route::Quic, |route| route.0))
            .segmentation_offload(self.segmentation_offload.unwrap_or(true))
            .max_connections(config.limits.max_connections);
        let client_listen = client_listen.resolve()?;
        let (ports, zookeeper) =
            self.zookeeper.into_plan(ports, client_listen, is_insecure, needs_certificates)?;
        Ok(Plan {
            config,
            ports,
            client_listen,
            peer_listen: self.peer_listen.unwrap_or(own.peer_address).resolve()?,
            admin_listen: self.admin_listen.as_ref().map(Address::resolve).transpose()?,
            pool_threads,
            admin_tls,
            zookeeper,
        })
    }

    fn own_member(&self) -> Result<&Member> {
        let ids: Vec<u64> = self.members.iter().map(|member| member.id).collect();
        match (self.id, &self.members[..]) {
            // With a default, a truncated file would turn a member into an ensemble of its own.
            (_, []) => bail!(
                "`members` is not set; give --config a file such as `zabra init` writes, \
                 --join an ensemble, or try `zabra dev`"
            ),
            (None, [only]) => Ok(only),
            (None, _) => bail!("`id` is not set; say which of the members {ids:?} this server is"),
            (Some(id), members) => {
                members.iter().find(|member| member.id == id).with_context(|| {
                    format!(
                        "`id` is {id}, but the members are {ids:?}; correct it, or add the member"
                    )
                })
            }
        }
    }
}

/// Text pasted from a web page can hold a character that looks like a space, or like nothing.
fn name_unseen(error: toml::de::Error, text: &str) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = text.trim_start_matches('\u{feff}').split('\n').nth(before.matches('\n').count());
    let unseen = line.unwrap_or_default().chars().find_map(|letter| match letter {
        '\u{a0}' | '\u{202f}' => Some((letter, "a no-break space")),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            Some((letter, "an invisible character"))
        }
        _ => (letter.is_whitespace() && !letter.is_ascii()).then_some((letter, "an unusual space")),
    });
    match unseen.filter(|_| error.span().is_some()) {
        Some((letter, name)) => {
            let (line, code) = (before.matches('\n').count() + 1, u32::from(letter));
            anyhow!(error).context(format!("line {line} has {name} (U+{code:04X}); type it again"))
        }
        None => error.into(),
    }
}

/// A variable left by a unit or an image must not start a server beside its data, on none.
fn check_directories(config: &ServerConfig, in_file: &[PathBuf]) -> Result<()> {
    let used = [("data_dir", &config.data_dir), ("log_dir", &config.log_dir)];
    for (key, directory) in used {
        ensure!(!directory.as_os_str().is_empty(), "`{key}` is empty; name a directory");
    }
    let holds_data = |directory: &Path| {
        let is_data = |name: &str| {
            ["meta", "log-", "snapshot-", "version-2"].iter().any(|it| name.starts_with(it))
        };
        let mut entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
        entries.any(|entry| is_data(&entry.file_name().to_string_lossy()))
    };
    let is_used = |directory: &Path| {
        used.iter().any(|(_, it)| it.canonicalize().ok() == directory.canonicalize().ok())
    };
    if let Some(left) =
        in_file.iter().find(|directory| holds_data(directory) && !is_used(directory))
    {
        let problem = format!(
            "the file names {left:?}, which holds data, but a variable or flag such as \
             ZABRA_DATA_DIR puts {:?} in its place; unset that, or name one directory in both",
            config.data_dir
        );
        ensure!(holds_data(&config.data_dir), problem);
        tracing::warn!("{problem}");
    }
    Ok(())
}

/// ZooKeeper reads a limit of 0 as none. Here it would turn every client or write away.
fn check_limits(ServerConfig { limits, .. }: &ServerConfig) -> Result<()> {
    for (key, is_zero) in [
        ("max_connections", limits.max_connections == 0),
        ("max_sessions", limits.max_sessions == 0),
        ("max_watches_per_session", limits.max_watches_per_session == 0),
        ("max_data_bytes", limits.max_data_bytes == 0),
    ] {
        ensure!(!is_zero, "`{key}` is 0, which allows nothing; raise it, or leave it out");
    }
    Ok(())
}

/// A password written here by mistake would lock the superuser out without a word.
fn checked_digest(digest: String) -> Result<String> {
    let digest = digest.trim();
    let hash = digest.split_once(':').map(|(_, hash)| hash);
    ensure!(
        hash.is_some_and(|hash| hash.len() == 28 && hash.ends_with('=')),
        "`super_digest` is not user:hash; make it with `zabra digest USER`"
    );
    Ok(digest.to_owned())
}
