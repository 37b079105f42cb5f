//! ZooKeeper's `zoo.cfg` and `myid` files.

mod groups;
mod logins;
mod properties;
mod security;
mod server_line;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use zabra_core::ServerId;

use self::properties::{Properties, ReadFile, Setting, read_text};
pub use self::tls::ZooTls;
use crate::wire::MAX_PACKET_BYTES;
use crate::{PortConfig, Whitelist};
pub(crate) use server_line::ServerLine;
use server_line::{ANY_HOST, Address, parse_host, parse_port};

const DEFAULT_ADMIN_PORT: u16 = 8080;
const DEFAULT_MAX_CLIENT_CNXNS: usize = 60;

/// The version of ZooKeeper's first configuration.
const CONFIG_VERSION: &str = "version=100000000";

type Result<T> = std::result::Result<T, ZooCfgError>;

/// Why a `zoo.cfg` cannot start a server.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ZooCfgError {
    /// It, or a file that it leads to, cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// One line is wrong, or asks for something that zabra does not do.
    #[error("{}, line {line}: {problem}", path.display())]
    Line {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
        /// The cause and its remedy.
        problem: String,
    },
    /// Something is missing, or two settings disagree.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The cause and its remedy.
        problem: String,
    },
}

/// One server of the ensemble.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ZooServer {
    /// The `N` of `server.N`.
    pub id: ServerId,
    /// Its host and first port.
    pub peer_address: String,
    /// Where clients reach it, if the file tells.
    pub client_address: Option<String>,
    /// Its addresses as the line gives them.
    pub spelling: zabra_core::protocol::Spelling,
    /// False for an observer.
    pub is_voter: bool,
}

/// What a `zoo.cfg` and its `myid` say, with ZooKeeper's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ZooCfg {
    /// This server.
    pub id: ServerId,
    /// The ensemble in order of id; empty for a standalone server.
    pub servers: Vec<ZooServer>,
    /// `dataDir`.
    pub data_dir: PathBuf,
    /// `dataLogDir`.
    pub log_dir: Option<PathBuf>,
    /// Where to listen for clients.
    pub client_listen: String,
    /// `secureClientPort` and its address. Without a `clientPort` it is also `client_listen`.
    pub secure_listen: Option<String>,
    /// Where the AdminServer listens, if the file asks for one.
    pub commands_listen: Option<String>,
    /// The key stores.
    pub tls: ZooTls,
    /// Where to listen for peers, if not at this server's own peer address.
    pub peer_listen: Option<String>,
    /// `minSessionTimeout`, or two ticks.
    pub min_session_timeout: Duration,
    /// `maxSessionTimeout`, or twenty ticks.
    pub max_session_timeout: Duration,
    /// `znode.container.checkIntervalMs`.
    pub reap_interval: Option<Duration>,
    /// `maxCnxns`.
    pub max_connections: Option<usize>,
    /// The superuser's digest, `user:hash`.
    pub super_digest: Option<String>,
    /// The settings of the ZooKeeper port.
    pub port: PortConfig,
    /// The keys that start with `zabra.`, in lower case and without that prefix.
    pub zabra: BTreeMap<String, String>,
    /// The keys that have no meaning here.
    pub ignored: Vec<String>,
}

impl ZooCfg {
    /// Reads the file at `path`, its `dynamicConfigFile` and the `myid` in its `dataDir`.
    ///
    /// # Errors
    /// If a value is wrong or missing, or a key asks for security that zabra does not provide.
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_with(path, &|path| std::fs::read(path))
    }

    /// As [`load`](Self::load), with `read` in place of the file system.
    #[doc(hidden)]
    pub fn load_with(path: &Path, read: &dyn Fn(&Path) -> io::Result<Vec<u8>>) -> Result<Self> {
        let refuse = |problem: String| ZooCfgError::File { path: path.into(), problem };
        let mut file = Properties::default();
        file.load(path, read)?;
        if let Some(dynamic) = file.take("dynamicConfigFile") {
            file.load(&dynamic.path()?, read)?;
            file.take("version");
            // Without members, a server would serve its ensemble's data on its own.
            if !file.iter().any(Setting::is_server_line) {
                return Err(dynamic.refuse(
                    "names a file without `server.N` lines; copy that file from another server",
                ));
            }
        }
        security::refuse_what_is_not_provided(&file)?;

        let data_dir = file.take("dataDir").map(|setting| setting.path()).transpose()?;
        let data_dir = data_dir.ok_or_else(|| refuse("add `dataDir=` and a directory".into()))?;
        let lines = take_server_lines(&mut file)?;
        let own = own_line(&lines, &data_dir, read)?;
        let plain = take_client_address(&mut file, own)?;
        let secure_port = file.take_given("secureClientPort");
        let secure = secure_port.as_ref().map(|port| take_secure_address(&mut file, port));
        let secure = secure.transpose()?;
        let client = plain.clone().or(secure.clone());
        let client =
            client.ok_or_else(|| refuse("add `clientPort=2181`, or another port".into()))?;
        let tls = tls::take(&mut file, secure_port)?;
        let listens_everywhere = match file.take("quorumListenOnAllIPs") {
            Some(setting) => setting.flag()?,
            None => false,
        };
        check_peer_type(&mut file, own)?;

        let mut port = take_port_config(&mut file, &lines)?;
        port.allows_plain_text = plain.is_some();
        let min = file.take_millis("minSessionTimeout")?.unwrap_or(2 * port.tick);
        let max = file.take_millis("maxSessionTimeout")?.unwrap_or(20 * port.tick);
        if min > max {
            let (min, max) = (min.as_millis(), max.as_millis());
            return Err(refuse(format!(
                "minSessionTimeout ({min}) is above maxSessionTimeout ({max}); set both"
            )));
        }
        let log_dir = file.take("dataLogDir").filter(|setting| !setting.value.is_empty());
        let id = own.map_or(ServerId(1), |own| own.id);
        Ok(Self {
            id,
            servers: lines
                .iter()
                .map(|line| server(line, (line.id == id).then_some(&client)))
                .collect(),
            data_dir,
            log_dir: log_dir.map(|setting| setting.path()).transpose()?,
            client_listen: client.to_string(),
            secure_listen: secure.map(|address| address.to_string()),
            commands_listen: take_admin_server(&mut file).map(|address| address.to_string()),
            tls,
            peer_listen: own
                .filter(|_| listens_everywhere)
                .map(|own| format!("{ANY_HOST}:{}", own.peer.port)),
            min_session_timeout: min,
            max_session_timeout: max,
            reap_interval: file.take_millis("znode.container.checkIntervalMs")?,
            max_connections: take_limit(&mut file, "maxCnxns", 0)?,
            super_digest: take_super_digest(&mut file)?,
            port,
            zabra: file.take_prefixed("zabra.").into_iter().map(|(k, s)| (k, s.value)).collect(),
            ignored: file.iter().map(Setting::label).collect(),
        })
    }
}

fn take_server_lines(file: &mut Properties) -> Result<Vec<ServerLine>> {
    let mut lines = BTreeMap::new();
    for (id, setting) in file.take_prefixed("server.") {
        let line = ServerLine::parse(&id, &setting)?;
        if lines.insert(line.id, line).is_some() {
            return Err(setting.refuse("has the number of another server; give each its own"));
        }
    }
    let lines: Vec<_> = lines.into_values().collect();
    groups::require_plain_majority(file, &lines)?;
    // Ignoring a member would make this server's majority smaller than the others'.
    let is_member = |setting: &&Setting| ServerLine::parse("0", setting).is_ok();
    match file.iter().find(is_member) {
        Some(setting) => Err(setting.refuse("describes a server, so its key must be `server.N`")),
        None => Ok(lines),
    }
}

/// The line that `myid` names. A standalone server needs no `myid`.
fn own_line<'a>(
    lines: &'a [ServerLine],
    data_dir: &Path,
    read: ReadFile,
) -> Result<Option<&'a ServerLine>> {
    let path = data_dir.join("myid");
    if lines.len() <= 1 {
        let id = read_text(&path, read).ok().and_then(|text| text.trim().parse().ok());
        return match (lines.first(), id.map(ServerId)) {
            (Some(only), Some(id)) if only.id != id => {
                let problem = format!(
                    "it holds {id}, but the only server listed is {}; add the missing `server.N` \
                     lines, or correct the number",
                    only.id
                );
                Err(ZooCfgError::File { path, problem })
            }
            (only, _) => Ok(only),
        };
    }
    let problem = match read_text(&path, read) {
        Ok(text) => {
            let id = text.trim().parse().ok().map(ServerId);
            if let Some(own) = lines.iter().find(|line| Some(line.id) == id) {
                return Ok(Some(own));
            }
            format!("it holds {:?}", text.trim().chars().take(40).collect::<String>())
        }
        Err(ZooCfgError::Read { cause, .. }) => format!("it cannot be read: {cause}"),
        Err(other) => return Err(other),
    };
    let ids: Vec<_> = lines.iter().map(|line| line.id.to_string()).collect();
    let problem = format!("{problem}; write this server's number in it, one of {}", ids.join(", "));
    Err(ZooCfgError::File { path, problem })
}

/// From `clientPort` and `clientPortAddress`, or from the end of the server's own line.
fn take_client_address(file: &mut Properties, own: Option<&ServerLine>) -> Result<Option<Address>> {
    let mut address = own.and_then(|own| own.client.clone());
    if let Some(setting) = file.take("clientPort") {
        let port = parse_port(&setting.value).ok_or_else(|| setting.expected("a port"))?;
        let address = address.get_or_insert(Address { host: ANY_HOST.into(), port });
        if address.port != port {
            return Err(setting.expected(&format!("{}, as in this server's line", address.port)));
        }
    }
    if let (Some(setting), Some(address)) = (file.take("clientPortAddress"), &mut address) {
        let host = parse_host(&setting.value).ok_or_else(|| setting.expected("a host"))?;
        let named = Address { host, port: address.port };
        // Of two addresses, the narrower exposes less.
        if address.is_wildcard() {
            *address = named;
        } else if !named.is_wildcard() && !named.host.eq_ignore_ascii_case(&address.host) {
            return Err(setting.expected(&format!("{}, as in this server's line", address.host)));
        }
    }
    Ok(address)
}

fn take_secure_address(file: &mut Properties, port: &Setting) -> Result<Address> {
    let host = match file.take_given("secureClientPortAddress") {
        Some(setting) => parse_host(&setting.value).ok_or_else(|| setting.expected("a host"))?,
        None => ANY_HOST.into(),
    };
    Ok(Address { host, port: parse_port(&port.value).ok_or_else(|| port.expected("a port"))? })
}

/// Other servers know only the `server.N` line, so that alone can decide who votes.
fn check_peer_type(file: &mut Properties, own: Option<&ServerLine>) -> Result<()> {
    let Some(setting) = file.take("peerType") else { return Ok(()) };
    match (setting.value.to_ascii_lowercase().as_str(), own) {
        ("observer", Some(own)) if own.is_voter => Err(setting.refuse(format!(
            "says observer, but the line of server {} does not; add `:observer` to that line on \
             every server, or remove this one",
            own.id
        ))),
        ("observer" | "participant", _) => Ok(()),
        _ => Err(setting.expected("observer or participant")),
    }
}

/// `own_client` is where this server listens, if `line` is its own.
fn server(line: &ServerLine, own_client: Option<&Address>) -> ZooServer {
    let client = own_client.or(line.client.as_ref()).map(|client| match client.is_wildcard() {
        true => Address { host: line.peer.host.clone(), port: client.port },
        false => client.clone(),
    });
    ZooServer {
        id: line.id,
        peer_address: line.peer.to_string(),
        client_address: client.map(|client| client.to_string()),
        is_voter: line.is_voter,
        spelling: line.spelling(),
    }
}

fn take_port_config(file: &mut Properties, lines: &[ServerLine]) -> Result<PortConfig> {
    let mut port = PortConfig::default();
    logins::take(file, &mut port)?;
    port.allows_reconfig = file.take_flag("reconfigEnabled")?;
    port.allows_read_only = file.take_flag("readonlymode.enabled")?;
    port.is_audited = file.take_flag("audit.enable")?;
    if let Some(setting) = file.take_given("jute.maxbuffer") {
        port.max_packet_bytes = packet_bytes(&setting)?;
    }
    port.tick = file.take_millis("tickTime")?.unwrap_or(port.tick);
    port.max_connections_per_address =
        take_limit(file, "maxClientCnxns", DEFAULT_MAX_CLIENT_CNXNS)?;
    if let Some(setting) = file.take("4lw.commands.whitelist") {
        let names = setting.value.split(',').map(str::trim);
        if !names.clone().all(|name| name == "*" || name.chars().all(|c| c.is_ascii_alphabetic())) {
            return Err(setting.expected("`*`, or words with commas between them"));
        }
        port.whitelist = Whitelist::of(names);
    }
    if lines.len() > 1 {
        port.membership = lines.iter().map(|line| format!("{line}\n")).collect();
        port.membership += CONFIG_VERSION;
    }
    Ok(port)
}

/// Java reads it as hexadecimal after `0x` or `#`, and as octal after `0`.
fn packet_bytes(setting: &Setting) -> Result<usize> {
    let text = setting.value.to_ascii_lowercase();
    let bytes = match text.strip_prefix("0x").or(text.strip_prefix('#')) {
        Some(digits) => usize::from_str_radix(digits, 16),
        None => usize::from_str_radix(&text, if text.starts_with('0') { 8 } else { 10 }),
    };
    let bytes = bytes.ok().filter(|bytes| *bytes > 0);
    let bytes = bytes.ok_or_else(|| setting.expected("a number of bytes, such as 4194304"))?;
    if bytes > MAX_PACKET_BYTES {
        tracing::warn!(
            "`jute.maxbuffer` is {bytes}, but packets can have {MAX_PACKET_BYTES} bytes at most"
        );
    }
    Ok(bytes.min(MAX_PACKET_BYTES))
}

/// It has no logins, so it opens only where the file asks for it, and in plain HTTP. Otherwise its
/// keys stay among the ignored.
fn take_admin_server(file: &mut Properties) -> Option<Address> {
    let given = |key: &str| file.iter().find(|it| it.name() == key && !it.value.is_empty());
    let flag = |key| given(key).and_then(|setting| setting.flag().ok());
    let port = given("admin.serverport");
    if !flag("admin.enableserver").unwrap_or(port.is_some())
        || flag("admin.forcehttps") == Some(true)
    {
        return None;
    }
    let address = Address {
        host: given("admin.serveraddress")
            .map_or(Some(ANY_HOST.into()), |it| parse_host(&it.value))?,
        port: port.map_or(Some(DEFAULT_ADMIN_PORT), |setting| parse_port(&setting.value))?,
    };
    for key in ["admin.enableServer", "admin.serverAddress", "admin.serverPort"] {
        file.take(key);
    }
    Some(address)
}

/// ZooKeeper takes 0, or any number below it, for no limit.
fn take_limit(file: &mut Properties, key: &str, default: usize) -> Result<Option<usize>> {
    let limit = file.take(key).map(|setting| setting.parse::<i64>("a number, or 0 for no limit"));
    let limit = limit.transpose()?.map_or(default, |limit| limit.try_into().unwrap_or(0));
    Ok(Some(limit).filter(|&limit| limit > 0))
}

fn take_super_digest(file: &mut Properties) -> Result<Option<String>> {
    /// The length of a SHA-1 hash in base64.
    const HASH_LENGTH: usize = 28;
    let keys = ["DigestAuthenticationProvider.superDigest", "superDigest"];
    let Some(setting) = keys.iter().find_map(|key| file.take(key)) else { return Ok(None) };
    match setting.value.split_once(':') {
        Some((_user, hash)) if hash.len() == HASH_LENGTH => Ok(Some(setting.value)),
        // The value may be a password, so it is not shown.
        _ => Err(setting.refuse("must be USER:HASH, where HASH is base64(sha1(USER:PASSWORD))")),
    }
}
