//! Warns in the log as the tree, or a quota, fills up.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use zabra_core::server::ServerHandle;
use zabra_core::{Allowance, Quota, Room, Status};

const INTERVAL: Duration = Duration::from_secs(1);
/// Worse news is logged at once. Any other waits this long, so that hovering at a limit is quiet.
const REMINDER: Duration = Duration::from_secs(600);

/// Looks until the server stops.
pub async fn log(server: ServerHandle) {
    let mut warnings = Warnings::default();
    while let Some(metrics) = server.metrics().await {
        let now = Instant::now();
        warnings.told.retain(|_, (_, at)| now < *at + REMINDER);
        warnings.look_at_tree(&metrics.status, metrics.reserve_used, now);
        metrics.quotas.iter().for_each(|quota| warnings.look_at_quota(quota, now));
        tokio::time::sleep(INTERVAL).await;
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Tree,
    Reserve,
    Quota(String),
}

#[derive(Default)]
struct Warnings {
    /// The worst that was logged of each, and when.
    told: BTreeMap<Subject, (Room, Instant)>,
}

impl Warnings {
    fn look_at_tree(&mut self, status: &Status, reserve_used: f64, now: Instant) {
        let Status { used_bytes, max_data_bytes, .. } = *status;
        if let Some(warning) = status.room_warning()
            && self.is_news(Subject::Tree, status.room(), now)
        {
            tracing::warn!(used_bytes, max_data_bytes, "{warning}");
        }
        if self.is_news(Subject::Reserve, Room::at(reserve_used), now) {
            tracing::error!(
                "the full ensemble's reserve is nearly used up, and locks and elections then fail too; delete data"
            );
        }
    }

    fn look_at_quota(&mut self, quota: &Quota, now: Instant) {
        let room = Room::at(quota.fullness());
        let share =
            |allowance: Allowance| Some(format!("{}/{}", allowance.used, allowance.limit()?));
        if self.is_news(Subject::Quota(quota.path.clone()), room, now) {
            let state = if room == Room::Full { "has reached" } else { "is nearing" };
            tracing::warn!(
                path = quota.path,
                nodes = share(quota.nodes),
                bytes = share(quota.bytes),
                "a subtree {state} its quota; delete data, or raise it with `zabra quota set`"
            );
        }
    }

    fn is_news(&mut self, subject: Subject, room: Room, now: Instant) -> bool {
        let is_news = room > self.told.get(&subject).map_or(Room::Ample, |(told, _)| *told);
        if is_news {
            self.told.insert(subject, (room, now));
        }
        is_news
    }
}
