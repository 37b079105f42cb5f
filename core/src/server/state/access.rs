//! Who a caller is, and what ACLs let them do.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use crate::limits::MAX_ACL_ENTRIES;
use crate::model::acl::Network;
use crate::protocol::Code;
use crate::protocol::codec::cbor_struct;
use crate::{Acl, Identity, Permissions, Version};

/// A node's ACL. `None`, the usual case, is open to everyone.
pub type StoredAcl = Option<Arc<Vec<Acl>>>;

/// What a connection has proved. Logins are hashed before they get here, and so to the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// IPv6, or IPv4 mapped into it.
    address: [u8; 16],
    proven: Option<Arc<[Identity]>>,
    pub is_super: bool,
}
cbor_struct!(Credentials { address, proven, is_super });

impl Credentials {
    pub fn new(address: IpAddr) -> Self {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self { address: address.octets(), proven: None, is_super: false }
    }

    pub fn address(&self) -> IpAddr {
        Ipv6Addr::from(self.address).to_canonical()
    }

    /// The `digest`, `x509` and `sasl` identities.
    pub fn proven(&self) -> &[Identity] {
        self.proven.as_deref().unwrap_or_default()
    }

    pub fn prove(&mut self, identity: Identity) {
        if !self.proven().contains(&identity) {
            self.proven = Some(self.proven().iter().cloned().chain([identity]).collect());
        }
    }

    /// What this caller may do in an ensemble of `version`.
    pub fn under(&self, version: Version) -> Rights<'_> {
        Rights { credentials: self, version }
    }

    /// Checks an ACL that this caller wants to store, and puts their identities for `auth`.
    pub fn resolve(&self, entries: &[Acl], version: Version) -> Result<StoredAcl, Code> {
        let mut resolved: Vec<Acl> = Vec::new();
        for entry @ Acl { identity, permissions } in entries {
            let identities = match identity.scheme.as_str() {
                "auth" => self.proven(),
                _ if is_valid(identity) && entry.needs() <= version => {
                    std::slice::from_ref(identity)
                }
                _ => &[],
            };
            for identity in identities {
                let entry = Acl::new(identity.clone(), *permissions);
                if !resolved.contains(&entry) {
                    resolved.push(entry);
                }
            }
            if identities.is_empty() || resolved.len() > MAX_ACL_ENTRIES {
                return Err(Code::BadAcl);
            }
        }
        if resolved.is_empty() { Err(Code::BadAcl) } else { Ok(store(resolved)) }
    }
}

/// Judges ACLs for one caller, by the rules of one version.
#[derive(Clone, Copy)]
pub struct Rights<'a> {
    credentials: &'a Credentials,
    version: Version,
}

impl Rights<'_> {
    /// Whether `acl` gives the caller any of `wanted`.
    pub fn may(self, wanted: Permissions, acl: &StoredAcl) -> bool {
        let grants = |entry: &Acl| entry.permissions.intersects(wanted) && self.is(&entry.identity);
        self.credentials.is_super || acl.as_ref().is_none_or(|entries| entries.iter().any(grants))
    }

    pub fn require(self, wanted: Permissions, acl: &StoredAcl) -> Result<(), Code> {
        self.may(wanted, acl).then_some(()).ok_or(Code::Denied)
    }

    fn is(self, identity: &Identity) -> bool {
        match identity.scheme.as_str() {
            "world" => true,
            "ip" => Network::parse(&identity.id).is_some_and(|network| {
                network.since <= self.version && network.contains(self.credentials.address())
            }),
            _ => self.credentials.proven().contains(identity),
        }
    }
}

pub fn store(entries: Vec<Acl>) -> StoredAcl {
    (!Acl::is_open(&entries)).then(|| Arc::new(entries))
}

pub fn entries_of(acl: &StoredAcl) -> Vec<Acl> {
    acl.as_ref().map_or_else(|| vec![Acl::anyone(Permissions::ALL)], |entries| entries.to_vec())
}

fn is_valid(Identity { scheme, id }: &Identity) -> bool {
    match scheme.as_str() {
        "world" => id == "anyone",
        "digest" => id.trim_end_matches(':').split(':').count() == 2,
        "ip" => Network::parse(id).is_some(),
        "x509" | "sasl" => !id.is_empty(),
        _ => false,
    }
}
