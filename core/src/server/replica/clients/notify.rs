//! Tells watchers what a write changed.

use super::Clients;
use super::connection::weight_of_event;
use crate::protocol::{Farewell, Heard, Response};
use crate::server::state::{NodeEvent, State};
use crate::{Event, EventKind, Permissions};

/// If one write has more than this for a native connection, each watch gets a resync instead.
const MAX_EVENT_BYTES: usize = 8 << 20;
/// A connection that one write would send more events than this is cut off there and then, so
/// that many watches times many steps cannot hold up the server.
const MAX_EVENTS: usize = 1 << 17;

impl Clients {
    /// Queues each connection's events for one write as one frame, ahead of any later reply.
    pub(super) fn notify(&mut self, state: &State, node_events: &[NodeEvent]) {
        if self.watches.count() == 0 {
            return;
        }
        let mut notified = Vec::new();
        for NodeEvent { kind, path, acl } in node_events {
            for listener in self.watches.fire(*kind, path) {
                let Some(connection) = self.connections.get_mut(&listener.connection) else {
                    continue;
                };
                let mut event = Event::new(*kind, path.as_str(), state.zxid);
                if !connection.credentials.under(state.version).may(Permissions::READ, acl) {
                    // A native one-shot watch that is used up must say so, or its owner waits for ever.
                    if !(connection.is_native() && listener.kind.is_one_shot()) {
                        continue;
                    }
                    event.kind = EventKind::Resync;
                } else if listener.with_data
                    && matches!(kind, EventKind::Created | EventKind::Changed)
                {
                    let node = state.tree.get(path).filter(|node| {
                        connection
                            .credentials
                            .under(state.version)
                            .may(Permissions::READ, node.acl())
                    });
                    event.node = node.map(|node| node.node());
                }
                if connection.events.is_empty() {
                    notified.push(listener.connection);
                }
                connection.events.push(Heard { watch: listener.id, event });
                if connection.events.len() > MAX_EVENTS {
                    self.close(listener.connection, Farewell::TooSlow);
                }
            }
        }
        for id in notified {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            let mut events = std::mem::take(&mut connection.events);
            if connection.is_native()
                && events.iter().map(weight_of_event).sum::<usize>() > MAX_EVENT_BYTES
            {
                events.sort_by_key(|heard| heard.watch);
                events.dedup_by_key(|heard| heard.watch);
                events
                    .iter_mut()
                    .for_each(|heard| heard.event = Event::new(EventKind::Resync, "", state.zxid));
            }
            connection.respond(Response::Events(events), 0);
            self.mark(id);
        }
    }
}
