//! Who watches what, and who owns what, for an operator to look at.

use super::Clients;
use crate::SessionId;
use crate::server::state::State;

/// One server's watches, and the ensemble's sessions.
#[derive(Debug)]
#[non_exhaustive]
pub struct Survey {
    /// How many connections have a watch.
    pub watchers: usize,
    /// How many paths have one.
    pub watched_paths: usize,
    /// Each session, with a path that it watches here.
    pub watches: Vec<(SessionId, String)>,
    /// Each session, with its ephemeral nodes.
    pub sessions: Vec<(SessionId, Vec<String>)>,
}

impl Clients {
    /// The server does nothing else meanwhile, so each list ends after `limit` items.
    pub fn survey(&self, state: &State, limit: usize) -> Survey {
        let by_session = |id| self.by_session.get(id).map(|connection| (*id, *connection));
        let connected = state.sessions.keys().filter_map(by_session);
        let watches = connected.flat_map(|(session, connection)| {
            self.watches.paths_of(connection).map(move |path| (session, path.to_owned()))
        });
        let mut room = limit;
        let sessions = state.sessions.keys().take(limit).map(|&session| {
            let paths = state.tree.owned_by(session).take(room).map(|node| node.path().to_owned());
            let paths: Vec<_> = paths.collect();
            room -= paths.len();
            (session, paths)
        });
        let (watchers, watched_paths) = self.watches.spread();
        let (watches, sessions) = (watches.take(limit).collect(), sessions.collect());
        Survey { watchers, watched_paths, watches, sessions }
    }
}
