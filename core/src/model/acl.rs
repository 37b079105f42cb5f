//! Access control lists: who may do what to a node.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::BitOr;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Error, Version};

/// A set of rights on one node, written as letters of `cdrwa`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Permissions(pub(crate) u32);

impl Permissions {
    /// Read the node's value and list its children.
    pub const READ: Self = Self(1);
    /// Set the node's value.
    pub const WRITE: Self = Self(2);
    /// Create children.
    pub const CREATE: Self = Self(4);
    /// Delete children.
    pub const DELETE: Self = Self(8);
    /// Change the ACL.
    pub const ADMIN: Self = Self(16);
    /// Every right.
    pub const ALL: Self = Self(31);

    const LETTERS: [(char, Self); 5] = [
        ('c', Self::CREATE),
        ('d', Self::DELETE),
        ('r', Self::READ),
        ('w', Self::WRITE),
        ('a', Self::ADMIN),
    ];

    /// The set with ZooKeeper's bit pattern `bits`.
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// ZooKeeper's bit pattern for this set.
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// Whether the two sets have a right in common.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut held = Self::LETTERS.iter().filter(|(_, right)| self.intersects(*right));
        held.try_for_each(|(letter, _)| f.write_char(*letter))
    }
}

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Who a caller is under one scheme, such as `ip` and `10.0.0.7`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Identity {
    /// `world`, `auth`, `digest`, `ip` or `x509`.
    pub scheme: String,
    /// The name within the scheme.
    pub id: String,
}

impl Identity {
    /// The identity `id` of `scheme`.
    pub fn new(scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self { scheme: scheme.into(), id: id.into() }
    }

    /// The identity that the login `user:password` proves, in ZooKeeper's form
    /// `user:base64(sha1(login))`.
    pub fn digest(login: impl AsRef<[u8]>) -> Self {
        let login = login.as_ref();
        let text = String::from_utf8_lossy(login);
        let user = text.split(':').next().unwrap_or_default();
        let hash = BASE64_STANDARD.encode(sha1_smol::Sha1::from(login).digest().bytes());
        Self::new("digest", format!("{user}:{hash}"))
    }
}

/// One entry of a node's ACL, written `scheme:id:permissions`. Children do not inherit it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Acl {
    /// Whom the entry is for.
    pub identity: Identity,
    /// What they may do.
    pub permissions: Permissions,
}

impl Acl {
    /// Grants `permissions` to `identity`.
    pub fn new(identity: Identity, permissions: Permissions) -> Self {
        Self { identity, permissions }
    }

    /// Grants `permissions` to everyone.
    pub fn anyone(permissions: Permissions) -> Self {
        Self::new(Identity::new("world", "anyone"), permissions)
    }

    /// Whether `entries` is exactly the default ACL, `world:anyone:cdrwa`.
    pub fn is_open(entries: &[Self]) -> bool {
        matches!(entries, [Self { identity, permissions: Permissions::ALL }]
            if identity.scheme == "world" && identity.id == "anyone")
    }

    /// Grants `permissions` to the logins and certificate of whoever writes this entry.
    pub fn creator(permissions: Permissions) -> Self {
        Self::new(Identity::new("auth", ""), permissions)
    }

    /// Grants `permissions` to whoever logs in as `user` with `password`.
    pub fn digest(user: &str, password: &str, permissions: Permissions) -> Self {
        Self::new(Identity::digest(format!("{user}:{password}")), permissions)
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.identity.scheme, self.identity.id, self.permissions)
    }
}

impl FromStr for Acl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = || Error::BadAclSyntax { text: text.to_owned() };
        let (scheme, rest) = text.trim().split_once(':').ok_or_else(bad)?;
        let (id, letters) = rest.rsplit_once(':').ok_or_else(bad)?;
        let mut permissions = Permissions(0);
        for letter in letters.chars() {
            let known = Permissions::LETTERS.iter().find(|(l, _)| l.eq_ignore_ascii_case(&letter));
            permissions = permissions | known.ok_or_else(bad)?.1;
        }
        Ok(Self::new(Identity::new(scheme.to_ascii_lowercase(), id), permissions))
    }
}

/// The addresses that an `ip` entry admits.
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "only a server matches addresses"))]
pub(crate) struct Network {
    address: IpAddr,
    free_bits: u32,
    /// The first version that reads its spelling. Under an earlier one it admits nobody.
    pub since: Version,
}

#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "only a server matches addresses"))]
impl Network {
    /// Reads `ADDRESS` or `ADDRESS/BITS` as ZooKeeper does: a leading zero is not octal, and IPv6
    /// has no dotted tail.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, bits) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        let (address, since): (IpAddr, _) = match host.parse::<Ipv4Addr>() {
            Ok(address) => (address.into(), Version::FIRST),
            Err(_) if host.contains('.') => {
                let octets: Option<Vec<u8>> = host.split('.').map(|it| it.parse().ok()).collect();
                (<[u8; 4]>::try_from(octets?).ok()?.into(), Version::SECOND)
            }
            Err(_) => (host.parse().ok()?, Version::SECOND),
        };
        let width: u32 = if address.is_ipv4() { 32 } else { 128 };
        let free_bits = width.checked_sub(bits.map_or(Ok(width), str::parse).ok()?)?;
        Some(Self { address, free_bits, since })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let difference = match (self.address, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).into(),
            (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() ^ b.to_bits(),
            _ => return false,
        };
        u128::checked_shr(difference, self.free_bits).unwrap_or(0) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_admit_whom_zookeepers_do() {
        for (text, since, inside, outside) in [
            ("10.0.0.7", 1, "10.0.0.7", "10.0.0.6"),
            ("10.1.2.3/09", 1, "10.127.0.0", "10.128.0.0"),
            ("0.0.0.0/0", 1, "255.0.0.1", "::1"),
            ("010.000.000.007", 2, "10.0.0.7", "8.0.0.7"),
            ("::1", 2, "::1", "0.0.0.1"),
            ("2001:0DB8:0:0:0:0:0:0/33", 2, "2001:db8:7fff::", "2001:db8:8000::"),
            ("::/0", 2, "ffff::", "10.0.0.7"),
        ] {
            let network = Network::parse(text).unwrap();
            let admits = [inside, outside].map(|it| network.contains(it.parse().unwrap()));
            assert_eq!((network.since, admits), (Version(since), [true, false]), "{text}");
        }
        for text in ["", "1.2.3", "1.2.3.256", "1.2.3.4/33", "::/129", "::/", "::ffff:1.2.3.4"] {
            assert!(Network::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn digests_match_zookeepers() {
        assert_eq!(Identity::digest("super:test").id, "super:D/InIHSb7yEEbrWz8b9l71RjZJU=");
    }

    #[test]
    fn text_round_trips() {
        for text in ["world:anyone:cdrwa", "digest:ann:aGFzaA==:r", "auth::rw", "ip:::1:"] {
            assert_eq!(text.parse::<Acl>().unwrap().to_string(), text);
        }
        assert!("world:anyone:x".parse::<Acl>().is_err());
        assert!("world".parse::<Acl>().is_err());
    }
}
