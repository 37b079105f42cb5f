//! What clients ask for: pipelined bursts of writes, reads and watches on a few keys.

use zabra_core::SessionId;
use zabra_core::protocol::{Listing, Query, Request, WatchId, WatchKind};

use super::client::ClientEvent;
use super::{Event, World};
use crate::check::model::{KEYS, WriteId};

pub const MAX_UNANSWERED: usize = 8;
const MAX_WATCHES: usize = 4;

#[derive(Default)]
pub struct Workload {
    pub session: Option<SessionId>,
    pub unanswered: usize,
    last_write: Option<WriteId>,
    last_watch: u64,
    pub is_closing: bool,
    is_resting: bool,
}

impl Workload {
    /// Forgets a session that has ended.
    pub fn start_over(&mut self) {
        *self =
            Self { last_watch: self.last_watch, is_resting: self.is_resting, ..Self::default() };
    }
}

impl World {
    /// Has a client close its session, behind what it has issued. It then opens another.
    pub fn close_session(&mut self, client: usize) {
        if let Some(session) = self.clients[client].machine.id() {
            self.ledger.release(session);
            self.clients[client].workload.is_closing = true;
            self.submit(client, Request::Close);
        }
    }

    /// Stops the clients from issuing requests. They keep their sessions alive.
    pub fn rest_clients(&mut self) {
        self.clients.iter_mut().for_each(|client| client.workload.is_resting = true);
    }

    pub(super) fn work(&mut self, client: usize) {
        let rest = self.jitter(self.shape.rest);
        self.agenda.add(self.now + rest, Event::Client(client, ClientEvent::Work));
        for _ in 0..self.rng.u8(1..=4) {
            let workload = &self.clients[client].workload;
            if workload.is_closing || workload.is_resting || workload.unanswered >= MAX_UNANSWERED {
                break;
            }
            let request = if self.rng.bool() {
                self.invent_write(client)
            } else {
                Request::Read { query: self.invent_query(client), is_linearizable: self.rng.bool() }
            };
            self.submit(client, request);
        }
    }

    pub(super) fn submit(&mut self, client: usize, request: Request) {
        let client = &mut self.clients[client];
        client.workload.unanswered += 1;
        client.machine.submit(request, (client.check.ticket(&self.ledger), self.now));
    }

    fn invent_write(&mut self, client: usize) -> Request {
        let last_write = &mut self.clients[client].workload.last_write;
        let id = *last_write.insert(self.ledger.issue_write(*last_write));
        let changes =
            self.ledger.last().model.invent_write(&mut self.rng, id, self.shape.has_huge_writes);
        Request::Write { number: 0, confirmed: 0, changes }
    }

    fn invent_query(&mut self, client: usize) -> Query {
        let client = &mut self.clients[client];
        if client.check.watch_count() > MAX_WATCHES
            && let Some((id, path, kind)) = client.check.oldest_watch()
        {
            return Query::Unwatch {
                path: path.to_owned(),
                id,
                kinds: vec![kind],
                only_look: false,
            };
        }
        client.workload.last_watch += 1;
        let id = WatchId(client.workload.last_watch);
        let (path, watch) =
            (KEYS[self.rng.usize(..KEYS.len())].to_owned(), self.rng.bool().then_some(id));
        let lasting = |path, kind| Query::Watch { path, id, kind, with_data: false, seen: None };
        match self.rng.u8(..16) {
            0 => lasting(path, WatchKind::Persistent),
            1 => lasting("/".to_owned(), WatchKind::Recursive),
            2..=3 => Query::List { path: "/".to_owned(), listing: Listing::default(), watch },
            4..=7 => Query::Exists { path, watch },
            // It counts as heavy, so a write behind it is held.
            8 => Query::CountDescendants { path },
            _ => Query::Get { path, watch },
        }
    }
}
