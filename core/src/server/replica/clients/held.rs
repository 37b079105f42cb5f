//! Lets go of the requests that a connection held behind its heavy reads, or behind an order.
//!
//! Large writes among them have lost their turn at the server's intake, where a client that does
//! not read would block all others. So they go one connection at a time.

use std::collections::VecDeque;

use super::{Clients, ConnectionId};
use crate::protocol::Request;
use crate::server::state::State;

/// A frame, or a batch of writes, is large past this.
pub const LARGE_REQUEST_BYTES: usize = 32 << 10;

/// The weight of the writes among `requests`.
pub fn weight_of_writes<'a>(requests: impl IntoIterator<Item = &'a Request>) -> usize {
    let writes = requests.into_iter().filter(|it| matches!(it, Request::Write { .. }));
    writes.map(Request::weight).sum()
}

#[derive(Default)]
pub struct Releases {
    line: VecDeque<ConnectionId>,
    /// The line waits until the writes that have ended come to this total.
    busy_until: u64,
    /// Some came after the role had taken this turn's work.
    pub are_late: bool,
}

impl Clients {
    /// Releases what a connection holds, or puts it in line. Returns whether it went.
    pub(super) fn try_release(&mut self, state: &State, id: ConnectionId) -> bool {
        let is_free = self.releases.line.is_empty() && self.has_released_all();
        let Some(connection) = self.connections.get_mut(&id).filter(|it| !it.awaits_release) else {
            return false;
        };
        if !is_free && weight_of_writes(&connection.held) > LARGE_REQUEST_BYTES {
            connection.awaits_release = true;
            self.releases.line.push_back(id);
            return false;
        }
        self.release(state, id);
        true
    }

    pub(super) fn release_next(&mut self, state: &State) {
        while self.has_released_all()
            && let Some(id) = self.releases.line.pop_front()
        {
            self.release(state, id);
            self.answer_reads(state, id, false);
        }
    }

    fn has_released_all(&self) -> bool {
        self.write_totals().1 >= self.releases.busy_until
    }

    fn release(&mut self, state: &State, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        (connection.awaits_release, self.releases.are_late) = (false, true);
        let (held, before) = (std::mem::take(&mut connection.held), self.weight_taken);
        if let Err(farewell) = self.accept(state, id, held) {
            self.close(id, farewell);
        }
        if self.weight_taken - before > LARGE_REQUEST_BYTES as u64 {
            self.releases.busy_until = self.weight_taken;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Caller, ClientInput, Dialect};
    use super::*;
    use crate::protocol::{Change, Query};
    use crate::server::ServerConfig;
    use crate::server::state::entry::Entry;
    use crate::{Condition, ServerId, Zxid};

    struct Server(Clients, State);

    impl Server {
        /// Ends a turn, and commits what it proposed. Returns how many entries that was.
        fn commit(&mut self) -> usize {
            let Self(clients, state) = self;
            clients.flush(state, &mut Vec::new());
            let proposals = clients.take_proposals();
            let count = proposals.len();
            for txn in proposals {
                clients.before_apply(state, &txn);
                let (previous, zxid) = (state.zxid, Zxid(state.zxid.0 + 1));
                let entry = Entry {
                    zxid,
                    previous,
                    committed: previous,
                    time_ms: 0,
                    is_full: false,
                    txn,
                    max_data_bytes: 0,
                };
                let applied = state.apply(entry, &mut Vec::new());
                clients.after_apply(state, applied, &[]);
            }
            count
        }

        fn step(&mut self, id: u64, input: ClientInput) {
            self.0.step(&self.1, ConnectionId(id), input);
        }
    }

    fn set_root(bytes: usize) -> Request {
        let (path, data) = ("/".to_owned(), Some(vec![0; bytes].into()));
        let changes = vec![Change::Set { path, data, condition: Condition::Exists }];
        Request::Write { number: 1, confirmed: 0, changes }
    }

    #[test]
    fn large_writes_that_were_held_go_one_connection_at_a_time_and_a_small_one_passes() {
        let config = ServerConfig::new(ServerId(1), Vec::new(), "unused".into());
        let clients = Clients::new(config.into(), fastrand::Rng::with_seed(0));
        let mut server = Server(clients, State::default());
        server.0.start_serving(&server.1);
        for id in 0..5 {
            let address = [127, 0, 0, 1].into();
            let caller = Caller { address, certified_name: None, dialect: Dialect::Native };
            let (resumes, password) = (None, [0; 16]);
            server.step(id, ClientInput::Hello { caller, resumes, password, timeout_ms: 5000 });
        }
        server.commit();
        server.step(0, ClientInput::Requests(vec![set_root(10_000)]));
        server.commit();
        for (id, bytes) in [(1, 100_000), (2, 100_000), (3, 100_000), (4, 10_000)] {
            let read = Request::read(Query::Get { path: "/".to_owned(), watch: None });
            server.step(id, ClientInput::Requests(vec![read, set_root(bytes)]));
        }
        assert_eq!([(); 4].map(|()| server.commit()), [2, 1, 1, 0]);
    }
}
