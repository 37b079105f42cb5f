//! The faults, and the progress that must be made despite or after each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use nix::sys::signal::Signal;
use zabra_core::{Error, Role, ServerId};

use crate::RECOVERY_TIME;
use crate::lab::{CLIENTS, Lab, ip};
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Fault {
    KillLeader,
    KillAll,
    PauseLeader,
    /// The leader reaches no server, but its clients reach it
    IsolateLeader,
    /// The leader is heard, and hears nobody
    DeafenLeader,
    /// The leader hears all, and no server hears it
    MuteLeader,
    /// The leader reaches one voter, which reaches the rest
    BridgeLeader,
    /// The leader is split off with a minority and the observers
    LeaderInMinority,
    /// A fifth of all packets to servers are lost
    LosePackets,
    /// No server hears clients, for longer than the short sessions last
    CutClients,
    KillFollowerThenLeader,
    HandOver,
    /// The leader is removed and added again empty, and its successor is killed as it joins
    ReplaceLeader,
}

/// Goes through `faults` in random order.
pub async fn round(
    lab: &mut Lab,
    workload: &Workload,
    faults: &[Fault],
    random: &mut Rng,
) -> Result<()> {
    let mut faults = faults.to_vec();
    random.shuffle(&mut faults);
    for fault in faults {
        let leader = leader(lab).await?;
        let mut others: Vec<u8> = (1..=lab.voters).filter(|id| *id != leader).collect();
        random.shuffle(&mut others);
        fault.inflict(lab, leader, &others).await?;
        let (began, lasts) = (Instant::now(), Duration::from_millis(random.u64(1500..3000)));
        let during = if fault.leaves_a_majority() {
            workload.next_write().await.with_context(|| format!("stuck during {fault:?}"))?;
            format!(", a write after {} ms", began.elapsed().as_millis())
        } else {
            String::new()
        };
        tokio::time::sleep(lasts.saturating_sub(began.elapsed())).await;
        lab.restore()?;
        let lifted = Instant::now();
        workload.next_write().await.with_context(|| format!("stuck after {fault:?}"))?;
        println!(
            "{fault:?}: leader {leader}{during}; lifted, a write after {} ms",
            lifted.elapsed().as_millis()
        );
        // Some servers are still catching up when the next fault comes.
        tokio::time::sleep(Duration::from_millis(random.u64(..600))).await;
    }
    Ok(())
}

impl Fault {
    fn leaves_a_majority(self) -> bool {
        !matches!(
            self,
            Self::KillAll | Self::CutClients | Self::KillFollowerThenLeader | Self::ReplaceLeader
        )
    }

    async fn inflict(self, lab: &mut Lab, leader: u8, voters: &[u8]) -> Result<()> {
        let all = lab.servers();
        let rest: Vec<u8> = all.iter().copied().filter(|id| *id != leader).collect();
        match self {
            Self::KillLeader => lab.kill(leader),
            Self::KillAll => all.iter().for_each(|id| lab.kill(*id)),
            Self::PauseLeader => lab.signal(leader, Signal::SIGSTOP)?,
            Self::IsolateLeader => split(lab, &[leader], &rest)?,
            Self::DeafenLeader => silence(lab, &[&rest[..], &[CLIENTS]].concat(), &[leader])?,
            Self::MuteLeader => silence(lab, &[leader], &rest)?,
            Self::BridgeLeader => split(lab, &[leader], &voters[1..])?,
            Self::LeaderInMinority => {
                let majority = &voters[..usize::from(lab.voters / 2 + 1)];
                let minority: Vec<u8> =
                    all.into_iter().filter(|id| !majority.contains(id)).collect();
                split(lab, &minority, majority)?;
            }
            Self::LosePackets => {
                all.iter().try_for_each(|id| lab.drop_at(*id, "numgen random mod 100 < 20"))?;
            }
            Self::CutClients => {
                silence(lab, &[CLIENTS], &all)?;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Self::KillFollowerThenLeader => {
                // The follower returns with a short log just as the longest one goes.
                lab.kill(voters[0]);
                tokio::time::sleep(Duration::from_secs(1)).await;
                lab.restore()?;
                lab.kill(leader);
            }
            // An election that the last fault left behind can come between, and spoil the handover.
            Self::HandOver => match lab.admin().await?.lead(ServerId(voters[0].into())).await {
                Ok(_) | Err(Error::Declined { .. }) => {}
                Err(error) => return Err(error.into()),
            },
            Self::ReplaceLeader => {
                let (admin, id) = (lab.admin().await?, ServerId(leader.into()));
                insist(async || admin.remove_member(id).await).await?;
                lab.replace_removed(leader).await?;
                let (peer, client) = (format!("{}:2888", ip(leader)), lab.address(leader));
                let successor =
                    insist(async || admin.add_voter(id, &peer, &client).await).await?.id;
                lab.restore()?;
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
                lab.kill(successor.0 as u8);
            }
        }
        Ok(())
    }
}

/// Repeats an order that is declined, as it is while servers return from the last fault.
async fn insist<T>(order: impl AsyncFn() -> zabra_core::Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match order().await {
            Err(Error::Declined { .. } | Error::NeedsUpgrade)
                if began.elapsed() < RECOVERY_TIME =>
            {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn silence(lab: &Lab, senders: &[u8], receivers: &[u8]) -> Result<()> {
    let senders: Vec<String> = senders.iter().copied().map(ip).collect();
    let matching = format!("ip saddr {{ {} }}", senders.join(", "));
    receivers.iter().try_for_each(|id| lab.drop_at(*id, &matching))
}

fn split(lab: &Lab, one: &[u8], other: &[u8]) -> Result<()> {
    silence(lab, one, other).and_then(|()| silence(lab, other, one))
}

/// The leader, once no change of members is under way.
async fn leader(lab: &Lab) -> Result<u8> {
    let search = async {
        loop {
            let statuses = lab.statuses().await.into_iter();
            let leading = statuses.filter(|one| one.role == Role::Leading && one.is_serving);
            if let Some(leader) = leading.max_by_key(|one| one.epoch)
                && leader.members.iter().all(|member| member.change.is_none())
            {
                return leader.id.0 as u8;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(RECOVERY_TIME, search).await.context("no server leads")
}
