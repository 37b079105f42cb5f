//! What a publisher asks for, and what it gets back.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::{Audience, FileDiff, Problem, Release};

/// Changes to the files of an environment, to be released together.
///
/// In any file, `SECRET<<value>>` marks a secret, and `MASKED<<id>>` keeps the secret that a
/// masked copy showed so.
#[derive(Clone, Default)]
#[must_use]
pub struct Draft {
    pub(super) files: BTreeMap<String, Option<Vec<u8>>>,
    pub(super) removes_others: bool,
    pub(super) audience: Option<Audience>,
}

impl Draft {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a file. One called `NAME.schema.json` is the JSON Schema of `NAME`.
    pub fn put(mut self, name: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        self.files.insert(name.into(), Some(content.into()));
        self
    }

    /// Removes a file.
    pub fn remove(mut self, name: impl Into<String>) -> Self {
        self.files.insert(name.into(), None);
        self
    }

    /// Removes every file that this draft does not put.
    pub fn remove_others(mut self) -> Self {
        self.removes_others = true;
        self
    }

    /// Releases to `audience` only, until the canary is promoted or aborted.
    pub fn canary(mut self, audience: Audience) -> Self {
        self.audience = Some(audience);
        self
    }
}

/// Leaves out the contents, which may hold secrets.
impl fmt::Debug for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.files.keys()).finish()
    }
}

/// The reason for a release, and the condition on it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Terms {
    pub(super) comment: String,
    pub(super) base: Option<u64>,
    pub(super) request_id: Option<String>,
}

impl Terms {
    /// No comment and no condition.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says why, for the history.
    pub fn comment(mut self, comment: impl Into<String>) -> Self {
        self.comment = comment.into();
        self
    }

    /// Goes ahead only if the environment's latest release is still `number`; 0 stands for none.
    pub fn based_on(mut self, number: u64) -> Self {
        self.base = Some(number);
        self
    }

    /// Names the request, in at most 128 bytes. If its author has made a kept release by that
    /// name, the call gives that release, so one whose reply was lost can be made again.
    pub fn request_id(mut self, id: impl Into<String>) -> Self {
        self.request_id = Some(id.into());
        self
    }
}

/// The outcome of a change.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Published {
    /// The release that is now the latest.
    pub release: Release,
    /// False if the files were so already, and no release was made.
    pub is_new: bool,
    /// What may not be as its author meant.
    pub warnings: Vec<Problem>,
}

/// What publishing a draft would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// The environment's latest release, to base the change on.
    pub base: u64,
    /// Why the draft would be refused; empty if it would not.
    pub problems: Vec<Problem>,
    /// How it differs from the stable release, with secrets masked.
    pub changes: Vec<FileDiff>,
    /// What may not be as its author meant.
    pub warnings: Vec<Problem>,
}
