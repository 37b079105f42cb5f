//! The four-letter words, in the layout that ZooKeeper's probes and exporters parse.

use std::collections::BTreeSet;

use serde_json::Value;
use zabra_core::server::Survey;
use zabra_core::{Member, Role};

use super::Port;
use super::report::{MAX_LISTED, NOT_SERVING, Report, VERSION, environment, facts, grouped};
use super::table::{ConnectionStats, Traffic};

/// Every word that ZooKeeper has, whether or not it is answered here.
const WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];

/// The four-letter words that a server answers. As in ZooKeeper, `srvr` is always among them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Whitelist(BTreeSet<&'static str>);

impl Whitelist {
    /// Allows the words that `names` has, or all for `*`. Other names have no effect.
    pub fn of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut allowed = BTreeSet::new();
        for name in names {
            let name = name.as_ref().trim();
            allowed
                .extend(WORDS.iter().filter(|word| name == "*" || name.eq_ignore_ascii_case(word)));
        }
        Self(allowed)
    }

    fn allows(&self, word: Word) -> bool {
        word.0 == "srvr" || self.0.contains(word.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Word(&'static str);

impl Word {
    /// Read as a packet's length, any word is far over the limit, so the two cannot be confused.
    pub fn recognise(bytes: &[u8; 4]) -> Option<Self> {
        WORDS.into_iter().find(|word| word.as_bytes() == bytes).map(Self)
    }

    pub async fn answer(self, port: &Port) -> String {
        let Self(word) = self;
        // Read-only clients ask it to find a server that takes writes.
        let is_needed = word == "isro" && port.config.allows_read_only;
        if !is_needed && !port.config.whitelist.allows(self) {
            return format!("{word} is not executed because it is not in the whitelist.\n");
        }
        match (word, Report::new(port).await) {
            ("ruok", _) => "imok".into(),
            ("envi", _) => format!("Environment:\n{}", lines("", &environment(), "=")),
            ("isro", None) => "null".into(),
            ("isro", Some(report)) => if report.is_read_only() { "ro" } else { "rw" }.into(),
            (_, None) => format!("{NOT_SERVING}\n"),
            ("srvr", Some(report)) => summary(&report, ""),
            ("stat", Some(report)) => {
                let clients: String =
                    report.connections.iter().map(|it| connection_line(it, "")).collect();
                summary(&report, &format!("Clients:\n{clients}\n"))
            }
            ("cons", Some(report)) => connections(&report),
            ("mntr", Some(report)) => lines("zk_", &report.metrics(), "\t"),
            ("conf", Some(report)) => configuration(&report).await,
            ("dirs", Some(report)) => {
                let (data, log) = report.sizes().await;
                format!("datadir_size: {data}\nlogdir_size: {log}\n")
            }
            ("srst" | "crst", Some(_)) => {
                port.table.reset(word == "srst");
                format!("{} stats reset.\n", if word == "srst" { "Server" } else { "Connection" })
            }
            ("wchs" | "wchc" | "wchp" | "dump", Some(report)) => {
                let survey = port.server.survey(if word == "wchs" { 0 } else { MAX_LISTED }).await;
                survey.map_or(format!("{NOT_SERVING}\n"), |survey| listing(word, survey, &report))
            }
            _ => format!("{word} is not supported by zabra.\n"),
        }
    }
}

async fn configuration(report: &Report<'_>) -> String {
    let (Report { port, status, .. }, (data_size, log_size)) = (report, report.sizes().await);
    let server = &port.server_config;
    let settings = facts! {
        "clientPort": port.number,
        "secureClientPort": port.secure_number.map_or(-1, i32::from),
        "dataDir": server.data_dir.to_string_lossy(),
        "dataDirSize": data_size,
        "dataLogDir": server.log_dir.to_string_lossy(),
        "dataLogSize": log_size,
        "tickTime": port.config.tick.as_millis(),
        "maxClientCnxns": port.config.max_connections_per_address.unwrap_or(0),
        "minSessionTimeout": server.timing.min_session_timeout.as_millis(),
        "maxSessionTimeout": server.timing.max_session_timeout.as_millis(),
        "serverId": status.id.0,
    };
    if report.mode() == "standalone" {
        return lines("", &settings, "=");
    }
    let ticks = |time: std::time::Duration| time.div_duration_f64(port.config.tick).ceil() as u64;
    // zabra's own waits stand for ZooKeeper's, and it elects over the peer port.
    let quorum = facts! {
        "initLimit": ticks(server.timing.sync_timeout),
        "syncLimit": ticks(server.timing.failure_timeout),
        "electionAlg": 3,
        "electionPort": port.peer_number,
        "quorumPort": port.peer_number,
        "peerType": u8::from(status.role == Role::Observing),
    };
    format!("{}membership: \n{}", lines("", &[settings, quorum].concat(), "="), membership(report))
}

/// The file's lines while they hold, since only they have the ports that zabra does not use.
fn membership(report: &Report<'_>) -> String {
    let (in_file, members) = (&report.port.config.membership, &report.status.members);
    let start = |member: &Member| {
        format!("server.{}={}:", member.id, member.peer_address.as_deref().unwrap_or_default())
    };
    let role = |member: &Member| if member.is_voter { ":participant" } else { ":observer" };
    let is_listed = |member| {
        in_file.lines().any(|line| line.starts_with(&start(member)) && line.contains(role(member)))
    };
    if in_file.matches("server.").count() == members.len() && members.iter().all(is_listed) {
        return in_file.clone();
    }
    let line = |member: &Member| {
        let (start, role) = (start(member), role(member));
        let port = start.rsplit(':').nth(1).unwrap_or_default();
        let client = member.client_address.as_ref().map(|address| format!(";{address}"));
        format!("{start}{port}{role}{}\n", client.unwrap_or_default())
    };
    members.iter().map(line).collect()
}

fn listing(word: &str, survey: Survey, report: &Report<'_>) -> String {
    let Survey { watchers, watched_paths, watches, sessions, .. } = survey;
    let watches = watches.into_iter().map(|(session, path)| (session.to_string(), path));
    match word {
        "wchs" => format!(
            "{watchers} connections watching {watched_paths} paths\nTotal watches:{}\n",
            report.status.watches
        ),
        "wchc" => outline(watches).1 + "\n",
        "wchp" => outline(watches.map(|(session, path)| (path, session))).1 + "\n",
        _ => {
            let all: String =
                sessions.iter().map(|(session, _)| format!("\t{session}\n")).collect();
            let (count, owned) = outline(sessions.iter().flat_map(|(session, paths)| {
                paths.iter().map(move |path| (format!("{session}:"), path.clone()))
            }));
            format!(
                "SessionTracker dump:\nGlobal Sessions({}):\n{all}ephemeral nodes dump:\n\
                 Sessions with Ephemerals ({count}):\n{owned}",
                report.status.sessions
            )
        }
    }
}

/// How many headings there are, and each with its items indented below it.
fn outline(pairs: impl Iterator<Item = (String, String)>) -> (usize, String) {
    let groups = grouped(pairs.map(|(heading, item)| (heading, format!("\t{item}\n"))));
    let count = groups.len();
    let lines =
        groups.into_iter().flat_map(|(heading, items)| [heading + "\n"].into_iter().chain(items));
    (count, lines.collect())
}

fn summary(report: &Report<'_>, clients: &str) -> String {
    let latency = &report.traffic.latency;
    let (min, max) = (latency.min.as_millis(), latency.max.as_millis());
    let facts = facts! {
        "Latency min/avg/max": format!("{min}/{:.4}/{max}", latency.average_millis()),
        "Received": report.traffic.received,
        "Sent": report.traffic.sent,
        "Connections": report.connections.len(),
        "Outstanding": report.outstanding(),
        "Zxid": report.status.zxid.to_string(),
        "Mode": report.mode(),
        "Node count": report.status.nodes,
    };
    let notice =
        if report.is_read_only() { "READ-ONLY mode; serving only read-only clients\n" } else { "" };
    format!("Zookeeper version: {VERSION}\n{notice}{clients}{}", lines("", &facts, ": "))
}

fn connections(report: &Report<'_>) -> String {
    let detail = |(key, _, value): (&str, &str, Value)| match (key, value.as_u64()) {
        ("sid" | "lcxid" | "lzxid", Some(number)) => format!(",{key}={number:#x}"),
        _ => format!(",{key}={}", text(&value)),
    };
    let line = |stats| {
        let details: String = report.session_details(stats).into_iter().map(detail).collect();
        connection_line(stats, &details)
    };
    report.connections.iter().map(line).chain(["\n".into()]).collect()
}

fn connection_line(stats: &ConnectionStats, details: &str) -> String {
    let ConnectionStats { address, outstanding, traffic: Traffic { received, sent, .. }, .. } =
        stats;
    let is_reading = u8::from(stats.session.is_some());
    format!(
        " /{address}[{is_reading}](queued={outstanding},recved={received},sent={sent}{details})\n"
    )
}

fn lines(prefix: &str, facts: &[(&str, Value)], separator: &str) -> String {
    facts.iter().map(|(key, value)| format!("{prefix}{key}{separator}{}\n", text(value))).collect()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
