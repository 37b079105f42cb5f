//! The crate's error type, and the faults found in files.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Proposal, Release, Scope};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A refused release changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum Error {
    /// The ensemble refused or was out of reach.
    #[error(transparent)]
    Client(#[from] zabra_core::Error),
    /// A name, grant, audience or comment is not acceptable.
    #[error("bad {what} {text:?}: {reason}")]
    BadInput { what: &'static str, text: String, reason: String },
    /// Files have bad syntax, breach their schema or a limit, or do not fit the reader's type.
    #[error("{}", lines(problems))]
    Invalid { problems: Vec<Problem> },
    /// Neither the environment nor `default` has the file.
    #[error("{scope} has no file {name:?}; check the name, or publish it")]
    NoFile { scope: Scope, name: String },
    /// The release was never made, or is no longer kept.
    #[error("{scope} has no release {number}; its history shows those that are kept")]
    NoRelease { scope: Scope, number: u64 },
    /// Every kept release has the same files as the current one.
    #[error("{scope} has no earlier release with other files; publish the files you want")]
    NothingToRollBack { scope: Scope },
    /// Someone else released after the release that the change was based on.
    #[error(
        "{scope} is at release {current}, not {base}{}; review that, and base the change on \
         release {current}",
        summary(since)
    )]
    Conflict { scope: Scope, base: u64, current: u64, since: Vec<Release> },
    /// Other releases kept getting in first.
    #[error("{scope} is being changed by many others at once; try again")]
    Contended { scope: Scope },
    /// A canary must end before anything else is released.
    #[error("{scope} has release {number} out as a canary; promote or abort it first")]
    CanaryRunning { scope: Scope, number: u64 },
    /// There is no canary to promote, abort or widen.
    #[error("{scope} has no canary out; its history shows whether one was promoted or aborted")]
    NoCanary { scope: Scope },
    /// A secret cannot be sealed or opened with the keys at hand.
    #[error("{reason}")]
    Key { reason: String },
    /// The change to the tokens is not acceptable.
    #[error("token {name:?}: {reason}")]
    Token { name: String, reason: &'static str },
    /// The application's own check refused the release.
    #[error("{reason}")]
    Rejected { reason: String },
    /// A node or cache file is damaged, or in the format of a later version.
    #[error("cannot use {place}: {reason}")]
    Unreadable { place: String, reason: String },
    /// A local file cannot be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    /// The environment is protected, so the change is not released, but waits for approval.
    #[error("{} is protected; proposal {} waits for another person's approval", proposal.scope, proposal.number)]
    Proposed { proposal: Box<Proposal> },
    /// The proposal was never made, or was approved or rejected.
    #[error("{scope} has no open proposal {number}; `zabra config proposals` lists those that are")]
    NoProposal { scope: Scope, number: u64 },
    /// The rules of review, or another environment that reads this one, forbid it.
    #[error("{reason}")]
    Review { reason: String },
}

impl Error {
    /// Whether the ensemble was out of reach or busy, so that the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
            || matches!(self, Self::Contended { .. })
    }

    pub(crate) fn bad(what: &'static str, text: &str, reason: impl Into<String>) -> Self {
        Self::BadInput { what, text: text.chars().take(200).collect(), reason: reason.into() }
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn is_denied(&self) -> bool {
        matches!(self, Self::Client(zabra_core::Error::Denied { .. }))
    }
}

fn lines(problems: &[Problem]) -> String {
    problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n")
}

fn summary(releases: &[Release]) -> String {
    let describe = |release: &Release| {
        let Release { number, author, changed, .. } = release;
        format!(" (release {number} by {author:?} changed {changed:?})")
    };
    releases.iter().take(3).map(describe).collect()
}

/// One thing that is wrong with one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file's name.
    pub file: String,
    /// The line, counted from 1, if the fault has one.
    pub line: Option<usize>,
    /// The cause. It quotes no secret.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// A fault in some text, before it is known which file that is.
#[derive(Debug, PartialEq)]
pub(crate) struct Flaw {
    pub line: Option<usize>,
    pub message: String,
}

impl Flaw {
    pub fn new(line: impl Into<Option<usize>>, message: impl Into<String>) -> Self {
        Self { line: line.into(), message: message.into() }
    }

    pub fn at_offset(text: &[u8], offset: usize, message: impl Into<String>) -> Self {
        Self::new(1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count(), message)
    }

    pub fn into_problem(self, file: &str) -> Problem {
        Problem { file: file.to_owned(), line: self.line, message: self.message }
    }

    pub fn into_error(self, file: &str) -> Error {
        Error::Invalid { problems: vec![self.into_problem(file)] }
    }
}
