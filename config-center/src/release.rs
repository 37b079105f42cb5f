//! Releases, and which of them are out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Audience, Instance, Problem, Scope};

/// How a release came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Files were published to every instance.
    Publish,
    /// The files of an earlier release were brought back.
    Rollback,
    /// Files were published to some instances, or to more of them than before.
    Canary,
    /// A canary's files went to every instance.
    Promote,
    /// A canary's instances went back to the files that the others have.
    Abort,
    /// The secrets were sealed again under the newest key.
    Reseal,
    /// A later version of zabra made it in a way that this one does not know.
    #[serde(other)]
    Other,
}

impl Kind {
    /// Its name in the API and the audit trail.
    pub fn name(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Rollback => "rollback",
            Self::Canary => "canary",
            Self::Promote => "promote",
            Self::Abort => "abort",
            Self::Reseal => "reseal",
            Self::Other => "other",
        }
    }
}

/// One immutable state of all the files of an environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release {
    /// Its number. They start at 1, and every step, a rollback or an abort too, takes the next.
    pub number: u64,
    /// How it came about.
    pub kind: Kind,
    /// Who made it.
    pub author: String,
    /// When, in Unix milliseconds by the author's clock.
    pub time: u64,
    /// Why.
    pub comment: String,
    /// The name of each file, with a digest of its content.
    pub files: BTreeMap<String, String>,
    /// The files that it added, changed or removed.
    pub changed: Vec<String>,
    /// The release whose files a rollback, promotion or abort took.
    pub source: Option<u64>,
    /// The instances that a canary is for.
    pub audience: Option<Audience>,
    /// Who published the canary that this widens, promotes or aborts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<String>,
    /// The number of the proposal that it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<u64>,
    /// Who approved that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// What its publisher called the request, to know it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

impl Release {
    /// What holds the place of a protected environment's next release. Older clients list it.
    pub(crate) fn reservation(environment: &Environment) -> Self {
        Self {
            number: environment.latest() + 1,
            kind: Kind::Other,
            author: String::new(),
            time: 0,
            comment: "Not a release: this environment is protected. Upgrade zabra to propose"
                .into(),
            files: environment.releases().last().map(|it| it.files.clone()).unwrap_or_default(),
            changed: Vec::new(),
            source: None,
            audience: None,
            writer: None,
            proposal: None,
            approver: None,
            request_id: None,
        }
    }

    pub(crate) fn is_reservation(&self) -> bool {
        self.kind == Kind::Other && self.time == 0
    }
}

/// A change to a protected environment, waiting for a second person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Proposal {
    /// Which environment.
    #[serde(flatten)]
    pub scope: Scope,
    /// Its number within the environment. None is used twice.
    pub number: u64,
    /// A digest of all that it would do.
    pub digest: String,
    /// The kind of release that it would be.
    pub kind: Kind,
    /// The token that made it.
    pub author: String,
    /// When, in Unix milliseconds by the author's clock.
    pub time: u64,
    /// Why.
    pub comment: String,
    /// The environment's latest release at that time.
    pub base: u64,
    /// The files that it would add, change or remove.
    pub changed: Vec<String>,
    /// The release whose files a rollback or a canary's next step takes.
    pub source: Option<u64>,
    /// The instances that a canary would be for.
    pub audience: Option<Audience>,
    /// Who has approved it, while it waits for a service to release it.
    pub approver: Option<String>,
    /// Whether another release has been made since, so that it cannot be approved.
    pub is_stale: bool,
    /// What its author was warned of. Only the call that made it gives these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
}

/// The releases that are out in one environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Environment {
    /// Which environment.
    #[serde(flatten)]
    pub scope: Scope,
    /// What instances have unless a canary chooses them.
    pub stable: Option<Release>,
    /// The canary, while one is out.
    pub canary: Option<Release>,
    /// Whether a change to it needs a second person's approval.
    #[serde(default)]
    pub is_protected: bool,
}

impl Environment {
    pub(crate) fn empty(scope: &Scope) -> Self {
        Self { scope: scope.clone(), stable: None, canary: None, is_protected: false }
    }

    /// The number of the last release, canary or not; 0 if there is none.
    pub fn latest(&self) -> u64 {
        self.canary.as_ref().or(self.stable.as_ref()).map_or(0, |release| release.number)
    }

    pub(crate) fn releases(&self) -> impl Iterator<Item = &Release> {
        self.stable.iter().chain(&self.canary)
    }

    pub(crate) fn canary_includes(&self, instance: &Instance) -> bool {
        let audience = self.canary.as_ref().and_then(|canary| canary.audience.as_ref());
        audience.is_some_and(|audience| audience.includes(self.scope.app(), instance))
    }

    /// The number of the release that `instance` should have.
    pub(crate) fn number_for(&self, instance: &Instance) -> u64 {
        let release = if self.canary_includes(instance) { &self.canary } else { &self.stable };
        release.as_ref().map_or(0, |release| release.number)
    }
}
