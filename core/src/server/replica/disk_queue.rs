//! The replica's view of its disk: what it has asked for, and what is durable.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::Zxid;
use crate::server::storage::Job;

/// Counts jobs from one. They finish in order, so a completion from an earlier role cannot be
/// taken for a later job's.
pub type JobNumber = u64;

pub struct DiskQueue {
    /// Entries that will go out as one job, with the zxid of the last.
    batch: Vec<Bytes>,
    last: Zxid,
    unsent: Vec<Job>,
    /// For each unfinished job, where the log will end once it is done.
    unfinished: VecDeque<Zxid>,
    finished: JobNumber,
    durable: Zxid,
    /// Since when the oldest unfinished job has been the oldest.
    busy_since: Option<Duration>,
}

impl DiskQueue {
    pub fn new(last: Zxid) -> Self {
        Self {
            batch: Vec::new(),
            last,
            unsent: Vec::new(),
            unfinished: VecDeque::new(),
            finished: 0,
            durable: last,
            busy_since: None,
        }
    }

    /// The log is on disk up to here.
    pub fn durable(&self) -> Zxid {
        self.durable
    }

    pub fn is_done(&self, job: JobNumber) -> bool {
        job <= self.finished
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty() && self.batch.is_empty()
    }

    pub fn stalled_for(&self, now: Duration) -> Duration {
        self.busy_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    pub fn append(&mut self, zxid: Zxid, encoded: Bytes) {
        assert!(zxid > self.last, "{zxid} does not follow {}", self.last);
        self.batch.push(encoded);
        self.last = zxid;
    }

    pub fn submit(&mut self, job: Job) -> JobNumber {
        self.close_batch();
        match job {
            Job::Truncate(last) => self.rewind(last, last),
            Job::Install { zxid, .. } => self.rewind(Zxid(0), zxid),
            _ => {}
        }
        self.push(job)
    }

    /// The jobs to hand to the disk.
    pub fn take(&mut self, now: Duration) -> Vec<Job> {
        self.close_batch();
        if !self.unsent.is_empty() {
            self.busy_since.get_or_insert(now);
        }
        std::mem::take(&mut self.unsent)
    }

    /// Notes that the oldest `count` jobs are durable.
    pub fn finish(&mut self, now: Duration, count: usize) {
        assert!(count <= self.unfinished.len(), "the disk finishes only what it was given");
        self.durable = self.unfinished.drain(..count).next_back().unwrap_or(self.durable);
        self.finished += count as u64;
        self.busy_since = (!self.unfinished.is_empty()).then_some(now);
    }

    /// Stops vouching for entries that are about to be dropped.
    fn rewind(&mut self, kept: Zxid, last: Zxid) {
        self.unfinished.iter_mut().chain([&mut self.durable]).for_each(|end| *end = kept.min(*end));
        self.last = last;
    }

    fn close_batch(&mut self) {
        if !self.batch.is_empty() {
            let entries = std::mem::take(&mut self.batch);
            self.push(Job::Append { entries, last: self.last });
        }
    }

    fn push(&mut self, job: Job) -> JobNumber {
        self.unsent.push(job);
        self.unfinished.push_back(self.last);
        self.finished + self.unfinished.len() as u64
    }
}
