//! Which instances a resolver lists, and for how long.

use std::time::Duration;

use crate::Instance;

const DEFAULT_EXPIRY_GRACE: Duration = Duration::from_secs(10);
const MAX_EXPIRY_GRACE: Duration = Duration::from_secs(24 * 3600);

/// Which instances a [`Resolver`](crate::Resolver) lists. They must meet every condition.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    zone: Option<String>,
    version: Option<String>,
    metadata: Vec<(String, String)>,
    pub(crate) expiry_grace: Duration,
}

impl Default for Filter {
    fn default() -> Self {
        Self { zone: None, version: None, metadata: Vec::new(), expiry_grace: DEFAULT_EXPIRY_GRACE }
    }
}

impl Filter {
    /// Accepts every instance.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only instances in this zone. To fall back on others, see
    /// [`Balancer::prefer_zone`](crate::Balancer::prefer_zone).
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Only instances of this version. A final `*` stands for any ending, as in `2.*`.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Only instances whose metadata has `value` under `key`. May be called more than once.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.push((key.into(), value.into()));
        self
    }

    /// How long an instance whose session ended is still listed, as stale, while no other is
    /// up. At most a day; default: 10 s.
    pub fn expiry_grace(self, grace: Duration) -> Self {
        Self { expiry_grace: grace.min(MAX_EXPIRY_GRACE), ..self }
    }

    /// Whether `instance` meets the conditions.
    pub fn accepts(&self, instance: &Instance) -> bool {
        let has_version = |wanted: &String| match (wanted.strip_suffix('*'), &instance.version) {
            (Some(start), version) => version.as_deref().unwrap_or_default().starts_with(start),
            (None, version) => version.as_ref() == Some(wanted),
        };
        (self.zone.is_none() || self.zone == instance.zone)
            && self.version.as_ref().is_none_or(has_version)
            && self.metadata.iter().all(|(key, value)| instance.metadata.get(key) == Some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_condition_must_hold() {
        let instance =
            Instance::new("a:1").with_zone("east").with_version("2.1").with_metadata("tls", "yes");
        let all = Filter::new().zone("east").version("2.*").metadata("tls", "yes");
        assert!(all.accepts(&instance) && all.clone().version("2.1").accepts(&instance));
        assert!(!all.clone().zone("west").accepts(&instance));
        assert!(!all.clone().version("2").accepts(&instance));
        assert!(!all.clone().metadata("gpu", "yes").accepts(&instance));
        assert!(!Filter::new().version("2.*").accepts(&Instance::new("a:1")));
        assert!(Filter::new().version("*").accepts(&Instance::new("a:1")));
    }
}
