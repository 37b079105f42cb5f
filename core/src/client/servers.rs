//! Which server to try next: those that the client was given, and the members that it has learnt.

use std::collections::VecDeque;

/// An address to try.
#[derive(Clone)]
pub(super) struct Choice {
    pub address: String,
    /// For an address that nobody vouches for, the ensemble that must answer there. Seen from this
    /// machine, a member's address can lead to another ensemble, as through a tunnel.
    pub cluster: Option<u64>,
}

/// Each lap tries every given address, which may be a balancer's, and then one that was learnt.
pub(super) struct Servers {
    given: Vec<String>,
    preferred: VecDeque<String>,
    learnt: VecDeque<String>,
    members: Vec<String>,
    cluster: Option<u64>,
    tries: usize,
}

impl Servers {
    /// `given` must not be empty.
    pub fn new(mut given: Vec<String>) -> Self {
        fastrand::shuffle(&mut given);
        let (preferred, learnt, members) = (given.clone().into(), VecDeque::new(), Vec::new());
        Self { given, preferred, learnt, members, cluster: None, tries: 0 }
    }

    pub fn given(&self) -> &[String] {
        &self.given
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.preferred.iter().chain(&self.learnt)
    }

    pub fn next(&mut self) -> Choice {
        self.tries += 1;
        let is_learnt =
            !self.learnt.is_empty() && self.tries.is_multiple_of(self.preferred.len() + 1);
        let pool = if is_learnt { &mut self.learnt } else { &mut self.preferred };
        let address = pool[0].clone();
        pool.rotate_left(1);
        Choice { address, cluster: self.cluster.filter(|_| is_learnt) }
    }

    /// How often all the addresses have failed since one last served.
    pub fn laps(&self) -> usize {
        self.tries.saturating_sub(1) / (self.preferred.len() + self.learnt.len())
    }

    pub fn succeed(&mut self) {
        self.tries = 0;
    }

    /// A given address whose member has left is no longer preferred, but is kept as a last resort.
    pub fn learn(&mut self, cluster: u64, members: Vec<String>) {
        let has_left =
            |address: &String| self.members.contains(address) && !members.contains(address);
        self.preferred.retain(|address| !has_left(address));
        let mut others: Vec<String> =
            members.iter().filter(|address| !self.preferred.contains(address)).cloned().collect();
        fastrand::shuffle(&mut others);
        let is_former = |it: &&String| !self.preferred.contains(it) && !members.contains(it);
        self.learnt =
            others.into_iter().chain(self.given.iter().filter(is_former).cloned()).collect();
        (self.cluster, self.members) = (Some(cluster), members);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn a_given_address_comes_before_each_learnt_one() {
        let mut servers = Servers::new(list("balancer"));
        servers.learn(7, list("a b"));
        let tried: Vec<Choice> = (0..4).map(|_| servers.next()).collect();
        assert!(tried.iter().step_by(2).all(|it| it.address == "balancer" && it.cluster.is_none()));
        assert_eq!((tried[1].cluster, tried[3].cluster), (Some(7), Some(7)));
        assert_ne!(tried[1].address, tried[3].address);
    }

    #[test]
    fn a_given_member_that_left_is_tried_last() {
        let mut servers = Servers::new(list("a"));
        servers.learn(7, list("a b"));
        servers.learn(7, list("b"));
        assert_eq!([servers.next().address, servers.next().address], ["b", "a"]);
    }
}
