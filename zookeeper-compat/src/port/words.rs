//! The four-letter words, in the layout that ZooKeeper's probes and exporters parse.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::UNIX_EPOCH;

use zabra_core::{Role, Status};

use super::Port;
use super::census::{Traffic, Visitor};

/// Clients choose features by the number in front. Some parsers also insist on a date.
const VERSION: &str =
    concat!("3.8.0-zabra-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 GMT");

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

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
        if !port.config.whitelist.allows(self) {
            return format!("{word} is not executed because it is not in the whitelist.\n");
        }
        let status = port.server.status().await.filter(|status| status.is_serving);
        let report = |status| Report::new(port, status);
        match (word, status) {
            ("ruok", _) => "imok".into(),
            ("envi", _) => environment(),
            ("isro", None) => "null".into(),
            ("isro", Some(_)) => "rw".into(),
            (_, None) => NOT_SERVING.into(),
            ("srvr", Some(status)) => report(status).summary(""),
            ("stat", Some(status)) => report(status).summary_with_clients(),
            ("cons", Some(status)) => report(status).connections(),
            ("mntr", Some(status)) => report(status).metrics(),
            ("conf", Some(status)) => configuration(port, &status),
            _ => format!("{word} is not supported by zabra.\n"),
        }
    }
}

fn environment() -> String {
    let facts: [(_, &dyn Display); _] = [
        ("zookeeper.version", &VERSION),
        ("zabra.version", &env!("CARGO_PKG_VERSION")),
        ("os.name", &std::env::consts::OS),
        ("os.arch", &std::env::consts::ARCH),
    ];
    format!("Environment:\n{}", lines(&facts, "="))
}

fn configuration(port: &Port, status: &Status) -> String {
    let server = &port.server_config;
    let settings: [(_, &dyn Display); _] = [
        ("clientPort", &port.number),
        ("secureClientPort", &port.secure_number.map_or(-1, i32::from)),
        ("dataDir", &server.data_dir.display()),
        ("dataLogDir", &server.log_dir.display()),
        ("tickTime", &port.config.tick.as_millis()),
        ("maxClientCnxns", &port.config.max_connections_per_address.unwrap_or(0)),
        ("minSessionTimeout", &server.timing.min_session_timeout.as_millis()),
        ("maxSessionTimeout", &server.timing.max_session_timeout.as_millis()),
        ("serverId", &status.id),
    ];
    match port.config.membership.as_str() {
        "" => lines(&settings, "="),
        membership => {
            let peer_type = u8::from(status.role == Role::Observing);
            format!("{}peerType={peer_type}\nmembership: \n{membership}", lines(&settings, "="))
        }
    }
}

/// A serving server and its port at one moment.
struct Report<'a> {
    port: &'a Port,
    status: Status,
    visitors: Vec<Visitor>,
    traffic: Traffic,
}

impl<'a> Report<'a> {
    fn new(port: &'a Port, status: Status) -> Self {
        let (visitors, traffic) = port.census.survey();
        Self { port, status, visitors, traffic }
    }

    fn mode(&self) -> &'static str {
        match self.status.role {
            Role::Leading if self.status.members.len() == 1 => "standalone",
            Role::Leading => "leader",
            Role::Observing => "observer",
            _ => "follower",
        }
    }

    fn outstanding(&self) -> u64 {
        self.visitors.iter().map(|visitor| visitor.outstanding).sum()
    }

    fn summary(&self, clients: &str) -> String {
        let latency = &self.traffic.latency;
        let (min, max) = (latency.min.as_millis(), latency.max.as_millis());
        let facts: [(_, &dyn Display); _] = [
            ("Latency min/avg/max", &format!("{min}/{:.4}/{max}", latency.average_millis())),
            ("Received", &self.traffic.received),
            ("Sent", &self.traffic.sent),
            ("Connections", &self.visitors.len()),
            ("Outstanding", &self.outstanding()),
            ("Zxid", &self.status.zxid),
            ("Mode", &self.mode()),
            ("Node count", &self.status.nodes),
        ];
        format!("Zookeeper version: {VERSION}\n{clients}{}", lines(&facts, ": "))
    }

    fn summary_with_clients(&self) -> String {
        let clients: String = self.visitors.iter().map(|one| visitor_line(one, "")).collect();
        self.summary(&format!("Clients:\n{clients}\n"))
    }

    fn connections(&self) -> String {
        let line = |visitor| visitor_line(visitor, &self.session_details(visitor));
        self.visitors.iter().map(line).chain(["\n".into()]).collect()
    }

    fn session_details(&self, visitor: &Visitor) -> String {
        let Some((session, timeout_ms)) = visitor.session else { return String::new() };
        let latency = &visitor.traffic.latency;
        let established = visitor.established.duration_since(UNIX_EPOCH).unwrap_or_default();
        let details: [(_, &dyn Display); _] = [
            ("sid", &session),
            ("lop", &visitor.last_opcode.abbreviation()),
            ("est", &established.as_millis()),
            ("to", &timeout_ms),
            ("lcxid", &format!("{:#x}", visitor.last_xid)),
            ("lzxid", &visitor.last_zxid),
            ("lresp", &(visitor.last_response - self.port.started).as_millis()),
            ("llat", &latency.last.as_millis()),
            ("minlat", &latency.min.as_millis()),
            ("avglat", &latency.average_millis().round()),
            ("maxlat", &latency.max.as_millis()),
        ];
        details.iter().map(|(key, value)| format!(",{key}={value}")).collect()
    }

    fn metrics(&self) -> String {
        let (status, latency) = (&self.status, &self.traffic.latency);
        let metrics: [(_, &dyn Display); _] = [
            ("zk_version", &VERSION),
            ("zk_server_state", &self.mode()),
            ("zk_avg_latency", &format!("{:.4}", latency.average_millis())),
            ("zk_max_latency", &latency.max.as_millis()),
            ("zk_min_latency", &latency.min.as_millis()),
            ("zk_packets_received", &self.traffic.received),
            ("zk_packets_sent", &self.traffic.sent),
            ("zk_num_alive_connections", &self.visitors.len()),
            ("zk_outstanding_requests", &self.outstanding()),
            ("zk_znode_count", &status.nodes),
            ("zk_watch_count", &status.watches),
            ("zk_ephemerals_count", &status.ephemerals),
            ("zk_approximate_data_size", &status.data_bytes),
            ("zk_global_sessions", &status.sessions),
            ("zk_stale_sessions_expired", &status.expired_sessions),
            ("zk_looking_count", &status.elections),
            ("zk_quorum_size", &status.members.iter().filter(|member| member.is_voter).count()),
            ("zk_uptime", &self.port.started.elapsed().as_millis()),
        ];
        let mut text = lines(&metrics, "\t");
        if self.mode() == "leader" {
            let others = status.members.iter().filter(|member| member.id != status.id);
            let (followers, observers): (Vec<_>, Vec<_>) =
                others.filter(|member| member.acknowledged.is_some()).partition(|m| m.is_voter);
            let learners = followers.len() + observers.len();
            let metrics: [(_, &dyn Display); _] = [
                ("zk_learners", &learners),
                ("zk_followers", &learners),
                ("zk_synced_followers", &followers.len()),
                ("zk_synced_observers", &observers.len()),
            ];
            text += &lines(&metrics, "\t");
        }
        text
    }
}

fn visitor_line(visitor: &Visitor, details: &str) -> String {
    let Visitor { address, outstanding, traffic: Traffic { received, sent, .. }, .. } = visitor;
    let is_reading = u8::from(visitor.session.is_some());
    format!(
        " /{address}[{is_reading}](queued={outstanding},recved={received},sent={sent}{details})\n"
    )
}

fn lines(facts: &[(&str, &dyn Display)], separator: &str) -> String {
    facts.iter().map(|(key, value)| format!("{key}{separator}{value}\n")).collect()
}
