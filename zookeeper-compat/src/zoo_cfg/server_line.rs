//! A `server.N=host:port:port[:role][;[host:]port]` line.

use std::fmt;
use std::net::IpAddr;

use zabra_core::ServerId;
use zabra_core::protocol::Spelling;

use super::ZooCfgError;
use super::properties::Setting;

/// Stands for every address of the machine.
pub(super) const ANY_HOST: &str = "0.0.0.0";

const FORM: &str = "HOST:PORT:PORT, then optionally `:observer` and `;CLIENT_PORT`";

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ServerLine {
    pub id: ServerId,
    pub peer: Address,
    /// Only repeated in the config node: zabra elects over the peer port.
    election_port: u16,
    pub is_voter: bool,
    pub client: Option<Address>,
}

impl ServerLine {
    /// `id` is what follows `server.` in the key.
    pub(super) fn parse(id: &str, setting: &Setting) -> Result<Self, ZooCfgError> {
        let id = id.parse().map_err(|_| setting.refuse("must end in the server's number"))?;
        if setting.value.contains('|') {
            return Err(setting.refuse("has several addresses; keep one, as zabra uses only one"));
        }
        Self::parse_value(ServerId(id), &setting.value).ok_or_else(|| setting.expected(FORM))
    }

    pub fn spelling(&self) -> Spelling {
        let peer = format!("{}:{}", self.peer, self.election_port);
        Spelling { peer, client: self.client.as_ref().map(Address::to_string) }
    }

    pub fn parse_value(id: ServerId, value: &str) -> Option<Self> {
        let (server, client) = value.split_once(';').unwrap_or((value, ""));
        let (host, rest) = split_host(server)?;
        let (peer_port, election_port, role) = match rest.split(':').collect::<Vec<_>>()[..] {
            [peer, election] => (peer, election, "participant"),
            [peer, election, role] => (peer, election, role),
            _ => return None,
        };
        let is_voter = match role.trim().to_ascii_lowercase().as_str() {
            "participant" => true,
            "observer" => false,
            _ => return None,
        };
        let client = match client.trim() {
            "" => None,
            port if !port.contains(':') => Some((ANY_HOST.to_owned(), port)),
            address => Some(split_host(address)?),
        };
        let client = match client {
            Some((host, port)) => Some(Address { host, port: parse_port(port)? }),
            None => None,
        };
        let peer = Address { host, port: parse_port(peer_port)? };
        Some(Self { id, peer, election_port: parse_port(election_port)?, is_voter, client })
    }
}

/// The line as ZooKeeper publishes it in its config node.
impl fmt::Display for ServerLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.is_voter { "participant" } else { "observer" };
        write!(f, "server.{}={}:{}:{role}", self.id, self.peer, self.election_port)?;
        self.client.iter().try_for_each(|client| write!(f, ";{client}"))
    }
}

/// A name or an IP address, without the brackets that an IPv6 one may have.
pub(super) fn parse_host(text: &str) -> Option<String> {
    let text = text.trim();
    let host = text.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(text);
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
    (is_name && !host.is_empty() || host.parse::<IpAddr>().is_ok()).then(|| host.to_owned())
}

pub(super) fn parse_port(text: &str) -> Option<u16> {
    text.trim().parse().ok().filter(|&port| port != 0)
}

/// The host at the start of `text`, and what follows the colon after it.
fn split_host(text: &str) -> Option<(String, &str)> {
    let after_brackets = text.find(']').unwrap_or(0);
    let colon = after_brackets + text[after_brackets..].find(':')?;
    Some((parse_host(&text[..colon])?, &text[colon + 1..]))
}
