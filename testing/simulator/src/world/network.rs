//! Links between servers. Each has two ordered lanes that overtake each other, and loses
//! messages only by breaking, which each end learns in its own time.

use zabra_core::ServerId;
use zabra_core::server::replica::message::{Introduction, Message, Proposal, ToLearner};
use zabra_core::server::replica::{Contacts, Input};

use super::{Event, World};
use crate::check::first_release;
use crate::check::model::PADDING;
use crate::time::{MILLISECOND, Micros, NEVER, span};

/// Names one link of the whole run.
type Link = usize;

pub enum NetworkEvent {
    Dial(usize, usize),
    Learn {
        server: usize,
        run: u32,
        peer: usize,
        link: Link,
        /// What the peer said as the link came up, or `None` if it went down.
        news: Option<Box<Introduction>>,
    },
    Arrive(Packet),
    /// Breaks a link that is still cut.
    TimeOut(usize, usize),
    /// Ends a partition, unless another has replaced it.
    Heal(u64),
}

pub struct Packet {
    from: usize,
    to: usize,
    link: Link,
    message: Message,
}

/// One direction between two servers.
#[derive(Default)]
struct Route {
    /// The link that the sender believes it has.
    known: Option<Link>,
    newest: Option<Link>,
    /// When each lane's last message arrives.
    busy_until: [Micros; 2],
    is_cut: bool,
    /// What a cut holds up. It is retransmitted if the link outlasts the cut.
    held: Vec<Packet>,
}

pub struct Network {
    routes: Vec<Vec<Route>>,
    /// When each link stops carrying messages.
    breaks_at: Vec<Micros>,
    partitions: u64,
}

impl Network {
    pub fn new(servers: usize) -> Self {
        let row = |_| (0..servers).map(|_| Route::default()).collect();
        Self { routes: (0..servers).map(row).collect(), breaks_at: Vec::new(), partitions: 0 }
    }

    /// Whether a broadcast from `from` goes to `to` first.
    pub fn is_first_peer(&self, from: usize, to: usize) -> bool {
        self.routes[from].iter().position(|route| route.known.is_some()) == Some(to)
    }

    fn is_cut_either_way(&self, a: usize, b: usize) -> bool {
        self.routes[a][b].is_cut || self.routes[b][a].is_cut
    }

    fn live_link(&self, a: usize, b: usize) -> Option<Link> {
        self.routes[a][b].newest.filter(|link| self.breaks_at[*link] == NEVER)
    }
}

impl World {
    /// Cuts the directions that `is_cut(from, to)` picks, and mends all others. Some of the cut
    /// links time out, and some linger.
    pub fn partition(&mut self, mut is_cut: impl FnMut(usize, usize) -> bool) {
        self.network.partitions += 1;
        let servers = self.servers.len();
        for (from, to) in (0..servers).flat_map(|from| (0..servers).map(move |to| (from, to))) {
            let is_cut = from != to && is_cut(from, to);
            let route = &mut self.network.routes[from][to];
            if std::mem::replace(&mut route.is_cut, is_cut) == is_cut {
                continue;
            }
            trace!(self, "{from} -> {to} is {}", if is_cut { "cut" } else { "mended" });
            if !is_cut {
                self.agenda.add(self.now, Event::Network(NetworkEvent::Dial(from, to)));
            } else if self.rng.bool() {
                let at = self.now
                    + span(&mut self.rng, 100 * MILLISECOND, 4 * self.shape.failure_timeout);
                self.agenda.add(at, Event::Network(NetworkEvent::TimeOut(from, to)));
            }
        }
    }

    /// Mends every cut.
    pub fn heal(&mut self) {
        self.partition(|_, _| false);
    }

    /// Breaks a link, losing what is on it. It is dialled again.
    pub fn break_link(&mut self, a: usize, b: usize) {
        self.end_link(a, b, self.now);
    }

    /// Holds up what is next sent on one lane for `time`.
    pub(super) fn delay_lane(&mut self, from: usize, to: usize, time: Micros) {
        let busy_until = &mut self.network.routes[from][to].busy_until[self.rng.usize(..2)];
        *busy_until = (self.now + time).max(*busy_until);
    }

    pub(super) fn heal_after(&mut self, time: Micros) {
        self.agenda
            .add(self.now + time, Event::Network(NetworkEvent::Heal(self.network.partitions)));
    }

    pub(super) fn dial_peers(&mut self, server: usize) {
        (0..self.servers.len())
            .filter(|peer| *peer != server)
            .for_each(|peer| self.redial(server, peer));
    }

    pub(super) fn set_contacts(&mut self, server: usize, contacts: Contacts) {
        let Some(process) = &mut self.servers[server].process else { return };
        let known = std::mem::replace(&mut process.contacts, contacts).addresses;
        let new = process.contacts.addresses.keys().filter(|peer| !known.contains_key(peer));
        for peer in new.copied().collect::<Vec<_>>() {
            self.redial(server, peer.0 as usize);
        }
    }

    /// Breaks a server's links, and tells the other ends at once.
    pub(super) fn reset_links(&mut self, server: usize) {
        for peer in 0..self.servers.len() {
            if let Some(link) = self.network.live_link(server, peer) {
                self.learn(self.now + self.shape.latency, peer, server, link, None);
                self.break_link(server, peer);
            }
        }
    }

    /// What a dead server had sent may still arrive.
    pub(super) fn drop_links(&mut self, server: usize) {
        for peer in 0..self.servers.len() {
            self.network.routes[server][peer].known = None;
            let last_arrival = self.now + self.rng.u64(..=2 * self.shape.latency);
            self.end_link(server, peer, last_arrival);
        }
    }

    pub(super) fn send(&mut self, from: usize, to: usize, mut message: Message) {
        let Some(link) = self.network.routes[from][to].known else { return };
        if let Message::Down { message: ToLearner::Propose(proposal), .. } = &mut message
            && let entries = proposal.encoded()
            && self.servers[to].is_altered
            && let Some(at) = entries.windows(PADDING.len()).rposition(|bytes| bytes == PADDING)
        {
            *proposal = Proposal::new([&entries[..at], b"!", &entries[at + 1..]].concat());
        }
        if self.servers[from].is_first_release() {
            first_release::strip(&mut message);
        }
        let arrival = self.now + self.jitter(self.shape.latency);
        let busy_until = &mut self.network.routes[from][to].busy_until[message.lane() as usize];
        *busy_until = arrival.max(*busy_until);
        self.agenda.add(
            *busy_until,
            Event::Network(NetworkEvent::Arrive(Packet { from, to, link, message })),
        );
    }

    pub(super) fn handle_network(&mut self, event: NetworkEvent) {
        match event {
            NetworkEvent::Dial(a, b) => {
                self.release(a, b);
                self.dial(a, b);
            }
            NetworkEvent::Learn { server, run, peer, link, news }
                if self.servers[server].run == run =>
            {
                let (known, id) =
                    (&mut self.network.routes[server][peer].known, ServerId(peer as u64));
                let is_up = news.is_some();
                if let Some(introduction) = news.filter(|_| *known < Some(link)) {
                    *known = Some(link);
                    trace!(self, "server {server} has a link to {peer}");
                    self.feed(server, Input::LinkUp(id, introduction));
                } else if !is_up && known.take_if(|known| *known == link).is_some() {
                    trace!(self, "server {server} lost its link to {peer}");
                    self.feed(server, Input::LinkDown(id));
                }
            }
            NetworkEvent::Arrive(packet) => {
                let (from, to) = (packet.from, packet.to);
                self.network.routes[from][to].held.push(packet);
                self.release(from, to);
            }
            NetworkEvent::TimeOut(a, b) if self.network.is_cut_either_way(a, b) => {
                self.break_link(a, b)
            }
            NetworkEvent::Heal(partition) if partition == self.network.partitions => self.heal(),
            _ => {}
        }
    }

    fn release(&mut self, from: usize, to: usize) {
        if self.network.routes[from][to].is_cut {
            return;
        }
        let mut held = std::mem::take(&mut self.network.routes[from][to].held);
        for Packet { link, message, .. } in held.drain(..) {
            if self.now < self.network.breaks_at[link]
                && self.network.routes[to][from].known == Some(link)
            {
                trace!(self, "{from} -> {to}: {:.200}", format!("{message:?}"));
                assert!(
                    !self.servers[to].is_first_release() || first_release::can_read(&message),
                    "the first release on server {to} cannot read {:.200}",
                    format!("{message:?}")
                );
                self.feed(to, Input::Peer { from: ServerId(from as u64), message });
            }
        }
        self.network.routes[from][to].held = held;
    }

    fn dial(&mut self, a: usize, b: usize) {
        let network = &self.network;
        let contacts = |server: usize| Some(&self.servers[server].process.as_ref()?.contacts);
        let (Some(of_a), Some(of_b)) = (contacts(a), contacts(b)) else { return };
        let dials = |own: &Contacts, peer| own.addresses.contains_key(&ServerId(peer as u64));
        if !(dials(of_a, b) || dials(of_b, a))
            || network.is_cut_either_way(a, b)
            || network.live_link(a, b).is_some()
        {
            return;
        }
        let [from_a, from_b] = [of_a, of_b].map(|it| Box::new(it.introduction.clone()));
        let link = self.network.breaks_at.len();
        self.network.breaks_at.push(NEVER);
        for (server, peer, introduction) in [(a, b, from_b), (b, a, from_a)] {
            let at = self.now + self.jitter(self.shape.latency);
            self.learn(at, server, peer, link, Some(introduction));
            let inbound = &mut self.network.routes[peer][server];
            (inbound.newest, inbound.busy_until) = (Some(link), [at; 2]);
        }
    }

    fn end_link(&mut self, a: usize, b: usize, at: Micros) {
        let Some(link) = self.network.live_link(a, b) else { return };
        self.network.breaks_at[link] = at;
        for (server, peer) in [(a, b), (b, a)] {
            // After the news that it was up.
            let delay = span(&mut self.rng, self.shape.latency, 4 * self.shape.failure_timeout);
            self.learn(at + delay, server, peer, link, None);
        }
        self.redial(a, b);
    }

    fn redial(&mut self, a: usize, b: usize) {
        let at = self.now + span(&mut self.rng, MILLISECOND, 500 * MILLISECOND);
        self.agenda.add(at, Event::Network(NetworkEvent::Dial(a, b)));
    }

    fn learn(
        &mut self,
        at: Micros,
        server: usize,
        peer: usize,
        link: Link,
        news: Option<Box<Introduction>>,
    ) {
        let run = self.servers[server].run;
        self.agenda.add(at, Event::Network(NetworkEvent::Learn { server, run, peer, link, news }));
    }
}
