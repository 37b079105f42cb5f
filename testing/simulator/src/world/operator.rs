//! The operator, who swaps releases, finishes upgrades, changes members and provides their machines.

use std::sync::Arc;

use zabra_core::protocol::{MemberEdit, MemberFields, Order, Reply, Report, Request};
use zabra_core::server::MemberConfig;
use zabra_core::server::replica::{Halt, Input};
use zabra_core::server::state::members::{MemberRecord, Members};
use zabra_core::{ServerId, Version, Zxid};

use super::server::ServerEvent;
use super::storage::Vouched;
use super::{Event, World};
use crate::check::ledger::Proposal;
use crate::disk::{Folder, Trip};
use crate::reach::Path;
use crate::shape::peer_address;
use crate::time::{MILLISECOND, Micros};

#[derive(Default)]
pub struct Operator {
    /// Orders that change members, and may yet be judged. A lost answer leaves one here for good.
    open_edits: usize,
    first_asked_to_finish: Option<Micros>,
    /// A server of the first release has served, and none has been emptied since.
    pub has_run_first_release: bool,
    /// The last committed list that machines have been provided for.
    provided: Zxid,
}

impl World {
    /// Has the first client give an order. Its session sends it again until it is answered.
    pub fn order(&mut self, order: Order) {
        trace!(self, "order: {order:?}");
        match order {
            Order::FinishUpgrade => _ = self.operator.first_asked_to_finish.get_or_insert(self.now),
            Order::EditMembers { .. } => self.operator.open_edits += 1,
            _ => {}
        }
        self.submit(0, Request::Order(order));
    }

    /// Orders edits of the members.
    pub fn edit_members(&mut self, edits: Vec<MemberEdit>) {
        let token = self.rng.u64(..);
        self.order(Order::EditMembers { token, edits, based_on: None });
    }

    /// Orders the close of a client's session.
    pub fn evict(&mut self, client: usize) {
        if let Some(id) = self.clients[client].machine.id() {
            self.ledger.condemn(id);
            self.order(Order::CloseSession { id });
        }
    }

    /// The committed members.
    pub fn members(&self) -> &Members {
        self.ledger.members()
    }

    /// Stops a server in good order, to come back as a release that supports `version`.
    pub fn swap(&mut self, server: usize, version: Version) {
        self.servers[server].next_release = version;
        self.schedule(server, self.now + 20 * MILLISECOND, ServerEvent::Exit);
        self.feed(server, Input::Retire);
    }

    /// Gives a member an empty machine that joins, in place of whatever ran under its id.
    pub fn provide(&mut self, server: usize) {
        trace!(self, "server {server} gets an empty machine");
        self.die(server, Trip::Kill);
        let host = &mut self.servers[server];
        [Folder::Data, Folder::Log].into_iter().for_each(|folder| host.disk.wipe(folder));
        (host.vouched, host.is_held_down) = (Vouched::default(), false);
        self.have_join(server);
        self.agenda.add(self.now, Event::Start(server));
    }

    /// Once the members have changed, the first settings no longer lead a blank server to them.
    pub(super) fn have_join(&mut self, server: usize) {
        let id = ServerId(server as u64);
        // Half the time it is the only voter that it knows of, and still must found nothing.
        let is_alone = self.rng.bool();
        let others = self.ledger.members().list.iter().filter(|member| member.id != id);
        let others = others.map(|member| (member.id, member.is_voter && !is_alone));
        let members = others.chain([(id, true)]).map(|(id, is_voter)| MemberConfig {
            id,
            peer_address: peer_address(id),
            client_address: None,
            is_voter,
        });
        let host = &mut self.servers[server];
        let config = Arc::make_mut(&mut host.config);
        (config.members, config.is_joining) = (members.collect(), true);
        host.next_release = Version::NEWEST;
    }

    /// Provides for members that have just been added. Some get their machine only later, and
    /// meanwhile the files of the last member with that id may still be run.
    pub(super) fn provide_for_new_members(&mut self) {
        let members = self.ledger.members().clone();
        let provided = std::mem::replace(&mut self.operator.provided, members.zxid);
        for member in members.list.iter().filter(|member| member.joined > provided) {
            self.note(member.id.0 as usize, Path::MemberAdded);
            if self.rng.u8(..4) > 0 {
                self.provide(member.id.0 as usize);
            }
        }
    }

    /// Gives every member a machine that can serve it.
    pub(super) fn put_machines_right(&mut self) {
        for member in &self.ledger.members().clone().list {
            let server = member.id.0 as usize;
            let host = &self.servers[server];
            let is_missing = member.joined != Zxid(0) && !host.config.is_joining;
            if host.vouched.joined.map_or(is_missing, |joined| joined != member.joined) {
                self.provide(server);
            }
            if self.ledger.has_proposed_upgrade() {
                self.install_newest(server);
            }
        }
    }

    /// A server has stopped by itself, or would not start. Only two causes are right.
    pub(super) fn attend_to(&mut self, server: usize, halt: &Halt) {
        let (id, host) = (ServerId(server as u64), &self.servers[server]);
        match halt {
            Halt::Outdated(_) if self.ledger.has_proposed_upgrade() => {
                self.note(server, Path::TooOld);
                self.servers[server].next_release = Version::NEWEST;
            }
            Halt::Removed(_) => {
                let record = self.ledger.members().get(id);
                assert!(
                    record.is_none_or(
                        |it| it.joined > Zxid(0) && Some(it.joined) != host.vouched.joined
                    ),
                    "server {server} gave up, though it is a member"
                );
                self.note(server, Path::Dismissed);
            }
            halt => panic!("server {server} halted: {halt}"),
        }
        self.crash(server, Trip::Kill);
    }

    pub(super) fn order_answered(&mut self, order: &Order, reply: &Reply) {
        let is_done = matches!(reply, Reply::Status(_) | Reply::Report(_));
        match (order, reply) {
            (Order::EditMembers { token, .. }, _) => {
                self.operator.open_edits -= 1;
                let is_in_log = self.ledger.members().orders.contains(token);
                assert_eq!(is_in_log, is_done, "a wrong answer to {order:?}: {reply:?}");
            }
            (Order::FinishUpgrade, Reply::Status(status)) => {
                assert_eq!(status.version, Version::NEWEST, "the upgrade is not finished")
            }
            (Order::CloseSession { id }, Reply::Report(it)) if **it == Report::HasEnded(true) => {
                assert!(self.ledger.is_closed(*id), "session {id} is open, but was called closed");
            }
            (Order::Lead { id, .. }, Reply::Status(status)) => {
                assert_eq!(status.id, *id, "another server leads");
                self.reach.note(Path::HandedOver);
            }
            _ => {}
        }
        if !is_done {
            self.reach.note(Path::Declined);
        }
    }

    /// Checks the entry by which a leader raises the version, as it enters the first log.
    pub(super) fn check_upgrade(&self, members: &Members) {
        let asked = self.operator.first_asked_to_finish;
        assert!(
            asked.is_some() || !self.operator.has_run_first_release,
            "the version rose unasked, and there is no way back"
        );
        // A new ensemble rises once its founders have appeared, whether or not an order is out.
        let since = asked.filter(|_| self.operator.has_run_first_release).unwrap_or(0);
        for member in &members.list {
            let host = &self.servers[member.id.0 as usize];
            let runs_newest = host.process.is_some() && host.config.supports == Version::NEWEST;
            assert!(
                runs_newest || host.ran_newest_until >= Some(since),
                "the version rose while server {} was away or too old",
                member.id
            );
        }
    }

    /// Checks that a list gives a vote only to a server that has caught up.
    pub(super) fn check_promotions(&self, before: &Proposal, after: &Members) {
        for voter in
            after.voters().filter(|it| before.members.get(it.id).is_none_or(|it| !it.is_voter))
        {
            assert!(
                self.servers[voter.id.0 as usize].furthest_durable
                    >= before.members.zxid.max(voter.joined),
                "server {} got its vote before it had caught up",
                voter.id
            );
        }
    }

    /// Mostly orders that can be carried out, and some that cannot.
    pub(super) fn invent_edits(&mut self, server: usize) -> Vec<MemberEdit> {
        let members = self.ledger.members().clone();
        let slots = (0..self.servers.len() as u64).map(ServerId);
        let free =
            self.rng.choice(slots.filter(|id| members.get(*id).is_none()).collect::<Vec<_>>());
        let id = ServerId(server as u64);
        let fields = |id, is_voter| MemberFields {
            id,
            peer_address: Some(peer_address(id)),
            is_voter: Some(is_voter),
            ..MemberFields::default()
        };
        let is_voter = members.get(id).is_some_and(|member| member.is_voter);
        let observer = members.list.iter().find(|member| !member.is_voter);
        match (self.rng.u8(..8), free, observer) {
            (0..=2, Some(free), _) => vec![MemberEdit::Add(fields(free, self.rng.u8(..4) > 0))],
            (3, _, Some(observer)) => {
                vec![MemberEdit::Put(fields(observer.id, true)), MemberEdit::Drop(vec![id])]
            }
            (3..=4, ..) => vec![MemberEdit::Set(fields(id, !is_voter))],
            _ => vec![MemberEdit::Remove(id)],
        }
    }

    /// Whether the others stay a whole majority without `server`, by every list that is in force
    /// somewhere or may come to be.
    pub(super) fn others_are_a_majority(&self, server: usize) -> bool {
        let slack = usize::from(self.operator.open_edits > 0);
        self.ledger.live_lists().all(|members| {
            let stays = |it: &&MemberRecord| {
                it.id.0 as usize != server && it.will_vote() && self.is_whole(it)
            };
            // Votes are given in any order, so whoever is not whole may be given one first.
            let counted = members.list.iter().filter(|it| it.is_voter || it.will_vote());
            let lost = counted.filter(|it| !stays(it)).count();
            members.voters().filter(stays).count() > lost + slack
        })
    }

    /// Whether a member's own files are on its machine, and whole.
    pub(super) fn is_whole(&self, member: &MemberRecord) -> bool {
        let vouched = &self.servers[member.id.0 as usize].vouched;
        vouched.is_whole && vouched.joined.unwrap_or_default() == member.joined
    }

    /// Whether the members are as they will stay.
    pub(super) fn are_members_settled(&self) -> bool {
        self.operator.open_edits == 0
            && self.ledger.live_lists().count() == 1
            && self.members().list.iter().all(|member| member.change.is_none())
    }

    fn install_newest(&mut self, server: usize) {
        self.servers[server].next_release = Version::NEWEST;
        if self.servers[server].config.supports < Version::NEWEST {
            self.crash(server, Trip::Kill);
            self.start(server);
        }
    }
}
