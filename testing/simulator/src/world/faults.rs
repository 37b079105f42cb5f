//! Random faults, and the calm after them.
//!
//! Each seed uses only some kinds of fault, so that no kind masks the bugs that another finds.
//! Besides striking at random times, a storm sets traps: it strikes a server at the moment when
//! that takes some step of recovery.

use zabra_core::protocol::Order;
use zabra_core::server::replica::Input;
use zabra_core::{ServerId, Version};

use super::server::ServerEvent;
use super::workload::MAX_UNANSWERED;
use super::{Event, World};
use crate::disk::{Folder, Trip};
use crate::reach::Path;
use crate::time::{MILLISECOND, Micros, NEVER, SECOND, span};

const STORM_TIME: Micros = 5 * SECOND;
const LONGEST_FAULT: Micros = 3 * SECOND;
const ERRAND_LULL: Micros = 500 * MILLISECOND;
const MAX_TRAPS_SPRUNG: u32 = 12;

/// Something that goes wrong at or around one server, and passes by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its machine loses power.
    PowerCut,
    /// Its machine and the leader's lose power.
    PowerCutWithLeader,
    /// Every machine loses power.
    Blackout,
    /// Its process is killed.
    Kill,
    /// It is shut down in good order.
    Retire,
    /// It dies a few disk steps from now.
    Fuse,
    /// Its disk fails a few steps from now.
    DiskError,
    /// Its disk finishes nothing.
    HangDisk,
    /// A bit flips in one of its files.
    FlipBit,
    /// It loses one directory or both.
    Wipe,
    /// Its process does not run.
    Pause,
    /// No server's process runs.
    PauseAll,
    /// It reaches nobody.
    Isolate,
    /// The ensemble splits in two.
    Split,
    /// It is deaf, or dumb, or random directions are cut.
    OneWay,
    /// The ensemble splits in two, and only it reaches both sides.
    Bridge,
    /// The leader is cut off for a moment, and the others know it at once.
    Depose,
    /// One of its links breaks.
    BreakLink,
    /// Lanes to or from it are slow.
    Delay,
    /// A client moves to another server, perhaps leaving late requests behind.
    MoveClient,
    /// A client's connection is slow.
    StallClient,
    /// A client sends nothing, until its session is being closed if not before.
    PauseClient,
    /// A client reaches nobody.
    IsolateClient,
    /// A client closes its session, or the operator does.
    CloseSession,
    /// It is restarted as the other release.
    Swap,
    /// The operator asks to finish the upgrade.
    FinishUpgrade,
    /// The operator adds a member, or removes this one or changes its role.
    EditMembers,
    /// The operator asks for it to lead.
    Lead,
}

const FAULTS: [Fault; 26] = {
    use Fault::*;
    [
        PowerCut,
        PowerCutWithLeader,
        Blackout,
        Kill,
        Retire,
        Fuse,
        DiskError,
        HangDisk,
        FlipBit,
        Wipe,
        Pause,
        PauseAll,
        Isolate,
        Split,
        OneWay,
        Bridge,
        Depose,
        BreakLink,
        Delay,
        MoveClient,
        StallClient,
        PauseClient,
        IsolateClient,
        CloseSession,
        Swap,
        Lead,
    ]
};

const TRAPS: [Path; 14] = {
    use Path::*;
    [
        Elected,
        Promised,
        Diff,
        Trunc,
        Snap,
        Installed,
        Synced,
        Established,
        SnapshotWritten,
        SnapshotFailed,
        DiskFailed,
        Damaged,
        MembersProposed,
        MemberAdded,
    ]
};

/// Faults and traps that together reach states which a random choice hardly ever does: leaders
/// that each strand a tail, and servers that forget while two leaders are alive.
const THEMES: [(&[Fault], &[Path]); 6] = [
    (&[Fault::Depose, Fault::Isolate], &[Path::MembersProposed]),
    (&[Fault::PowerCut, Fault::Wipe], &[Path::MembersProposed, Path::Established]),
    (&[Fault::Isolate], &[Path::Established]),
    (&[Fault::Depose, Fault::PowerCut], &[Path::Established, Path::Trunc]),
    (&[Fault::Depose, Fault::Wipe], &[Path::Established]),
    (&[Fault::Depose, Fault::Wipe, Fault::FlipBit], &[Path::Promised, Path::Synced]),
];

pub struct Storm {
    faults: Vec<Fault>,
    longest_lull: Micros,
    /// What the operator does meanwhile, at a pace of its own.
    errands: &'static [Fault],
    traps: Vec<Path>,
    traps_left: u32,
    /// How often a trap springs, in quarters.
    trap_chance: u8,
    /// The servers that the current event led into a trap.
    trapped: Vec<usize>,
}

impl Storm {
    pub fn notice(&mut self, server: usize, path: Path) {
        if self.traps.contains(&path) {
            self.trapped.push(server);
        }
    }
}

impl World {
    /// Runs for some seconds under random faults.
    pub fn storm(&mut self) {
        let rng = &mut self.rng;
        let (mut faults, mut traps) = (FAULTS.to_vec(), TRAPS.to_vec());
        rng.shuffle(&mut faults);
        rng.shuffle(&mut traps);
        faults.truncate(rng.usize(2..=10));
        traps.truncate(rng.usize(..=4));
        if let Some((theme, its_traps)) = THEMES.get(rng.usize(..4 * THEMES.len())) {
            (faults, traps) = (theme.to_vec(), its_traps.to_vec());
        }
        let errands: &[Fault] = match (self.shape.old_servers, rng.u8(..4)) {
            (0, 0..=1) => &[],
            (0, _) => &[Fault::EditMembers],
            (_, 0) => &[Fault::Swap],
            _ => &[
                Fault::Swap,
                Fault::Swap,
                Fault::FinishUpgrade,
                Fault::FinishUpgrade,
                Fault::EditMembers,
            ],
        };
        let trap_chance = rng.u8(1..=3);
        let longest_lull = span(rng, 200 * MILLISECOND, 1500 * MILLISECOND);
        trace!(self, "faults {faults:?}, traps {traps:?}, errands {errands:?}");
        // Most storms meet a working ensemble, and the others one that is still forming.
        if self.rng.u8(..4) > 0 {
            self.await_writes();
        }
        self.storm = Some(Storm {
            faults,
            longest_lull,
            errands,
            traps,
            traps_left: MAX_TRAPS_SPRUNG,
            trap_chance,
            trapped: Vec::new(),
        });
        self.is_calm = false;
        self.agenda.add(self.now, Event::Fault);
        self.agenda.add(self.now, Event::Errand);
        self.run_for(STORM_TIME);
        self.storm = None;
    }

    /// Ends the faults, or all but some that leave a majority connected, and demands progress.
    pub fn settle(&mut self) {
        self.calm();
        let voters = self.members().voters().count();
        let whole = self.members().voters().filter(|voter| self.is_whole(voter));
        let mut majority: Vec<usize> = whole.map(|voter| voter.id.0 as usize).collect();
        self.rng.shuffle(&mut majority);
        majority.truncate(voters / 2 + 1);
        if majority.len() > voters / 2 && self.are_members_settled() && self.rng.u8(..3) == 0 {
            self.besiege(&majority);
            self.await_writes();
            self.reach.note(Path::LastingFault);
            self.calm();
        }
        self.await_health();
    }

    /// Injects one fault at or around `server`.
    pub fn strike(&mut self, server: usize, fault: Fault) {
        let (servers, time) =
            (self.servers.len(), span(&mut self.rng, 50 * MILLISECOND, LONGEST_FAULT));
        let (other, client) = (self.rng.usize(..servers), self.rng.usize(..self.clients.len()));
        let (coin, steps) = (self.rng.bool(), span(&mut self.rng, 1, 32) as u32 - 1);
        trace!(self, "fault: {fault:?} at server {server} or client {client}, for {time} us");
        match fault {
            Fault::PowerCut => self.crash(server, Trip::PowerCut),
            Fault::PowerCutWithLeader => self
                .leader()
                .into_iter()
                .chain([server])
                .for_each(|it| self.crash(it, Trip::PowerCut)),
            Fault::Blackout => (0..servers).for_each(|it| self.crash(it, Trip::PowerCut)),
            Fault::Kill => self.crash(server, Trip::Kill),
            Fault::Retire => {
                self.schedule(server, self.now + 50 * MILLISECOND, ServerEvent::Exit);
                self.feed(server, Input::Retire);
            }
            Fault::Fuse => {
                self.set_fuse(server, steps, if coin { Trip::PowerCut } else { Trip::Kill })
            }
            Fault::DiskError => {
                self.set_fuse(server, steps, if coin { Trip::IoError } else { Trip::NoSpace })
            }
            Fault::HangDisk => self.hang_disk(server, time),
            Fault::FlipBit | Fault::Wipe if !self.can_spare(server) => {}
            Fault::FlipBit => {
                let prefix = ["log", "log", "snapshot", "snapshot", "meta"][self.rng.usize(..5)];
                self.flip_bit(server, prefix);
            }
            Fault::Wipe => {
                let only = [None, None, Some(Folder::Data), Some(Folder::Log)][self.rng.usize(..4)];
                self.wipe(server, only);
            }
            Fault::Pause => self.pause(server, time),
            Fault::PauseAll => (0..servers).for_each(|it| self.pause(it, time)),
            Fault::Isolate | Fault::Split | Fault::OneWay | Fault::Bridge => {
                self.cut_around(server, fault);
                self.heal_after(time.max(self.shape.failure_timeout));
            }
            Fault::Depose => {
                let leader = self.leader().unwrap_or(server);
                self.cut_around(leader, Fault::Isolate);
                self.reset_links(leader);
                let time = self.jitter(self.shape.failure_timeout);
                self.heal_after(time);
            }
            Fault::BreakLink => self.break_link(server, other),
            Fault::Delay => (0..servers).for_each(|peer| match self.rng.u8(..3) {
                0 => self.delay_lane(server, peer, time / 2),
                1 => self.delay_lane(peer, server, time / 2),
                _ => {}
            }),
            Fault::MoveClient => {
                self.stall_client(client, coin, time / 8);
                let at = self.now + self.jitter(time / 8);
                self.agenda.add(at, Event::MoveClient(client));
            }
            Fault::StallClient => self.stall_client(client, coin, time),
            Fault::PauseClient => self.pause_client(client, 2 * time),
            Fault::IsolateClient => self.isolate_client(client, 2 * time),
            Fault::CloseSession if coin && client > 0 && self.can_order() => self.evict(client),
            Fault::CloseSession => self.close_session(client),
            Fault::Swap => {
                let goes_back = !self.servers[server].is_first_release()
                    && self.rng.u8(..3) == 0
                    && !self.servers[server].config.is_joining;
                self.swap(server, if goes_back { Version::FIRST } else { Version::NEWEST });
            }
            Fault::FinishUpgrade | Fault::EditMembers | Fault::Lead if !self.can_order() => {}
            Fault::FinishUpgrade => self.order(Order::FinishUpgrade),
            Fault::EditMembers => {
                let edits = self.invent_edits(server);
                self.edit_members(edits);
            }
            Fault::Lead => {
                let epoch = self.ledger.last().zxid.epoch();
                self.order(Order::Lead { id: ServerId(server as u64), epoch });
            }
        }
    }

    /// Lifts every fault, and starts every server.
    pub fn calm(&mut self) {
        trace!(self, "calm");
        self.heal();
        self.reconnect_clients();
        self.is_calm = true;
        for server in 0..self.servers.len() {
            self.servers[server].disk.set_fuse(None);
            self.hang_disk(server, 0);
            self.pause(server, 0);
            self.start(server);
        }
        self.put_machines_right();
    }

    pub(super) fn strike_at_random(&mut self) {
        let Some(storm) = &self.storm else { return };
        self.agenda.add(self.now + self.rng.u64(..storm.longest_lull), Event::Fault);
        let anyone = self.rng.usize(..self.servers.len());
        let server = self.leader().filter(|_| self.rng.bool()).unwrap_or(anyone);
        self.strike_somehow(server);
    }

    pub(super) fn run_errand(&mut self) {
        let Some(&errand) = self.storm.as_ref().and_then(|storm| self.rng.choice(storm.errands))
        else {
            return;
        };
        self.agenda.add(self.now + self.rng.u64(..ERRAND_LULL), Event::Errand);
        let mut members = self.ledger.members().list.iter().map(|member| member.id.0 as usize);
        // Founders go first, so that some runs replace them all.
        let server = if self.rng.bool() { members.next() } else { self.rng.choice(members) };
        server.into_iter().for_each(|server| self.strike(server, errand));
    }

    pub(super) fn spring_traps(&mut self) {
        while let Some(storm) = &mut self.storm
            && let Some(server) = storm.trapped.pop()
        {
            if storm.traps_left > 0 && self.rng.u8(..4) < storm.trap_chance {
                storm.traps_left -= 1;
                self.strike_somehow(server);
            }
        }
    }

    fn strike_somehow(&mut self, server: usize) {
        if let Some(&fault) = self.storm.as_ref().and_then(|storm| self.rng.choice(&storm.faults)) {
            self.strike(server, fault);
        }
    }

    fn cut_around(&mut self, server: usize, fault: Fault) {
        let mut rng = self.rng.fork();
        let (sides, style) = (rng.u32(..), rng.u8(..3));
        let is_across = |from: usize, to: usize| (sides >> from ^ sides >> to) & 1 == 1;
        self.partition(|from, to| match (fault, style) {
            (Fault::Isolate, _) => from == server || to == server,
            (Fault::Split, _) => is_across(from, to),
            (Fault::Bridge, _) => is_across(from, to) && from != server && to != server,
            (_, 0) => from == server,
            (_, 1) => to == server,
            _ => rng.u8(..3) == 0,
        });
    }

    /// Leaves `majority` connected and well, and does lasting harm to everything else.
    fn besiege(&mut self, majority: &[usize]) {
        trace!(self, "only {majority:?} are left in peace");
        let mut rng = self.rng.fork();
        let is_outside = |server| !majority.contains(&server);
        self.partition(|from, to| (is_outside(from) || is_outside(to)) && rng.u8(..3) == 0);
        for server in (0..self.servers.len()).filter(|server| is_outside(*server)) {
            match rng.u8(..8) {
                0 => self.stop(server, Trip::PowerCut),
                1 => self.pause(server, NEVER),
                2 => self.hang_disk(server, NEVER),
                _ => {}
            }
        }
    }

    fn can_order(&self) -> bool {
        let workload = &self.clients[0].workload;
        !workload.is_closing && workload.unanswered <= MAX_UNANSWERED
    }

    /// Data can be repaired only from a majority of the others.
    fn can_spare(&self, server: usize) -> bool {
        self.is_up(server) && self.others_are_a_majority(server)
    }
}
