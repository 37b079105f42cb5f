//! The bounds on what is published.

/// The largest file, in bytes as stored.
pub const MAX_FILE_BYTES: usize = 512 << 10;

/// The most bytes in all the files of one environment. A release must fit in one write.
pub const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;

/// The most files in one environment.
pub const MAX_FILES: usize = 128;

/// The deepest nesting of tables and lists in a structured file.
pub const MAX_DEPTH: usize = 32;

/// The most apps whose settings one environment shares.
pub const MAX_SHARED_APPS: usize = 16;

/// The longest name of an app, environment, file, token or label, in bytes.
pub const MAX_NAME_BYTES: usize = 128;

/// The longest comment on a release, and the longest reason in a receipt, in bytes.
pub const MAX_COMMENT_BYTES: usize = 1024;

/// The most labels, and the most addresses, that choose a canary's instances.
pub const MAX_AUDIENCE_ENTRIES: usize = 64;

/// The most proposals that wait in one environment.
pub const MAX_PROPOSALS: usize = 32;

/// How many releases of an environment are kept.
pub const KEPT_RELEASES: u64 = 100;

/// How many days an entry of the audit trail is kept.
pub const KEPT_AUDIT_DAYS: u64 = 180;
