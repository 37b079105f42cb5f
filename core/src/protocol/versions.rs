//! Which version each request needs. This is the one place that refuses what is too new.

use super::{Change, Code, Order, Query, Request};
use crate::{Acl, Version};

impl Request {
    /// Takes out what needs a version after `version`, so that no older server meets it.
    ///
    /// A write keeps its number, and fails at the step that is too new. For a read that is too
    /// new this returns false, and leaves a request that only holds its place.
    #[must_use]
    pub fn fit_to(&mut self, version: Version) -> bool {
        match self {
            _ if version >= Version::NEWEST => {}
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
        if self.identity.scheme == "sasl" { Version::SECOND } else { Version::FIRST }
    }
}

impl Order {
    fn needs(&self) -> Version {
        match self {
            Self::Describe | Self::FinishUpgrade => Version::FIRST,
            Self::Lead { .. } | Self::EditMembers { .. } => Version::SECOND,
        }
    }
}
