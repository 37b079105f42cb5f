//! Which version each request needs. This is the one place that refuses what is too new.

use super::{Change, Code, Order, Query, Request};
use crate::limits::{MAX_REQUEST_BYTES, MAX_VALUE_BYTES, MAX_ZOOKEEPER_VALUE_BYTES};
use crate::model::acl::Network;
use crate::{Acl, Version};

impl Request {
    /// Takes out what needs a version after `version`, so that no older server meets it.
    ///
    /// A write keeps its number, and fails at the step that is too new. For a read that is too
    /// new this returns false, and leaves a request that only holds its place.
    #[must_use]
    pub fn fit_to(&mut self, version: Version) -> bool {
        if version >= Version::NEWEST {
            return true;
        }
        let is_large = self.exceeds(MAX_VALUE_BYTES);
        match self {
            Self::Write { changes, .. } if is_large => {
                *changes = vec![Change::Fail { code: Code::TooLarge }];
            }
            Self::Write { changes, .. } => changes
                .iter_mut()
                .filter(|change| change.needs() > version)
                .for_each(|change| *change = Change::Fail { code: Code::NeedsUpgrade }),
            Self::Order(order) if order.needs() > version => {
                *self = Self::read(Query::Nothing);
                return false;
            }
            _ => {}
        }
        true
    }

    /// Whether it is too large for any version.
    pub fn is_oversized(&self, is_native: bool) -> bool {
        self.exceeds(if is_native { MAX_VALUE_BYTES } else { MAX_ZOOKEEPER_VALUE_BYTES })
    }

    fn exceeds(&self, value_bytes: usize) -> bool {
        let has_larger_value = matches!(self, Self::Write { changes, .. }
            if changes.iter().any(|change| change.data_len() > value_bytes));
        has_larger_value || self.weight() > value_bytes + (MAX_REQUEST_BYTES - MAX_VALUE_BYTES)
    }
}

impl Change {
    fn needs(&self) -> Version {
        match self {
            Self::Create { acl: Some(acl), .. } | Self::SetAcl { acl, .. } => {
                acl.iter().map(Acl::needs).max().unwrap_or_default()
            }
            _ => Version::FIRST,
        }
    }
}

impl Acl {
    pub(crate) fn needs(&self) -> Version {
        match self.identity.scheme.as_str() {
            "sasl" => Version::SECOND,
            "ip" => Network::parse(&self.identity.id).map_or(Version::FIRST, |it| it.since),
            _ => Version::FIRST,
        }
    }
}

impl Order {
    fn needs(&self) -> Version {
        match self {
            Self::Describe
            | Self::FinishUpgrade
            | Self::ListSessions { .. }
            | Self::NameSessions { .. }
            | Self::CloseSession { .. } => Version::FIRST,
            Self::Lead { .. } | Self::EditMembers { .. } | Self::ListQuotas { .. } => {
                Version::SECOND
            }
        }
    }
}
