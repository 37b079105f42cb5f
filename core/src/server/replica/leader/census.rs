//! Asks every server who is behind some sessions. Only a session's own server knows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Leader;
use super::orders::Asker;
use crate::protocol::{Code, MAX_PAGE_SESSIONS, Reply, Report};
use crate::server::replica::local::Local;
use crate::server::replica::message::ToLearner;
use crate::server::state::session::Session;
use crate::{ClientInfo, ServerId, SessionId, SessionInfo, Version};

/// Of each kind, so that the public's questions cannot crowd out an operator's.
const MAX_OPEN: usize = 64;

struct Census {
    asker: Asker,
    /// Anyone may ask for those.
    wants_only_processes: bool,
    sessions: Vec<SessionId>,
    clients: BTreeMap<SessionId, ClientInfo>,
    awaited: BTreeSet<ServerId>,
    ends: Duration,
}

#[derive(Default)]
pub struct Censuses {
    open: BTreeMap<u64, Census>,
    last_id: u64,
}

impl Censuses {
    /// A session that is just moving can be on two servers; the open connection counts.
    pub fn hear(&mut self, from: ServerId, id: u64, clients: Vec<(SessionId, ClientInfo)>) {
        let Some(census) = self.open.get_mut(&id) else { return };
        if census.awaited.remove(&from) {
            for (session, client) in clients {
                if client.is_connected || !census.clients.contains_key(&session) {
                    census.clients.insert(session, client);
                }
            }
        }
    }
}

impl Leader {
    pub(super) fn begin_census(
        &mut self,
        local: &mut Local,
        asker: Asker,
        mut sessions: Vec<SessionId>,
        wants_only_processes: bool,
    ) {
        let open = self.censuses.open.values();
        if open.filter(|it| it.wants_only_processes == wants_only_processes).count() >= MAX_OPEN {
            return self.answer(
                local,
                asker,
                Some(Reply::Refused { code: Code::Overloaded, step: 0 }),
            );
        }
        sessions.truncate(MAX_PAGE_SESSIONS);
        self.censuses.last_id += 1;
        let (id, mut awaited) = (self.censuses.last_id, BTreeSet::new());
        for learner in self.learners.values().filter(|learner| learner.is_synced()) {
            if local.supported_by(learner.id) > Some(Version::FIRST) {
                learner.send(local, ToLearner::Census { id, sessions: sessions.clone() });
                awaited.insert(learner.id);
            }
        }
        let clients = local.clients.client_infos(&sessions).into_iter().collect();
        let ends = local.now + local.config.timing.failure_timeout;
        let census = Census { asker, wants_only_processes, sessions, clients, awaited, ends };
        self.censuses.open.insert(id, census);
    }

    /// Answers each census that every server has answered, or that has waited long enough.
    pub(super) fn end_censuses(&mut self, local: &Local) {
        let is_over = |_: &u64, it: &mut Census| it.awaited.is_empty() || local.now >= it.ends;
        let over: Vec<_> = self.censuses.open.extract_if(.., is_over).collect();
        let state = &local.store.state;
        for (_, Census { asker, wants_only_processes, sessions, mut clients, .. }) in over {
            let report = if wants_only_processes {
                let process = |id| clients.get(id)?.process.clone();
                Report::Processes(sessions.iter().map(process).collect())
            } else {
                let describe = |session: &Session| SessionInfo {
                    id: session.id,
                    is_native: session.is_native,
                    timeout_ms: session.timeout_ms,
                    ephemerals: state.tree.count_owned_by(session.id),
                    is_closing: !self.timers.is_renewable(session.id),
                    client: clients.remove(&session.id),
                };
                let alive = sessions.iter().filter_map(|id| state.sessions.get(id));
                let sessions_of_page = alive.map(|session| &**session).map(describe).collect();
                let last = sessions.last().filter(|_| sessions.len() == MAX_PAGE_SESSIONS);
                Report::Sessions { sessions: sessions_of_page, more_after: last.copied() }
            };
            self.answer(local, asker, Some(Reply::Report(Box::new(report))));
        }
    }
}
