//! One session as the client sees it: numbering, resending, pings, the lease and restoring
//! watches. It does no I/O and reads no clock, so the simulator runs this same code.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use crate::limits::MAX_REQUESTS_IN_FLIGHT;
use crate::protocol::{
    Code, Farewell, Heard, Hello, MAX_BYTES_IN_FLIGHT, Query, Reply, Request, Response, Seen,
    WatchId, WatchKind, Welcome,
};
use crate::{Process, SessionId, Version, Zxid};

/// How long a request may go unanswered before a ping asks whether the server is alive.
const PING_WHEN_WAITING: Duration = Duration::from_millis(250);

/// Something that the owner of the machine must pass on. Their order is the session's order.
#[derive(Debug)]
pub enum Notice<T> {
    /// A server took the session; requests can flow.
    Connected,
    Answered {
        token: T,
        request: Request,
        zxid: Zxid,
        reply: Reply,
    },
    Events(Vec<Heard>),
    /// Where clients reach the members of the ensemble named `cluster`.
    Members {
        cluster: u64,
        addresses: Vec<String>,
    },
    /// A server would not restore this watch.
    WatchRefused {
        id: WatchId,
        path: String,
        code: Code,
    },
    /// The ensemble cannot end the session before this time.
    LeaseRenewed {
        until: Duration,
    },
    /// The ensemble ended the session, or the client gave up on it. Call
    /// [`SessionMachine::renew`].
    Ended {
        was_abandoned: bool,
    },
}

/// A request left over from a session that ended.
pub struct Leftover<T> {
    pub token: T,
    pub request: Request,
    /// If not, it certainly took no effect.
    pub was_sent: bool,
}

struct Unanswered<T> {
    /// `None` for the logins and watches that each new connection starts with.
    token: Option<T>,
    request: Request,
    weight: usize,
    was_sent: bool,
}

struct ArmedWatch {
    path: String,
    kind: WatchKind,
    with_data: bool,
    seen: Seen,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Down,
    Greeting { sent: Duration },
    Up,
}

/// The state of one session. `T` is the owner's handle on a request.
pub struct SessionMachine<T> {
    timeout: Duration,
    logins: Vec<Bytes>,
    /// How it introduces itself to each server.
    pub(super) process: Option<Process>,
    granted: Option<Welcome>,
    has_ended: bool,
    link: Link,
    /// This connection has yet to be asked for the members, and told of the process.
    wants_members: bool,
    /// In the order issued. The first `sent` are in flight on this connection.
    queue: VecDeque<Unanswered<T>>,
    sent: usize,
    sent_bytes: usize,
    last_number: u64,
    confirmed_number: u64,
    watches: BTreeMap<WatchId, ArmedWatch>,
    last_ping_id: u64,
    /// When the unanswered ping was sent.
    ping_sent: Option<Duration>,
    /// When the last ping or hello that the leader confirmed was sent.
    confirmed_at: Duration,
    /// Since when this connection has owed us a frame, or when it last gave one.
    quiet_since: Duration,
    notices: VecDeque<Notice<T>>,
}

impl<T> SessionMachine<T> {
    /// A session that is yet to be opened.
    pub fn new(timeout: Duration, logins: Vec<Bytes>) -> Self {
        Self {
            timeout,
            logins,
            process: None,
            granted: None,
            has_ended: false,
            link: Link::Down,
            wants_members: false,
            queue: VecDeque::new(),
            sent: 0,
            sent_bytes: 0,
            last_number: 0,
            confirmed_number: 0,
            watches: BTreeMap::new(),
            last_ping_id: 0,
            ping_sent: None,
            confirmed_at: Duration::ZERO,
            quiet_since: Duration::ZERO,
            notices: VecDeque::new(),
        }
    }

    /// The session's id, once it is open.
    pub fn id(&self) -> Option<SessionId> {
        self.granted.as_ref().map(|granted| granted.session)
    }

    /// The timeout granted, or until then the one asked for.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Queues a request. The machine fills in a write's numbers.
    pub fn submit(&mut self, request: Request, token: T) {
        let weight = request.weight();
        self.queue.push_back(Unanswered { token: Some(token), request, weight, was_sent: false });
    }

    /// The first frame for a new connection.
    pub fn greet(&mut self, now: Duration) -> Hello {
        self.disconnect();
        self.link = Link::Greeting { sent: now };
        self.quiet_since = now;
        let timeout_ms = self.timeout.as_millis().try_into().unwrap_or(u32::MAX);
        match &self.granted {
            Some(Welcome { session, password, .. }) => {
                Hello::Resume { session: *session, password: *password, timeout_ms }
            }
            None => Hello::Open { timeout_ms },
        }
    }

    /// Notes that the connection is gone. Whatever is unanswered goes out again on the next.
    pub fn disconnect(&mut self) {
        self.link = Link::Down;
        self.ping_sent = None;
        (self.sent, self.sent_bytes) = (0, 0);
        self.queue.retain(|unanswered| unanswered.token.is_some());
    }

    /// Hands `send` each frame that is due, in order.
    pub fn transmit(&mut self, now: Duration, mut send: impl FnMut(&Request)) {
        if self.link != Link::Up {
            return;
        }
        if self.waiting_since().is_none() {
            self.quiet_since = now;
        }
        if self.ping_due().is_some_and(|due| due <= now) {
            self.last_ping_id += 1;
            self.ping_sent = Some(now);
            send(&Request::Ping { id: self.last_ping_id });
        }
        if std::mem::take(&mut self.wants_members) {
            send(&Request::FollowMembers);
            if let Some(process) = &self.process {
                send(&Request::Introduce(Box::new(process.clone())));
            }
        }
        let is_first_release =
            self.granted.as_ref().is_some_and(|it| it.supports == Version::FIRST);
        while let Some(next) = self.queue.get_mut(self.sent) {
            if self.sent == MAX_REQUESTS_IN_FLIGHT
                || self.sent_bytes + next.weight > MAX_BYTES_IN_FLIGHT
            {
                break;
            }
            if let Request::Write { number, confirmed, .. } = &mut next.request {
                if !next.was_sent {
                    self.last_number += 1;
                    *number = self.last_number;
                }
                *confirmed = self.confirmed_number;
            }
            next.was_sent = true;
            self.sent += 1;
            self.sent_bytes += next.weight;
            match next.request {
                // Such a server would drop the connection, and the request would come again.
                Request::Order(_) if is_first_release => send(&Request::read(Query::Nothing)),
                _ => send(&next.request),
            }
        }
    }

    /// Takes a frame from the server. An error is the reason to drop the connection.
    pub fn receive(&mut self, now: Duration, response: Response) -> Result<(), String> {
        self.quiet_since = now;
        match (self.link, response) {
            (Link::Greeting { sent }, Response::Welcome(welcome)) => self.welcome(welcome, sent),
            (Link::Up, Response::Reply { zxid, reply }) if self.sent > 0 => {
                self.answer(zxid, reply)
            }
            (Link::Up, Response::Events(events)) => {
                for Heard { watch, .. } in &events {
                    if self.watches.get(watch).is_some_and(|armed| armed.kind.is_one_shot()) {
                        self.watches.remove(watch);
                    }
                }
                self.notices.push_back(Notice::Events(events));
            }
            (Link::Up, Response::Pong { id }) if id == self.last_ping_id => {
                if let Some(sent) = self.ping_sent.take() {
                    self.confirm(sent);
                }
            }
            (Link::Up, Response::Members { cluster, addresses }) => {
                self.notices.extend(cluster.map(|cluster| Notice::Members { cluster, addresses }));
            }
            (_, Response::Farewell(reason)) => {
                if reason == Farewell::Expired {
                    self.end(false);
                }
                return Err(reason.to_string());
            }
            _ => return Err("it sent a frame out of turn".to_owned()),
        }
        Ok(())
    }

    /// Checks the deadlines. An error is the reason to drop the connection.
    pub fn tick(&mut self, now: Duration) -> Result<(), String> {
        if self.give_up_at().is_some_and(|at| at <= now) {
            self.end(true);
            return Err("it did not confirm the session".to_owned());
        }
        match self.silence_deadline() {
            Some(deadline) if deadline <= now => Err("it stopped answering".to_owned()),
            _ => Ok(()),
        }
    }

    /// When [`tick`](Self::tick) and [`transmit`](Self::transmit) next have work.
    pub fn deadline(&self) -> Option<Duration> {
        [self.ping_due(), self.silence_deadline(), self.give_up_at()].into_iter().flatten().min()
    }

    /// Since when the server has owed a frame and sent none.
    pub fn waiting_since(&self) -> Option<Duration> {
        let is_waiting =
            self.sent > 0 || self.ping_sent.is_some() || matches!(self.link, Link::Greeting { .. });
        is_waiting.then_some(self.quiet_since)
    }

    /// The next thing to pass on.
    pub fn poll_notice(&mut self) -> Option<Notice<T>> {
        self.notices.pop_front()
    }

    /// Starts over as a session yet to be opened, which will restore the persistent watches
    /// that `keeps_watch` picks. Returns the requests that were unanswered.
    pub fn renew(&mut self, mut keeps_watch: impl FnMut(WatchId) -> bool) -> Vec<Leftover<T>> {
        let mut next = Self::new(self.timeout, std::mem::take(&mut self.logins));
        next.process = self.process.take();
        let mut spent = std::mem::replace(self, next);
        spent.watches.retain(|id, armed| !armed.kind.is_one_shot() && keeps_watch(*id));
        self.watches = spent.watches;
        let leftover = |Unanswered { token, request, was_sent, .. }| {
            Some(Leftover { token: token?, request, was_sent })
        };
        spent.queue.into_iter().filter_map(leftover).collect()
    }

    /// Whether a watch is set, and so will be restored on a new connection.
    pub fn is_armed(&self, id: WatchId) -> bool {
        self.watches.contains_key(&id)
    }

    /// Stops restoring a watch.
    pub fn disarm(&mut self, id: WatchId) {
        self.watches.remove(&id);
    }

    fn welcome(&mut self, welcome: Welcome, hello_sent: Duration) {
        self.timeout = Duration::from_millis(welcome.timeout_ms.into());
        self.wants_members = welcome.supports > Version::FIRST;
        self.granted = Some(welcome);
        self.link = Link::Up;
        let logins = self.logins.iter().map(|login| Query::LogIn { login: login.clone() });
        let watches = self.watches.iter().map(|(id, armed)| Query::Watch {
            path: armed.path.clone(),
            id: *id,
            kind: armed.kind,
            with_data: armed.with_data,
            seen: Some(armed.seen),
        });
        for request in logins.chain(watches).rev().map(Request::read) {
            let weight = request.weight();
            self.queue.push_front(Unanswered { token: None, request, weight, was_sent: false });
        }
        self.confirm(hello_sent);
        self.notices.push_back(Notice::Connected);
    }

    /// The leader's timer started after `sent`. An eighth is held back for clock drift.
    fn confirm(&mut self, sent: Duration) {
        self.confirmed_at = sent;
        self.notices.push_back(Notice::LeaseRenewed { until: sent + self.timeout * 7 / 8 });
    }

    fn answer(&mut self, zxid: Zxid, reply: Reply) {
        let Some(Unanswered { token, request, weight, .. }) = self.queue.pop_front() else {
            return;
        };
        self.sent -= 1;
        self.sent_bytes -= weight;
        match (token, request, reply) {
            (Some(token), request, reply) => {
                match &request {
                    Request::Write { number, .. } => self.confirmed_number = *number,
                    Request::Read { query, .. } => self.track_watch(query, zxid, &reply),
                    _ => {}
                }
                self.notices.push_back(Notice::Answered { token, request, zxid, reply });
            }
            (
                None,
                Request::Read { query: Query::Watch { id, path, .. }, .. },
                Reply::Refused { code, .. },
            ) => {
                self.watches.remove(&id);
                self.notices.push_back(Notice::WatchRefused { id, path, code });
            }
            (None, ..) => {}
        }
    }

    fn track_watch(&mut self, query: &Query, zxid: Zxid, reply: &Reply) {
        let (id, kind, with_data) = match query {
            _ if matches!(reply, Reply::Refused { .. }) => return,
            Query::Get { watch: Some(id), .. } | Query::Exists { watch: Some(id), .. } => {
                (id, WatchKind::Data, false)
            }
            Query::List { watch: Some(id), .. } => (id, WatchKind::Children, false),
            Query::Watch { id, kind, with_data, .. } => (id, *kind, *with_data),
            Query::Unwatch { id, only_look: false, .. } => return self.disarm(*id),
            _ => return,
        };
        let seen = Seen { zxid, existed: *reply != Reply::Stat(None) };
        self.watches
            .insert(*id, ArmedWatch { path: query.path().to_owned(), kind, with_data, seen });
    }

    fn end(&mut self, was_abandoned: bool) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.notices.push_back(Notice::Ended { was_abandoned });
        }
    }

    fn ping_due(&self) -> Option<Duration> {
        let regular = self.confirmed_at + self.timeout / 5;
        let early = self.waiting_since().map(|since| since + PING_WHEN_WAITING);
        let may_ping = self.link == Link::Up && self.ping_sent.is_none();
        may_ping.then(|| early.map_or(regular, |early| early.min(regular)))
    }

    fn silence_deadline(&self) -> Option<Duration> {
        let asked = match self.link {
            Link::Greeting { sent } => Some(sent),
            Link::Up | Link::Down => self.ping_sent,
        };
        asked.map(|asked| asked.max(self.quiet_since) + self.timeout / 3)
    }

    /// A session outlives an outage of the whole ensemble, so the client keeps trying well
    /// past its lease; but callers must hear of the end even if no server ever answers.
    fn give_up_at(&self) -> Option<Duration> {
        (self.granted.is_some() && !self.has_ended).then(|| self.confirmed_at + self.timeout * 2)
    }
}
