//! The commands of ZooKeeper's AdminServer, in its JSON. Whoever has them serves the HTTP.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use zabra_core::server::Survey;
use zabra_core::{Member, Role};

use super::Port;
use super::report::{Facts, MAX_LISTED, NOT_SERVING, Report, VERSION, environment, facts, grouped};
use super::table::ConnectionStats;

/// Each command's own name, and then its others.
const NAMES: [&[&str]; 18] = [
    &["configuration", "conf", "config"],
    &["connection_stat_reset", "crst"],
    &["connections", "cons"],
    &["dirs"],
    &["dump"],
    &["environment", "env", "envi"],
    &["is_read_only", "isro"],
    &["leader", "lead"],
    &["monitor", "mntr"],
    &["ruok"],
    &["server_stats", "srvr"],
    &["stat_reset", "srst"],
    &["stats", "stat"],
    &["voting_view"],
    &["watch_summary", "wchs"],
    &["watches", "wchc"],
    &["watches_by_path", "wchp"],
    &["zabstate"],
];

/// Answers for one server. Clones are cheap.
#[derive(Clone)]
pub struct Commands(pub(super) Arc<Port>);

impl Commands {
    /// Every command's own name.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().map(|names| names[0])
    }

    /// The answer to `name`. As in ZooKeeper, a failure is only a text in its `error`.
    pub async fn run(&self, name: &str) -> Value {
        let own = NAMES.into_iter().find(|names| names.contains(&name)).map(|names| names[0]);
        let facts = match (own, Report::new(&self.0).await) {
            (None, _) => Err(format!("Unknown command: {name}")),
            (Some("environment"), _) => Ok(environment()),
            (Some(_), None) => Err(NOT_SERVING.to_owned()),
            (Some(own), Some(report)) => Ok(answer(own, &report).await),
        };
        let head = facts! { "command": own.unwrap_or(name), "error": facts.as_ref().err() };
        object(facts.unwrap_or_default().into_iter().chain(head))
    }
}

fn object(facts: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect::<Map<_, _>>().into()
}

async fn answer(command: &str, report: &Report<'_>) -> Facts {
    let Report { port, status, .. } = report;
    let is_leader = report.mode() == "leader";
    match command {
        "configuration" => facts! {
            "client_port": port.number,
            "data_dir": port.server_config.data_dir.to_string_lossy(),
            "data_log_dir": port.server_config.log_dir.to_string_lossy(),
            "tick_time": port.config.tick.as_millis(),
            "max_client_cnxns": port.config.max_connections_per_address.unwrap_or(0),
            "min_session_timeout": port.server_config.timing.min_session_timeout.as_millis(),
            "max_session_timeout": port.server_config.timing.max_session_timeout.as_millis(),
            "server_id": status.id.0,
        },
        "connection_stat_reset" | "stat_reset" => {
            port.table.reset(command == "stat_reset");
            Vec::new()
        }
        "connections" => connections(report, true),
        "dirs" => {
            let (data, log) = report.sizes().await;
            facts! { "datadir_size": data, "logdir_size": log }
        }
        "is_read_only" => facts! { "read_only": report.is_read_only() },
        "leader" => {
            let leader = status.members.iter().find(|member| Some(member.id) == status.leader);
            let address = leader.and_then(|leader| leader.peer_address.as_deref());
            let host = address.and_then(|address| address.rsplit_once(':')).unwrap_or_default().0;
            facts! { "is_leader": is_leader, "leader_id": status.leader, "leader_ip": host }
        }
        "monitor" => report.metrics(),
        "server_stats" => statistics(report).await,
        "stats" => [statistics(report).await, connections(report, false)].concat(),
        "voting_view" => {
            let voters = status.members.iter().filter(|member| member.is_voter);
            facts! { "current_config": BTreeMap::from_iter(voters.map(|it| (it.id.0, voter(it)))) }
        }
        "dump" | "watches" | "watches_by_path" => {
            let survey = port.server.survey(MAX_LISTED).await;
            survey.map_or_else(Vec::new, |survey| listing(command, survey))
        }
        "watch_summary" => port.server.survey(0).await.map_or_else(Vec::new, |survey| {
            facts! {
                "num_connections": survey.watchers,
                "num_paths": survey.watched_paths,
                "num_total_watches": status.watches,
            }
        }),
        "zabstate" => facts! {
            "myid": status.id.0,
            "is_leader": is_leader,
            "voting": status.role != Role::Observing,
            "last_zxid": status.zxid.to_string(),
            "zab_epoch": status.zxid.epoch().0,
            "zab_counter": status.zxid.counter(),
            "zabstate": report.stage(),
        },
        _ => Vec::new(),
    }
}

fn voter(member: &Member) -> Value {
    json!({
        "server_addresses": member.peer_address.as_slice(),
        "election_addresses": member.peer_address.as_slice(),
        "client_address": member.client_address.as_deref().unwrap_or_default(),
        "learner_type": "participant",
    })
}

fn listing(command: &str, Survey { watches, sessions, .. }: Survey) -> Facts {
    let watches = watches.into_iter().map(|(session, path)| (session.0, path));
    match command {
        "watches" => facts! { "session_id_to_watched_paths": grouped(watches) },
        "watches_by_path" => {
            facts! { "path_to_session_ids": grouped(watches.map(|(session, path)| (path, session))) }
        }
        _ => {
            let owned =
                sessions.iter().flat_map(|(id, paths)| paths.iter().map(|path| (id.0, path)));
            facts! { "session_id_to_ephemeral_paths": grouped(owned) }
        }
    }
}

async fn statistics(report: &Report<'_>) -> Facts {
    let (traffic, (data, log)) = (&report.traffic, report.sizes().await);
    let statistics = json!({
        "packets_sent": traffic.sent,
        "packets_received": traffic.received,
        "min_latency": traffic.latency.min.as_millis(),
        "avg_latency": traffic.latency.average_millis(),
        "max_latency": traffic.latency.max.as_millis(),
        "outstanding_requests": report.outstanding(),
        "last_processed_zxid": report.status.zxid.0,
        "data_dir_size": data,
        "log_dir_size": log,
        "server_state": report.mode(),
        "num_alive_client_connections": report.connections.len(),
        "uptime": report.port.started.elapsed().as_millis(),
    });
    facts! {
        "version": VERSION,
        "read_only": report.is_read_only(),
        "server_stats": statistics,
        "node_count": report.status.nodes,
    }
}

fn connections(report: &Report<'_>, is_detailed: bool) -> Facts {
    let describe = |stats: &ConnectionStats| {
        let brief = facts! {
            "remote_socket_address": stats.address.to_string(),
            "interest_ops": u8::from(stats.session.is_some()),
            "outstanding_requests": stats.outstanding,
            "packets_received": stats.traffic.received,
            "packets_sent": stats.traffic.sent,
        };
        let details = report.session_details(stats).into_iter().filter(|_| is_detailed);
        object(brief.into_iter().chain(details.map(|(_, name, value)| (name, value))))
    };
    let list = |is_secure: bool| -> Vec<Value> {
        report.connections.iter().filter(|one| one.is_secure == is_secure).map(describe).collect()
    };
    facts! { "connections": list(false), "secure_connections": list(true) }
}
