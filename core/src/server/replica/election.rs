//! The LOOKING role: fast leader election.
//!
//! Each server votes for the best (current epoch, last zxid, id) among the candidates that it is
//! in two-way touch with, and a server stands only while a majority could back it, so a
//! half-reachable server cannot stall the others. The election only proposes a leader; discovery
//! is what makes that leader safe.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Transition;
use super::local::Local;
use super::message::{Ballot, Rank, Stance, Vote};
use crate::ServerId;

pub struct Election {
    /// Each peer's latest ballot, and when it came.
    ballots: BTreeMap<ServerId, (Ballot, Duration)>,
    sent: Option<Ballot>,
    resend_at: Duration,
    follow_after: Duration,
    stand_after: Duration,
    /// The last leader's chosen successor, and until when this server lets it stand alone.
    makes_way: Option<(ServerId, Duration)>,
}

impl Election {
    /// `failures` counts the roles in a row that ended before they served. Waiting after them
    /// lets the others pass over a winner that cannot form a quorum.
    pub fn new(local: &mut Local, failures: u32, was_leader: bool) -> Self {
        local.heard.election_round = local.heard.election_round.saturating_add(1);
        let timing = &local.config.timing;
        let pause = timing.heartbeat.mul_f64(f64::from(failures.min(8)) * (0.5 + local.rng.f64()));
        let stand_after = local.now + if was_leader { pause * 2 } else { Duration::ZERO };
        let follow_after = local.now + pause.min(timing.heartbeat);
        Self {
            ballots: BTreeMap::new(),
            sent: None,
            resend_at: local.now,
            follow_after,
            stand_after,
            makes_way: None,
        }
    }

    /// Lets a leader's chosen successor stand first.
    pub fn make_way(&mut self, local: &Local, successor: ServerId) {
        if successor != local.config.id {
            self.makes_way = Some((successor, local.now + local.config.timing.failure_timeout * 2));
        }
    }

    pub fn hear(&mut self, local: &mut Local, from: ServerId, ballot: Ballot) {
        if let Stance::Looking(vote) = &ballot.stance {
            local.heard.election_round = local.heard.election_round.max(vote.round);
        }
        self.ballots.insert(from, (ballot, local.now));
    }

    pub fn forget(&mut self, peer: ServerId) {
        self.ballots.remove(&peer);
        self.makes_way.take_if(|(successor, _)| *successor == peer);
    }

    /// Makes the next step repeat this server's ballot.
    pub fn resend(&mut self) {
        self.sent = None;
    }

    pub fn deadline(&self) -> Duration {
        self.resend_at
    }

    pub fn advance(&mut self, local: &mut Local) -> Result<(), Transition> {
        let timing = &local.config.timing;
        self.ballots.retain(|_, (_, heard)| local.now < *heard + timing.failure_timeout);
        // Rule: a rank claims only what is durable, so work from the last role must end first.
        let stance = if local.store.disk.is_idle() {
            Stance::Looking(self.decide(local)?)
        } else {
            Stance::Abstaining
        };
        let ballot = local.ballot(local.store.rank(), stance);
        if self.sent.as_ref() != Some(&ballot) || local.now >= self.resend_at {
            self.resend_at = local.now + timing.heartbeat.mul_f64(0.5 + local.rng.f64() / 2.0);
            local.broadcast(&ballot);
            self.sent = Some(ballot);
        }
        Ok(())
    }

    fn decide(&self, local: &Local) -> Result<Vote, Transition> {
        if let Some(leader) = self.leader_to_follow(local) {
            return Err(Transition::Follow(leader));
        }
        let (me, rank, may_vote) = (local.config.id, local.store.rank(), local.may_vote());
        // Rule: nobody backs a candidate whose log is staler than its own.
        let is_standing = local.may_stand()
            && local.now >= self.stand_after
            && self.makes_way.is_none_or(|(_, until)| local.now >= until)
            && self.is_majority(local, |theirs, _| theirs <= rank);
        let rival = |&id: &ServerId| {
            let (theirs, vote) = self.voter(id, me)?;
            (may_vote && vote.is_standing && theirs >= rank).then_some((theirs, id))
        };
        let best =
            self.ballots.keys().filter_map(rival).chain(is_standing.then_some((rank, me))).max();
        let (candidate, round) = (best.map(|(_, id)| id), local.heard.election_round);
        let backs_me = |_, vote: &Vote| (vote.candidate, vote.round) == (Some(me), round);
        if candidate == Some(me) && self.is_majority(local, backs_me) {
            return Err(Transition::Lead);
        }
        let is_looking = |(id, (ballot, _)): (&ServerId, &(Ballot, _))| {
            matches!(ballot.stance, Stance::Looking(_)).then_some(*id)
        };
        Ok(Vote {
            round,
            may_vote,
            is_standing,
            candidate,
            hears: self.ballots.iter().filter_map(is_looking).collect(),
        })
    }

    /// Rule: a ballot counts only from a voter of this server's own list. It does not count from a
    /// former member with that id, nor from a release that cannot hold this server's log.
    fn is_majority(&self, local: &Local, agrees: impl Fn(Rank, &Vote) -> bool) -> bool {
        let me = local.config.id;
        local.store.members().reached_by_majority(|member| {
            let is_that_member = self.ballots.get(&member.id).is_some_and(|(ballot, _)| {
                ballot.standing.joined.unwrap_or_default() == member.joined
            });
            member.id == me
                || is_that_member
                    && local.supported_by(member.id) >= Some(local.store.version())
                    && self.voter(member.id, me).is_some_and(|(rank, vote)| agrees(rank, vote))
        })
    }

    /// An established leader, whatever its rank, or else the best that this server may back.
    fn leader_to_follow(&self, local: &Local) -> Option<ServerId> {
        let leaders = self.ballots.iter().filter_map(|(id, (ballot, _))| match ballot.stance {
            Stance::Leading { is_established }
                if is_established || (local.may_vote() && ballot.rank >= local.store.rank()) =>
            {
                Some((is_established, ballot.rank, *id))
            }
            _ => None,
        });
        leaders.max().map(|(.., id)| id).filter(|_| local.now >= self.follow_after)
    }

    /// The rank and vote of a looking voter that hears `me`.
    fn voter(&self, id: ServerId, me: ServerId) -> Option<(Rank, &Vote)> {
        match &self.ballots.get(&id)?.0 {
            Ballot { rank, stance: Stance::Looking(vote), .. }
                if vote.may_vote && vote.hears.contains(&me) =>
            {
                Some((*rank, vote))
            }
            _ => None,
        }
    }
}
