//! One server's disk work, done by the production storage code, and what recovery must find.

use std::sync::Arc;

use zabra_core::server::replica::{Halt, Input};
use zabra_core::server::storage::format::Flaw;
use zabra_core::server::storage::meta::Meta;
use zabra_core::server::storage::{Job, OpenError, Recovered, Storage};
use zabra_core::{Epoch, Version, Zxid};

use super::World;
use super::server::{Server, ServerEvent};
use crate::check::first_release;
use crate::check::ledger::zxid_of;
use crate::disk::{Folder, Trip};
use crate::reach::Path;
use crate::shape::Shape;
use crate::time::{MILLISECOND, Micros};

/// What storage has reported durable, and so must still hold after any crash.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vouched {
    last: Zxid,
    accepted_epoch: Epoch,
    current_epoch: Epoch,
    /// Its files show that it has caught up with a leader, and that the ensemble is not new.
    pub is_whole: bool,
    /// Which member with its id the files belong to.
    pub joined: Option<Zxid>,
    /// A fault has damaged its files, and they have not been read clean or replaced since.
    may_be_damaged: bool,
    needs_repair: bool,
}

impl Vouched {
    fn save(&mut self, meta: &Meta) {
        (self.accepted_epoch, self.current_epoch) = (meta.accepted_epoch, meta.current_epoch);
        self.joined = meta.joined.or((meta.accepted_epoch > Epoch(0)).then_some(Zxid(0)));
        self.is_whole =
            meta.cluster.is_some() && meta.current_epoch > Epoch(0) && !meta.is_repairing;
    }

    /// Stops counting on what `jobs` will drop.
    fn begin(&mut self, jobs: &[Job]) {
        for job in jobs {
            if let Job::Truncate(zxid) | Job::Install { zxid, .. } = job {
                self.last = self.last.min(*zxid);
            }
        }
    }

    fn finish(&mut self, job: &Job) {
        match job {
            Job::Append { last, .. } | Job::Truncate(last) => self.last = *last,
            Job::SaveMeta(meta) => self.save(meta),
            Job::Install { zxid, meta } => {
                (self.last, self.may_be_damaged) = (*zxid, false);
                self.save(meta);
            }
            _ => {}
        }
    }

    fn recover(&mut self, server: usize, recovered: &Recovered) {
        let (meta, last) = (&recovered.meta, recovered.history.last());
        if recovered.is_damaged {
            assert!(self.may_be_damaged, "a crash damaged the files of server {server}");
        } else {
            assert!(
                last >= self.last
                    && meta.accepted_epoch >= self.accepted_epoch
                    && meta.current_epoch >= self.current_epoch,
                "recovery lost durable data: server {server} found {last} and {meta:?}, after {self:?}"
            );
        }
        (self.last, self.may_be_damaged) = (last, recovered.is_damaged);
        self.needs_repair |= recovered.is_damaged;
        self.save(meta);
    }
}

impl World {
    /// Makes a server's disk trip after `steps` more steps.
    pub fn set_fuse(&mut self, server: usize, steps: u32, trip: Trip) {
        self.servers[server].disk.set_fuse(Some((steps, trip)));
    }

    /// Keeps a server's disk from finishing anything for `time`.
    pub fn hang_disk(&mut self, server: usize, time: Micros) {
        self.servers[server].disk_hung_until = self.now + time;
        if time > Shape::STALL_TIMEOUT {
            self.reach.note(Path::DiskHung);
        }
    }

    /// Stops a running server between two batches, flips a bit in a file whose name starts with
    /// `prefix`, and has it restarted.
    pub fn flip_bit(&mut self, server: usize, prefix: &str) {
        // A crash can leave the last batch unsealed, and damage there passes for a torn tail.
        assert!(self.is_up(server), "only a running server's log is sure to be sealed");
        self.stop_for_harm(server);
        let Server { disk, vouched, .. } = &mut self.servers[server];
        let file = disk.flip_bit(prefix);
        (vouched.may_be_damaged, vouched.is_whole) = (true, false);
        trace!(self, "server {server} has a bit flipped in {file:?}");
    }

    /// Stops a server, empties both its directories or only one, and has it restarted.
    pub fn wipe(&mut self, server: usize, only: Option<Folder>) {
        self.stop_for_harm(server);
        let Server { disk, vouched, .. } = &mut self.servers[server];
        if let Some(folder) = only.filter(|_| self.shape.has_log_dir && vouched.is_whole) {
            disk.wipe(folder);
            (vouched.may_be_damaged, vouched.is_whole) = (true, false);
        } else {
            [Folder::Data, Folder::Log].into_iter().for_each(|folder| disk.wipe(folder));
            *vouched = Vouched { needs_repair: true, ..Vouched::default() };
            self.note(server, Path::Wiped);
        }
    }

    fn stop_for_harm(&mut self, server: usize) {
        self.die(server, Trip::Kill);
        self.operator.has_run_first_release = false;
        if self.ledger.live_lists().any(|members| !members.orders.is_empty()) {
            self.have_join(server);
        }
    }

    /// Opens a server's files, unless its disk trips or its release is too old for them.
    pub(super) fn recover(&mut self, server: usize) -> Option<(Storage, Recovered)> {
        let Server { disk, config, vouched, next_release, furthest_durable, .. } =
            &mut self.servers[server];
        let is_swapped_back = *next_release < config.supports;
        Arc::make_mut(config).supports = *next_release;
        let opened =
            Storage::open(disk.directories(self.shape.has_log_dir), config, self.rng.u64(..));
        let (storage, mut recovered) = match (opened, disk.take_trip()) {
            (Ok(opened), None | Some(Trip::IoError | Trip::NoSpace)) => opened,
            (Err(OpenError::Unreadable { flaw: Flaw::TooNew(version), .. }), None) => {
                self.attend_to(server, &Halt::Outdated(version));
                return None;
            }
            (Err(error), None) => panic!("server {server} cannot start: {error}"),
            (_, Some(trip)) => {
                self.note(server, Path::CutMidRecovery);
                self.die(server, trip);
                return None;
            }
        };
        trace!(
            self,
            "server {server} starts at {} with {:?}",
            recovered.history.last(),
            recovered.meta
        );
        if config.supports == Version::FIRST {
            let is_newer = |file: &[u8]| first_release::format_of(file).is_some_and(|it| it > 1);
            assert!(
                self.ledger.has_proposed_upgrade() || !disk.has_file(is_newer),
                "there is no way back: server {server} has a file in a newer format"
            );
            assert!(
                recovered.history.unapplied().all(first_release::can_apply)
                    && recovered.state.version == Version::FIRST,
                "the first release on server {server} opened a log that it cannot read"
            );
            recovered.meta.is_founder = false;
            self.reach.note_if(is_swapped_back, Path::SwappedBack);
        }
        vouched.recover(server, &recovered);
        *furthest_durable = recovered.history.last().max(*furthest_durable);
        recovered
            .history
            .unapplied()
            .for_each(|entry| self.ledger.made_durable(server, entry.zxid));
        let findings = [
            (recovered.had_torn_tail, Path::TornTail),
            (recovered.had_bad_snapshot, Path::BadSnapshot),
            (recovered.is_damaged, Path::Damaged),
        ];
        findings
            .into_iter()
            .filter(|(is_found, _)| *is_found)
            .for_each(|(_, path)| self.note(server, path));
        Some((storage, recovered))
    }

    pub(super) fn queue_jobs(&mut self, server: usize, jobs: Vec<Job>) {
        for job in &jobs {
            match job {
                Job::Append { entries, .. } if !self.servers[server].is_altered => {
                    entries.iter().for_each(|entry| self.note_proposal(server, entry));
                    self.wake_expiring_clients(entries);
                }
                Job::Truncate(_) => self.note(server, Path::Trunc),
                Job::Receive { is_first: true, .. } => self.note(server, Path::Snap),
                Job::Install { .. } => self.note(server, Path::Installed),
                _ => {}
            }
        }
        if let Some(process) = &mut self.servers[server].process {
            process.queued.extend(jobs);
        }
        self.begin_batch(server);
    }

    fn note_proposal(&mut self, server: usize, entry: &bytes::Bytes) {
        let Some((before, members)) = self.ledger.proposed(entry) else { return };
        if before.version == Version::FIRST {
            self.check_upgrade(&members);
        }
        self.check_promotions(&before, &members);
        self.note(server, Path::MembersProposed);
    }

    pub(super) fn finish_batch(&mut self, server: usize) {
        let Server {
            process: Some(process), disk, vouched, disk_hung_until, furthest_durable, ..
        } = &mut self.servers[server]
        else {
            return;
        };
        if self.now < *disk_hung_until {
            return self.schedule(server, self.now + 100 * MILLISECOND, ServerEvent::BatchDone);
        }
        let (jobs, mut after, mut appended) =
            (std::mem::take(&mut process.batch), *vouched, Vec::new());
        for job in &jobs {
            after.finish(job);
            if let Job::Append { entries, .. } = job {
                appended.extend(entries.iter().map(|entry| zxid_of(entry)));
            }
        }
        let count = jobs.len();
        let snapshots = match (process.storage.perform(jobs), disk.take_trip()) {
            (Ok(snapshots), None | Some(Trip::IoError | Trip::NoSpace)) => snapshots,
            (Err(error), None) => {
                panic!("the storage of server {server} failed by itself: {error}")
            }
            (_, Some(trip)) => {
                let is_error = matches!(trip, Trip::IoError | Trip::NoSpace);
                self.note(server, if is_error { Path::DiskFailed } else { Path::CutMidWrite });
                return self.die(server, trip);
            }
        };
        trace!(self, "server {server} made {count} jobs durable, up to {}", after.last);
        if after.is_whole && std::mem::take(&mut after.needs_repair) {
            self.reach.note(Path::Repaired);
        }
        (*vouched, *furthest_durable) = (after, after.last.max(*furthest_durable));
        appended.into_iter().for_each(|zxid| self.ledger.made_durable(server, zxid));
        if let Some(task) = snapshots.into_iter().next_back() {
            assert!(
                process.snapshot.replace(task).is_none(),
                "server {server} writes two snapshots at once"
            );
            let time = self.jitter(10 * self.shape.disk_latency);
            self.schedule(server, self.now + time, ServerEvent::SnapshotDone);
        }
        self.begin_batch(server);
        self.feed(server, Input::DiskDone(count));
    }

    pub(super) fn finish_snapshot(&mut self, server: usize) {
        let Server { process: Some(process), disk, .. } = &mut self.servers[server] else { return };
        let Some(task) = process.snapshot.take() else { return };
        match (task.run(|| Ok(())), disk.take_trip()) {
            (_, Some(trip @ (Trip::PowerCut | Trip::Kill))) => return self.die(server, trip),
            (Ok(()), _) => self.note(server, Path::SnapshotWritten),
            (Err(_), Some(_)) => self.note(server, Path::SnapshotFailed),
            (Err(error), None) => panic!("a snapshot of server {server} failed by itself: {error}"),
        }
        self.feed(server, Input::SnapshotEnded);
    }

    /// Does a random part of the batch in progress, as a process does that is about to die.
    pub(super) fn interrupt_disk_work(&mut self, server: usize, how: Trip) {
        let Server { process: Some(process), disk, .. } = &mut self.servers[server] else { return };
        disk.set_fuse(Some((self.rng.u32(..=6 * process.batch.len() as u32), how)));
        if process.storage.perform(std::mem::take(&mut process.batch)).is_err() {
            self.reach.note(Path::CutMidWrite);
        }
        disk.set_fuse(None);
        disk.take_trip();
    }

    fn begin_batch(&mut self, server: usize) {
        let Server { process: Some(process), vouched, .. } = &mut self.servers[server] else {
            return;
        };
        if process.batch.is_empty() && !process.queued.is_empty() {
            std::mem::swap(&mut process.batch, &mut process.queued);
            vouched.begin(&process.batch);
            let time = self.jitter(self.shape.disk_latency);
            self.schedule(server, self.now + time, ServerEvent::BatchDone);
        }
    }
}
