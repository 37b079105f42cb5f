//! Counts of the paths that runs took. A batch that never takes one proves nothing about it.

use std::fmt;

macro_rules! paths {
    ($($name:ident: $meaning:literal,)*) => {
        /// Something that must happen somewhere in a batch of seeds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Path {
            $(#[doc = $meaning] $name,)*
        }

        const PATHS: &[(Path, &str)] = &[$((Path::$name, $meaning),)*];
    };
}

paths! {
    Elected: "a server won an election",
    Promised: "a learner promised an epoch",
    Diff: "a learner was caught up by DIFF",
    Trunc: "a learner dropped entries (TRUNC)",
    Snap: "a learner began to receive a snapshot (SNAP)",
    Installed: "a learner installed a snapshot",
    Synced: "a learner vouched for its leader's history",
    Established: "a leader was established",
    Committed: "an entry was committed",
    Inherited: "a leader committed an earlier leader's entry",
    CounterEnded: "an epoch used its last zxid",
    SnapshotWritten: "a snapshot was written",
    SnapshotFailed: "a snapshot could not be written",
    CutMidWrite: "a server died between two disk steps",
    CutMidRecovery: "a server died while it recovered",
    DiskFailed: "a disk error stopped a server",
    DiskHung: "a disk hung for longer than its timeout",
    TornTail: "recovery dropped a torn tail",
    BadSnapshot: "recovery passed over a damaged snapshot",
    Damaged: "recovery found damage",
    Wiped: "a server lost all its files",
    Repaired: "a damaged or wiped server was made whole",
    Written: "a write was acknowledged",
    KeptResult: "a resent write was answered from kept results",
    StaleWrite: "a write from a superseded connection was ignored",
    Read: "a read was answered",
    LinearizableRead: "a linearizable read was answered",
    Resumed: "a session was resumed",
    RodeThrough: "a ZooKeeper client's connection outlasted its server's leader",
    Disconnected: "a ZooKeeper client lost its connection",
    ClosedInSteps: "a session's end took several entries",
    Expired: "a session expired",
    Closed: "a client closed its session",
    Evicted: "the operator closed a session",
    Abandoned: "a client gave its session up",
    WatchFired: "a watch fired",
    WatchCaughtUp: "a restored watch reported what it had missed",
    WatchResynced: "a restored watch asked for a fresh read",
    Denied: "an ACL refused a write",
    QuotaExceeded: "a quota refused a write",
    ContainerReaped: "an empty container was deleted",
    TtlReaped: "a node outlived its time to live",
    LedOlder: "a server of the first release followed a newer one",
    LedNewer: "a server of the first release led a newer one",
    SwappedBack: "the first release opened a newer one's files",
    Upgraded: "the version was raised",
    TooOld: "a release that was too old stopped",
    Declined: "an order was refused",
    HandedOver: "a chosen server took the lead",
    MembersProposed: "a list of members was proposed",
    MemberAdded: "a member was added",
    VoteGiven: "a member became a voter",
    VoteTaken: "a voter lost its vote",
    AllReplaced: "no founder was left among the voters",
    Dismissed: "a removed server stopped",
    LastingFault: "progress resumed with faults left around a majority",
}

/// How often each [`Path`] was taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach([u64; PATHS.len()]);

impl Default for Reach {
    fn default() -> Self {
        Self([0; PATHS.len()])
    }
}

impl Reach {
    /// How often `path` was taken.
    pub fn count(&self, path: Path) -> u64 {
        self.0[path as usize]
    }

    /// The paths that were never taken.
    pub fn missed(&self) -> Vec<Path> {
        PATHS.iter().map(|(path, _)| *path).filter(|path| self.count(*path) == 0).collect()
    }

    /// Adds another run's counts.
    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(total, count)| *total += count);
    }

    pub(crate) fn note_if(&mut self, is_taken: bool, path: Path) {
        self.0[path as usize] += u64::from(is_taken);
    }

    pub(crate) fn note(&mut self, path: Path) {
        self.0[path as usize] += 1;
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PATHS
            .iter()
            .try_for_each(|(path, meaning)| writeln!(f, "{:>12}  {meaning}", self.count(*path)))
    }
}
