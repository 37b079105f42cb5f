//! The kinds of value in a server's settings, each read alike from a file, a flag or a variable.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail};
use serde::Deserialize;
use zabra_core::server::MemberConfig;
use zabra_core::{Identity, ServerId};

/// How long a server waits for a name of its own to appear in DNS, as a new pod's does late.
const NAME_PATIENCE: Duration = Duration::from_secs(300);
const NAME_RETRY: Duration = Duration::from_millis(500);

/// A length of time, such as `250ms`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Span(Duration);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        humantime::parse_duration(text).map(Self).context("write a time such as \"250ms\"")
    }
}

impl From<Duration> for Span {
    fn from(time: Duration) -> Self {
        Self(time)
    }
}

/// A number of bytes, such as `1048576` or `64MiB`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let shift =
            ["", "kib", "mib", "gib", "tib"].iter().position(|u| *u == &text[digits.len()..]);
        let bytes = shift.zip(digits.trim().parse::<u64>().ok());
        let bytes = bytes.and_then(|(shift, count)| count.checked_mul(1 << (10 * shift)));
        bytes.map(Self).context("write a whole number of bytes, or of KiB, MiB, GiB or TiB")
    }
}

/// `host:port`, where the host is a name or an address.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Address(String);

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        match text.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(1..))) if !host.is_empty() => Ok(Self(text.to_owned())),
            _ => bail!("{text:?} is not an address; write host:port"),
        }
    }
}

impl Address {
    /// For a server that has no peers.
    pub fn any_loopback_port() -> Self {
        Self("127.0.0.1:0".to_owned())
    }

    /// The address to listen on, when this names the machine itself. It waits for an unknown name.
    pub fn resolve(&self) -> Result<SocketAddr> {
        let (Self(name), began, mut has_told) = (self, Instant::now(), false);
        loop {
            let cause = match name.to_socket_addrs() {
                // Dialers try every address of a name, but some clients only IPv4.
                Ok(found) => match found.min_by_key(SocketAddr::is_ipv6) {
                    Some(address) => return Ok(address),
                    None => "it has no address".to_owned(),
                },
                Err(error) => error.to_string(),
            };
            if began.elapsed() >= NAME_PATIENCE {
                bail!(
                    "cannot look up {name:?}: {cause}; correct it, or give an address to listen on"
                );
            }
            if !std::mem::replace(&mut has_told, true) {
                tracing::warn!(
                    cause,
                    "cannot look up {name:?} yet; waiting up to five minutes for it"
                );
            }
            std::thread::sleep(NAME_RETRY);
        }
    }
}

/// For a value of a library's that is read from text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String", bound = "T: FromStr<Err: std::fmt::Display>")]
pub struct Parsed<T>(pub T);

impl<T: FromStr<Err: std::fmt::Display>> FromStr for Parsed<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|cause| anyhow::anyhow!("{cause}"))
    }
}

impl<T: FromStr<Err: std::fmt::Display>> TryFrom<String> for Parsed<T> {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

macro_rules! conversions {
    ($($name:ident($inner:ty)),*) => {$(
        impl TryFrom<toml::Value> for $name {
            type Error = Error;

            fn try_from(value: toml::Value) -> Result<Self> {
                value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
            }
        }

        impl From<$name> for $inner {
            fn from(value: $name) -> Self {
                value.0
            }
        }
    )*};
}

conversions!(Span(Duration), Size(u64), Address(String));

impl From<Size> for usize {
    fn from(size: Size) -> Self {
        size.0.try_into().unwrap_or(Self::MAX)
    }
}

/// A SASL login or a certificate that passes every ACL.
#[derive(Clone)]
pub struct Superuser(pub Identity);

impl FromStr for Superuser {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().split_once(':').map(|(scheme, id)| (scheme.to_ascii_lowercase(), id)) {
            Some((scheme, id)) if ["sasl", "x509"].contains(&&*scheme) && !id.is_empty() => {
                Ok(Self(Identity::new(scheme, id)))
            }
            _ => bail!("write sasl:NAME or x509:NAME; a digest login goes in `super_digest`"),
        }
    }
}

/// One server of the ensemble.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub id: u64,
    pub peer_address: Address,
    pub client_address: Option<Address>,
    #[serde(default)]
    pub observer: bool,
}

impl FromStr for Member {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let form = "write ID=PEER_ADDRESS/CLIENT_ADDRESS, with /observer after it for an observer";
        let (id, rest) = text.split_once('=').context(form)?;
        let (peer, client, observer) = match rest.split('/').map(str::trim).collect::<Vec<_>>()[..]
        {
            [peer, client] => (peer, client, false),
            [peer, client, role] if role.eq_ignore_ascii_case("observer") => (peer, client, true),
            _ => bail!(form),
        };
        let (peer_address, client_address) = (peer.parse()?, Some(client.parse()?));
        Ok(Self { id: id.trim().parse().context(form)?, peer_address, client_address, observer })
    }
}

impl From<MemberConfig> for Member {
    fn from(member: MemberConfig) -> Self {
        Self {
            id: member.id.0,
            peer_address: Address(member.peer_address),
            client_address: member.client_address.map(Address),
            observer: !member.is_voter,
        }
    }
}

impl From<Member> for MemberConfig {
    fn from(member: Member) -> Self {
        Self {
            id: ServerId(member.id),
            peer_address: member.peer_address.into(),
            client_address: member.client_address.map(String::from),
            is_voter: !member.observer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units_only() {
        for (text, bytes) in [("7", 7), ("2KiB", 2048), (" 3 mib ", 3 << 20), ("1TiB", 1 << 40)] {
            assert_eq!(text.parse::<Size>().unwrap().0, bytes);
        }
        for text in ["", "MiB", "1GB", "-1", "1.5GiB", "99999999999TiB"] {
            assert!(text.parse::<Size>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn members_are_read_from_one_line() {
        let member: Member = " 4 = [::1]:2888/b:2181/Observer".parse().unwrap();
        assert_eq!((member.id, &*member.peer_address.0, member.observer), (4, "[::1]:2888", true));
        for text in ["a:2888/a:2181", "1=a:2888", "1=a/a:2181", "1=a:2888/a:2181/voter"] {
            assert!(text.parse::<Member>().is_err(), "{text:?}");
        }
    }
}
