//! Choosing the instances that get a canary.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::limits::{MAX_AUDIENCE_ENTRIES, MAX_NAME_BYTES};
use crate::{Error, Instance, Result, layout};

/// The instances that get a canary: those that match any one of its rules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[must_use]
pub struct Audience {
    /// Instances with any of these labels.
    pub labels: BTreeSet<String>,
    /// Instances at any of these addresses, each an IP address or a range such as `10.1.0.0/16`.
    pub addresses: BTreeSet<String>,
    /// This share of all instances. An instance's place in the share depends only on its name
    /// and its app, so it stays in across restarts, and when the share grows.
    pub percent: u8,
    /// Whether the canary is aborted as soon as an instance rejects it.
    pub auto_abort: bool,
}

impl Audience {
    /// No instance at all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the instances that have `label`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.labels.insert(label.into());
        self
    }

    /// Adds the instances at an IP address, or in a range.
    pub fn address(mut self, address: impl Into<String>) -> Self {
        self.addresses.insert(address.into());
        self
    }

    /// Adds a share of all instances.
    pub fn percent(mut self, percent: u8) -> Self {
        self.percent = percent;
        self
    }

    /// Sets whether one rejection aborts the canary.
    pub fn auto_abort(mut self, auto_abort: bool) -> Self {
        self.auto_abort = auto_abort;
        self
    }

    /// An audience only grows, so that no instance falls back to an earlier release.
    pub(crate) fn union(mut self, other: &Self) -> Self {
        self.labels.extend(other.labels.iter().cloned());
        self.addresses.extend(other.addresses.iter().cloned());
        self.percent = self.percent.max(other.percent);
        self.auto_abort |= other.auto_abort;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |reason: String| Err(Error::bad("canary", &self.to_string(), reason));
        if self.labels.is_empty() && self.addresses.is_empty() && self.percent == 0 {
            return refuse("choose instances by label, address or percentage".to_owned());
        }
        if self.percent > 100 {
            return refuse("give a percentage from 1 to 100".to_owned());
        }
        if self.labels.len().max(self.addresses.len()) > MAX_AUDIENCE_ENTRIES {
            return refuse(format!("give at most {MAX_AUDIENCE_ENTRIES} labels, and addresses"));
        }
        if let Some(text) = self.addresses.iter().find(|text| range(text).is_none()) {
            return Err(Error::bad("address", text, "write it as 10.1.2.3 or 10.1.0.0/16"));
        }
        self.labels.iter().try_for_each(|label| check_label(label))
    }

    pub(crate) fn includes(&self, app: &str, instance: &Instance) -> bool {
        let is_in_range = |address| {
            let mut ranges = self.addresses.iter().filter_map(|text| range(text));
            ranges.any(|(start, host_bits)| {
                (start ^ bits(address)).checked_shr(host_bits).unwrap_or(0) == 0
            })
        };
        instance.labels.iter().any(|label| self.labels.contains(label))
            || instance.address.is_some_and(is_in_range)
            || (self.percent > 0 && percentile(app, &instance.name) < u32::from(self.percent))
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.labels.iter().map(|label| format!("label {label}"));
        let mut rules: Vec<String> = labels.chain(self.addresses.iter().cloned()).collect();
        rules.extend((self.percent > 0).then(|| format!("{}%", self.percent)));
        f.write_str(&rules.join(", "))
    }
}

pub(crate) fn check_label(label: &str) -> Result<()> {
    let is_banned = |c: char| c.is_whitespace() || c.is_control() || c == ',';
    if label.is_empty() || label.len() > MAX_NAME_BYTES || label.contains(is_banned) {
        let reason = format!("use 1 to {MAX_NAME_BYTES} bytes, with no space or comma");
        return Err(Error::bad("label", label, reason));
    }
    Ok(())
}

/// From 0 to 99. Every version of zabra must agree on this.
fn percentile(app: &str, instance: &str) -> u32 {
    let digest = layout::digest(format!("{app}/{instance}").as_bytes());
    u32::from_str_radix(&digest[..8], 16).unwrap_or(0) % 100
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// An address in the range, and how many of its low bits vary.
fn range(text: &str) -> Option<(u128, u32)> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    let address: IpAddr = address.parse().ok()?;
    let width: u32 = if address.is_ipv4() { 32 } else { 128 };
    let prefix = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
    Some((bits(address), width.checked_sub(prefix)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance(name: &str, address: &str) -> Instance {
        Instance { name: name.to_owned(), address: address.parse().ok(), labels: Vec::new() }
    }

    #[test]
    fn ranges_hold_their_addresses_only() {
        let audience = Audience::new().address("10.1.0.0/16").address("::1");
        let includes = |address| audience.includes("shop", &instance("a", address));
        assert!(includes("10.1.255.3") && includes("::ffff:10.1.0.1") && includes("::1"));
        assert!(!includes("10.2.0.1") && !includes("::2") && !includes("unknown"));
        assert!(Audience::new().address("10.0.0.0/33").check().is_err());
    }

    #[test]
    fn a_growing_share_keeps_its_members() {
        let members = |percent| -> BTreeSet<u32> {
            let audience = Audience::new().percent(percent);
            (0..2000).filter(|n| audience.includes("shop", &instance(&n.to_string(), ""))).collect()
        };
        assert!((150..250).contains(&members(10).len()));
        assert!(members(10).is_subset(&members(50)));
        assert_eq!(members(100).len(), 2000);
    }
}
