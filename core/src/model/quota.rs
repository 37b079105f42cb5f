//! Limits on a subtree, and the nodes that hold them. Their layout and text are ZooKeeper's.

use serde::{Deserialize, Serialize};

use crate::path;

/// The quota of `/a/b` is kept under `/zookeeper/quota/a/b`.
pub(crate) const QUOTA_ROOT: &str = "/zookeeper/quota";
pub(crate) const LIMITS_NODE: &str = "zookeeper_limits";
/// A read of this node gives what the subtree holds, whatever was stored in it.
pub(crate) const STATS_NODE: &str = "zookeeper_stats";

/// How much of one thing a subtree holds, and may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Allowance {
    /// What it holds.
    pub used: u64,
    /// A write that would take it past this is refused.
    pub hard: Option<u64>,
    /// Past this the servers only warn. ZooKeeper's `setquota -n` and `-b` set it.
    pub soft: Option<u64>,
}

impl Allowance {
    /// The hard limit, or else the soft one.
    pub fn limit(&self) -> Option<u64> {
        self.hard.or(self.soft)
    }

    /// The share of its [`limit`](Self::limit) that is used; zero without one.
    pub fn fullness(&self) -> f64 {
        self.limit().map_or(0.0, |limit| self.used as f64 / limit.max(1) as f64)
    }
}

/// The limits on a node and all that is below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Quota {
    /// The top of the subtree, from the ensemble's root. It need not exist.
    pub path: String,
    /// Its nodes, the top one included.
    pub nodes: Allowance,
    /// The bytes of its nodes' values.
    pub bytes: Allowance,
}

impl Quota {
    /// The greater [`fullness`](Allowance::fullness) of its two allowances.
    pub fn fullness(&self) -> f64 {
        self.nodes.fullness().max(self.bytes.fullness())
    }

    /// Whether the subtree at `path` can have a quota.
    pub(crate) fn is_possible_at(path: &str) -> bool {
        let top = path.split('/').nth(1).unwrap_or_default();
        !matches!(top, "" | "zookeeper")
    }

    /// The subtree whose node called `name` is at `path`.
    #[cfg(feature = "server")]
    pub(crate) fn subtree_of<'a>(path: &'a str, name: &str) -> Option<&'a str> {
        let subtree = path.strip_prefix(QUOTA_ROOT)?.strip_suffix(name)?.strip_suffix('/')?;
        (subtree.starts_with('/') && Self::is_possible_at(subtree)).then_some(subtree)
    }

    /// Where this quota's node called `name` is.
    pub(crate) fn node(&self, name: &str) -> String {
        path::join(&[QUOTA_ROOT, &self.path].concat(), name)
    }

    /// Takes the limits from the value of their node. What is not a count sets none.
    pub(crate) fn read_limits(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        let limit = |key: &str| {
            let mut pairs = text.split([',', ';']).map(|pair| pair.split('=').map(str::trim));
            let found =
                pairs.find_map(|mut pair| (pair.next() == Some(key)).then(|| pair.next()))?;
            found?.parse().ok()
        };
        (self.nodes.soft, self.nodes.hard) = (limit("count"), limit("countHardLimit"));
        (self.bytes.soft, self.bytes.hard) = (limit("bytes"), limit("byteHardLimit"));
    }

    pub(crate) fn limits_text(&self) -> String {
        // ZooKeeper's clients read these as signed.
        let [count, bytes, hard_bytes, hard_count] =
            [self.nodes.soft, self.bytes.soft, self.bytes.hard, self.nodes.hard]
                .map(|limit| limit.map_or(-1, |limit| limit.try_into().unwrap_or(i64::MAX)));
        format!(
            "count={count},bytes={bytes}=;byteHardLimit={hard_bytes};countHardLimit={hard_count}"
        )
    }

    pub(crate) fn stats_text(&self) -> String {
        format!("count={},bytes={}", self.nodes.used, self.bytes.used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(text: &str) -> [Option<u64>; 4] {
        let mut quota = Quota::default();
        quota.read_limits(text.as_bytes());
        [quota.nodes.soft, quota.bytes.soft, quota.nodes.hard, quota.bytes.hard]
    }

    #[test]
    fn limits_are_read_as_each_release_of_zookeeper_writes_them() {
        assert_eq!(limits("count=5,bytes=-1"), [Some(5), None, None, None]);
        let newer = "count=-1,bytes=7=;byteHardLimit=0;countHardLimit=3";
        assert_eq!(limits(newer), [None, Some(7), Some(3), Some(0)]);
        let mut quota = Quota::default();
        quota.read_limits(newer.as_bytes());
        assert_eq!(quota.limits_text(), newer);

        assert_eq!(limits(" count = 5 ,bytes=\r\n"), [Some(5), None, None, None]);
        assert_eq!(limits("count,=;bytes=many"), [None; 4]);
    }
}
