//! The ZooKeeper port and `zoo.cfg`. `.ci/checks/zookeeper-clients` tests them with real clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use tempfile::TempDir;
use zabra_zookeeper_compat::jute::{Reader, Writer};

use crate::support::{PATIENCE, Process, Run, eventually, free_ports, zabra};

const GET_DATA: i32 = 4;
const EXISTS: i32 = 3;
const CREATE: i32 = 1;
const AUTH: i32 = 100;
const SET_WATCHES: i32 = 101;
const SASL: i32 = 102;
const EPHEMERAL: i32 = 1;

/// A server with a directory of its own.
struct Server {
    process: Process,
    port: u16,
    home: TempDir,
}

impl Server {
    /// `settings` end its `zoo.cfg`.
    fn start(myid: u8, settings: &str) -> Self {
        let (home, port) = (TempDir::new().unwrap(), free_ports(1));
        let own = format!("dataDir=data\r\nclientPort={port}\r\nclientPortAddress=127.0.0.1\r\n");
        std::fs::write(home.path().join("zoo.cfg"), own + settings).unwrap();
        std::fs::create_dir(home.path().join("data")).unwrap();
        std::fs::write(home.path().join("data/myid"), format!("{myid}\r\n")).unwrap();
        let process = zabra(&["server", "--config", "zoo.cfg"]).current_dir(&home).start();
        Self { process, port, home }
    }

    fn restart(&mut self) {
        self.process = zabra(&["server", "--config", "zoo.cfg"]).current_dir(&self.home).start();
    }

    fn alone(settings: &str) -> Self {
        let server = Self::start(1, settings);
        server.wait_for("srvr", "Mode: standalone\n");
        server
    }

    fn wait_for(&self, word: &str, wanted: &str) -> String {
        eventually(wanted, || ask(self.port, word).filter(|answer| answer.contains(wanted)))
    }

    fn refusal(mut self) -> String {
        assert!(!self.process.finish().success());
        self.process.stderr()
    }
}

fn connect(port: u16) -> Option<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    Some(stream)
}

fn ask(port: u16, word: &str) -> Option<String> {
    let mut stream = connect(port)?;
    writeln!(stream, "{word}").ok()?;
    std::io::read_to_string(stream).ok()
}

struct Session {
    stream: TcpStream,
    id: i64,
    password: Vec<u8>,
    timeout_ms: i32,
}

impl Session {
    fn open(port: u16, timeout_ms: i32) -> Self {
        eventually("a session", || Self::greet(port, 0, timeout_ms, 0, &[0; 16]))
    }

    /// `None` if the server closes the connection without an answer.
    fn greet(port: u16, seen: i64, timeout_ms: i32, id: i64, password: &[u8]) -> Option<Self> {
        let mut stream = connect(port)?;
        let hello =
            packet(|out| _ = out.int(0).long(seen).int(timeout_ms).long(id).buffer(Some(password)));
        stream.write_all(&hello).ok()?;
        let welcome = receive(&mut stream)?;
        let mut welcome = Reader::new(&welcome[4..]);
        let (timeout_ms, id) = (welcome.int().unwrap(), welcome.long().unwrap());
        Some(Self { stream, id, password: welcome.buffer().unwrap().unwrap().into(), timeout_ms })
    }

    /// The xid and error of the next reply.
    fn reply(&mut self) -> Option<(i32, i32)> {
        let reply = receive(&mut self.stream)?;
        Some((Reader::new(&reply).int().unwrap(), Reader::new(&reply[12..]).int().unwrap()))
    }

    fn call(&mut self, request: &[u8]) -> Option<i32> {
        self.stream.write_all(request).ok()?;
        self.reply().map(|(_, error)| error)
    }
}

fn packet(body: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut packet = Vec::new();
    Writer::new(&mut packet).frame(body);
    packet
}

fn receive(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut packet = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut packet).ok().map(|()| packet)
}

fn get(xid: i32, path: &str) -> Vec<u8> {
    packet(|out| _ = out.int(xid).int(GET_DATA).string(path).bool(false))
}

fn create(xid: i32, path: &str, data: &[u8], flags: i32) -> Vec<u8> {
    create_with("world:anyone:cdrwa", xid, path, data, flags)
}

fn create_with(acl: &str, xid: i32, path: &str, data: &[u8], flags: i32) -> Vec<u8> {
    let acl = [acl.parse().unwrap()];
    packet(|out| _ = out.int(xid).int(CREATE).string(path).buffer(Some(data)).acl(&acl).int(flags))
}

#[test]
fn zoo_cfg_starts_an_ensemble_that_serves_only_with_a_majority() {
    let peers = free_ports(3);
    let line = |id: u16, role| format!("server.{id}=127.0.0.1:{}:1{role}\n", peers + id - 1);
    let settings = line(1, "") + &line(2, "") + &line(3, ":observer");
    let settings = settings + "4lw.commands.whitelist=*\ndataLogDir=log\ninitLimit=5\nforceSync=no";
    let (first, observer) = (Server::start(1, &settings), Server::start(3, &settings));
    first.process.wait_for_stderr("are ignored: forceSync, initLimit");
    first.wait_for("ruok", "imok");
    first.wait_for("srvr", "not currently serving requests");
    assert_eq!(ask(first.port, "isro").unwrap(), "null");
    assert!(Session::greet(first.port, 0, 1000, 0, &[0; 16]).is_none());

    let second = Server::start(2, &settings);
    observer.wait_for("srvr", "Mode: observer\n");
    observer.wait_for("mntr", "\nzk_peer_state\tobserving - broadcast\n");
    observer.wait_for("conf", &format!("\nquorumPort={}\npeerType=1\n", peers + 2));
    observer.wait_for("conf", ":1:observer\nversion=");
    eventually("a leader with its learners", || {
        let mut metrics = [&first, &second].into_iter().filter_map(|s| ask(s.port, "mntr"));
        metrics.find(|text| text.contains("zk_synced_followers\t1\nzk_synced_observers\t1\n"))
    });
    assert_ne!(std::fs::read_dir(first.home.path().join("log")).unwrap().count(), 0);
}

#[test]
fn without_a_majority_only_those_who_ask_may_read_and_only_where_it_is_allowed() {
    const NOT_READ_ONLY: i32 = -119;
    let peers = free_ports(5);
    let line = |id: u16| format!("server.{id}=127.0.0.1:{}:1\n", peers + id - 1);
    let settings = [1, 2, 3, 4, 5].map(line).concat();
    let allowing = Server::start(1, &format!("{settings}readonlymode.enabled=true"));
    allowing.wait_for("isro", "null");
    let [other, mut lost] = [2, 3].map(|id| Server::start(id, &settings));
    let created = || Session::open(allowing.port, 60_000).call(&create(1, "/a", b"", 0));
    eventually("a write", created);
    lost.process.kill();
    allowing.wait_for("srvr", "Mode: read-only\n");
    other.wait_for("srvr", "not currently serving");
    assert_eq!(ask(allowing.port, "isro").unwrap(), "ro");

    let greet = |server: &Server, asks: bool| {
        let mut stream = connect(server.port).unwrap();
        let hello =
            packet(|out| _ = out.int(0).long(0).int(60_000).long(0).buffer(None).bool(asks));
        stream.write_all(&hello).unwrap();
        assert_eq!(receive(&mut stream)?.last(), Some(&1), "it is told of the mode");
        Some(Session { stream, id: 0, password: Vec::new(), timeout_ms: 0 })
    };
    assert!(greet(&allowing, false).is_none() && greet(&other, true).is_none());
    let mut reader = eventually("a reader", || greet(&allowing, true));
    assert_eq!(reader.call(&get(1, "/a")), Some(0));
    assert_eq!(reader.call(&create(2, "/b", b"", 0)), Some(NOT_READ_ONLY));
    lost.restart();
    assert_eq!(reader.stream.read(&mut [0]).unwrap(), 0);
    allowing.wait_for("isro", "rw");
}

#[test]
fn a_zoo_cfg_that_cannot_be_honoured_stops_the_start() {
    for (settings, cause) in [
        ("secureClientPort=2281", "line 4: `secureClientPort` needs `ssl.keyStore.location`"),
        (
            "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
            "no JAAS file",
        ),
        ("zabra.timing.hartbeat=5ms", "hartbeat"),
        ("zabra.timing.heartbeat=soon", "write a time"),
        ("zabra.tls.require_client_cert=", "is empty"),
        ("clientPortAddress=0.0.0.0", "zabra.insecure=true"),
    ] {
        let refusal = Server::start(1, settings).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_jaas_file_in_another_encoding_stops_the_start() {
    let jaas = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&jaas, b"Server {\n a.B required user_ann=\"p\xe4ss\";\n};").unwrap();
    let file = format!("java.security.auth.login.config={}", jaas.path().display());
    assert!(Server::start(1, &file).refusal().contains("line 2 is not UTF-8"));
}

#[test]
fn words_obey_the_whitelist_and_report_the_traffic() {
    let server = Server::alone("4lw.commands.whitelist=stat, cons,mntr,hash\ntickTime=5000");
    let mut session = Session::open(server.port, 1_000_000);
    assert_eq!(session.timeout_ms, 100_000);
    assert_eq!(session.call(&create(1, "/here", b"", EPHEMERAL)), Some(0));
    let ask = |word| ask(server.port, word).unwrap();
    assert_eq!(ask("ruok"), "ruok is not executed because it is not in the whitelist.\n");
    assert_eq!(ask("hash"), "hash is not supported by zabra.\n");
    assert!(ask("mntr").contains("\nzk_ephemerals_count\t1\n"));
    let client = format!(" /{}[1](queued=0,recved=2,sent=2", session.stream.local_addr().unwrap());
    assert!(ask("stat").contains(&format!("{client})\n")));
    assert!(ask("cons").contains(&format!("{client},sid={:#x},lop=CREA,", session.id)));
}

#[test]
fn a_long_pipeline_is_answered_in_order_and_native_clients_see_it() {
    let server = Server::alone("");
    let mut session = Session::open(server.port, 60_000);
    let request = |xid: i32| match (xid % 4, format!("/{}", xid / 4)) {
        (1, path) => create(xid, &path, b"value", 0),
        (3, _) => packet(|out| _ = out.int(xid).int(GET_DATA)),
        (_, path) => get(xid, &path),
    };
    let requests: Vec<u8> = (4..8000).flat_map(request).collect();
    let mut sender = session.stream.try_clone().unwrap();
    std::thread::spawn(move || sender.write_all(&requests).unwrap());
    for xid in 4..8000 {
        assert_eq!(session.reply(), Some((xid, [-101, 0, 0, -5][xid as usize % 4])));
    }
    let address = format!("127.0.0.1:{}", server.port);
    assert_eq!(zabra(&["get", "/1999", "--server", &address]).ok().trim_end(), "value");
}

#[test]
fn a_session_survives_an_oversized_packet_and_resumes_only_by_right() {
    let server = Server::alone("");
    let mut session = Session::open(server.port, 60_000);
    let room = 4 + 0xf_ffff - create(1, "/fits", b"", EPHEMERAL).len();
    assert_eq!(session.call(&create(1, "/fits", &vec![0; room], EPHEMERAL)), Some(0));
    assert_eq!(session.call(&create(2, "/over", &vec![0; room + 1], EPHEMERAL)), None);
    server.process.wait_for_stderr("a packet of 1048576 bytes");

    let resume =
        |seen, password: &[u8]| Session::greet(server.port, seen, 60_000, session.id, password);
    assert!(resume(i64::MAX, &session.password).is_none());
    for wrong in [&[7; 16][..], b"short"] {
        assert_eq!(resume(0, wrong).map(|ended| (ended.id, ended.timeout_ms)), Some((0, 0)));
    }
    let mut resumed = resume(0, &session.password).unwrap();
    assert_eq!(
        (resumed.call(&get(1, "/fits")), resumed.call(&get(2, "/over"))),
        (Some(0), Some(-101))
    );
}

#[test]
fn version_2_takes_padded_addresses_long_paths_and_large_values() {
    const BAD_ARGUMENTS: i32 = -8;
    const INVALID_ACL: i32 = -114;
    let peers = free_ports(3);
    let line = |id: u16| format!("server.{id}=127.0.0.1:{}:1\n", peers + id - 1);
    let settings = [1, 2, 3].map(line).concat()
        + "jute.maxbuffer=0x1000000\nzabra.timing.failure_timeout=10s\n\
           zabra.storage.history_bytes=1MiB";
    let (long, largest) = (format!("/{}", "n".repeat(65_535)), vec![b'x'; (16 << 20) - 100]);
    let requests = [
        create_with("ip:127.000.000.001:rc", 1, "/padded", b"", 0),
        create(2, &long, b"far", 0),
        create(3, "/large", &largest[..15 << 20], 0),
        create(4, "/largest", &largest, 0),
    ];

    // While a founder has yet to appear, the ensemble stays at version 1.
    let [first, _second] = [1, 2].map(|id| Server::start(id, &settings));
    let mut session = Session::open(first.port, 60_000);
    let refusals = [INVALID_ACL, BAD_ARGUMENTS, BAD_ARGUMENTS, BAD_ARGUMENTS];
    assert_eq!(requests.each_ref().map(|request| session.call(request).unwrap()), refusals);
    first.process.wait_for_stderr("one over 4096 needs `zabra upgrade finish`");
    first.process.wait_for_stderr("one over 1 MiB needs `zabra upgrade finish`");

    let mut third = Server::start(3, &settings);
    eventually("version 2", || session.call(&requests[0]).filter(|error| *error == 0));
    third.process.kill();
    for request in requests[1..].iter().chain([&create(5, "/padded/child", b"", 0)]) {
        assert_eq!(session.call(request), Some(0));
    }
    third.restart();
    let mut reader = Session::open(third.port, 60_000);
    for path in ["/padded", &long, "/largest"] {
        assert_eq!(reader.call(&get(1, path)), Some(0));
    }

    let native = |arguments: &[&str]| {
        let mut command = zabra(arguments);
        command.current_dir(&third.home).arg(format!("--server=127.0.0.1:{}", third.port));
        command
    };
    assert_eq!(native(&["get", &long]).ok().trim_end(), "far");
    assert_eq!(native(&["get", "/large"]).ok().trim_end().len(), 15 << 20);
    assert!(native(&["get", "/largest"]).fails().contains("the answer grew too large"));
    native(&["backup", "backup"]).ok();
    let mut export = zabra(&["export", "backup", "--zk-data-dir", "back", "--json"]);
    let said = export.current_dir(&third.home).ok();
    assert!(said.contains("`jute.maxbuffer` above these values: \\\"/large"), "{said}");
}

#[test]
fn a_packet_restores_more_watches_than_fit_in_the_sessions_window() {
    let server = Server::alone("4lw.commands.whitelist=mntr");
    let mut session = Session::open(server.port, 60_000);
    let paths: Vec<_> = (0..5000).map(|number| format!("/{number}")).collect();
    let restore = packet(|out| {
        out.int(-8).int(SET_WATCHES).long(0).int(0);
        out.vector(&paths, |out, path| _ = out.string(path)).int(0);
    });
    assert_eq!(session.call(&restore), Some(0));
    assert!(ask(server.port, "mntr").unwrap().contains("\nzk_watch_count\t5000\n"));
    session.stream.write_all(&create(1, "/4999", b"", 0)).unwrap();
    assert_eq!([session.reply(), session.reply()], [Some((-1, 0)), Some((1, 0))]);
}

#[test]
fn a_silent_session_expires_and_its_connection_closes() {
    let server = Server::alone("minSessionTimeout=200");
    let mut session = Session::open(server.port, 1);
    assert_eq!((session.timeout_ms, session.stream.read(&mut [0]).unwrap()), (200, 0));
    let late = Session::greet(server.port, 0, 200, session.id, &session.password).unwrap();
    assert_eq!((late.id, late.timeout_ms), (0, 0));
}

#[test]
fn a_client_that_never_reads_is_dropped_and_others_are_served() {
    let server = Server::alone("minSessionTimeout=1000");
    let mut patient = Session::open(server.port, 60_000);
    assert_eq!(patient.call(&create(1, "/big", &[0; 500_000], 0)), Some(0));
    let mut deaf = Session::open(server.port, 1000);
    let requests = get(1, "/big").repeat(1000);
    deaf.stream.set_write_timeout(Some(PATIENCE)).unwrap();
    let error = std::iter::repeat_with(|| deaf.stream.write_all(&requests)).find_map(Result::err);
    assert_ne!(error.unwrap().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(patient.call(&get(2, "/big")), Some(0));
    // Each round of its requests asked for about twice this much.
    #[cfg(target_os = "linux")]
    assert!(server.process.peak_memory_kib() < 256 << 10);
}

#[test]
fn acls_set_by_a_native_client_hold_on_this_port() {
    const NO_AUTH: i32 = -102;
    let server = Server::alone("");
    let address = format!("127.0.0.1:{}", server.port);
    for (path, acl) in [("/ann", "auth::cdrwa"), ("/certified", "x509:ann:cdrwa")] {
        zabra(&["create", path, "--acl", acl, "--login", "ann:secret", "--server", &address]).ok();
    }
    let mut session = Session::open(server.port, 60_000);
    assert_eq!(session.call(&get(1, "/ann")), Some(NO_AUTH));
    for (login, verdict) in [("ann:guess", NO_AUTH), ("ann:secret", 0)] {
        let log_in = packet(|out| _ = out.int(-4).int(AUTH).int(0).string("digest").string(login));
        assert_eq!(session.call(&log_in), Some(0));
        assert_eq!(session.call(&get(2, "/ann")), Some(verdict));
        assert_eq!(session.call(&create(3, "/ann/child", b"", 0)), Some(verdict));
        assert_eq!(session.call(&get(4, "/certified")), Some(NO_AUTH));
    }
}

#[test]
fn one_address_gets_no_more_than_its_share_of_connections() {
    let server = Server::alone("maxClientCnxns=2");
    let [first, _second] = [(); 2].map(|()| Session::open(server.port, 60_000));
    assert!(Session::greet(server.port, 0, 60_000, 0, &[0; 16]).is_none());
    server.process.wait_for_stderr("raise maxClientCnxns");
    drop(first);
    assert_ne!(Session::open(server.port, 60_000).id, 0);
}

#[test]
fn callers_that_never_finish_give_way_to_a_real_one() {
    let server = Server::alone("maxCnxns=3\nmaxClientCnxns=0");
    let mut settled = Session::open(server.port, 60_000);
    let mut stalled = [(); 3].map(|()| connect(server.port).unwrap());
    stalled.iter_mut().for_each(|stream| stream.write_all(&[0]).unwrap());
    server.process.wait_for_stderr("the port is full");
    assert!(Session::greet(server.port, 0, 60_000, 0, &[0; 16]).is_some());
    assert_eq!(settled.call(&get(1, "/")), Some(0));
}

#[test]
fn dev_serves_zookeepers_clients() {
    let port = free_ports(2);
    let (first, http) = (port.to_string(), format!("127.0.0.1:{}", port + 1));
    let data = TempDir::new().unwrap();
    let mut dev = zabra(&["dev", "--servers", "1", "--port", &first, "--http", &http, "--data"]);
    let dev = dev.arg(data.path()).start();
    dev.wait_for_stdout("ready");
    assert_eq!(ask(port, "ruok").unwrap(), "imok");
    assert_eq!(Session::open(port, 60_000).call(&get(1, "/zookeeper/config")), Some(0));
}

#[test]
fn a_required_login_bounds_what_a_stranger_can_do() {
    const LOGIN_REQUIRED: i32 = -124;
    let jaas = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&jaas, "\u{feff}Server {\r\n a.B required user_ann=\"s3cret\";\r\n};").unwrap();
    let file = format!("java.security.auth.login.config={}", jaas.path().display());
    let server = Server::alone(&format!("{file}\nsessionRequireClientSASLAuth=true"));
    let sasl = |token: &[u8]| packet(|out| _ = out.int(1).int(SASL).buffer(Some(token)));
    let digest = packet(|out| _ = out.int(-4).int(AUTH).int(0).string("digest").string("a:b"));
    for (opening, last) in
        [(sasl(b""), get(2, "/")), (digest, get(2, "/")), (sasl(b""), sasl(b"="))]
    {
        let mut stranger = Session::open(server.port, 60_000);
        assert_eq!(stranger.call(&opening), Some(0));
        assert_eq!((stranger.call(&last), stranger.reply()), (Some(LOGIN_REQUIRED), None));
    }
    assert_eq!(Session::open(server.port, 60_000).call(&sasl(&[0; 1 << 16])), None);
    for cause in ["did not log in with SASL", "response is malformed", "the limit is 65536"] {
        server.process.wait_for_stderr(cause);
    }
    let address = format!("127.0.0.1:{}", server.port);
    let native = zabra(&["ls", "/", "--connect-timeout", "1s", "--server", &address]).fails();
    assert!(native.contains("no server is available"), "{native}");
}

#[test]
fn the_audit_log_has_each_write_with_its_user_and_no_password() {
    let server = Server::alone("audit.enable=true");
    let mut session = Session::open(server.port, 60_000);
    for login in ["ann\tresult=x:s3cret", "s3cret"] {
        session
            .call(&packet(|out| _ = out.int(-4).int(AUTH).int(0).string("digest").string(login)));
    }
    session.call(&get(1, "/"));
    session.call(&create(2, "/a-", b"", 3));
    session.call(&create(3, "/no/parent", b"", 0));
    let who = format!("session={:#x}\tuser=ann\\tresult=x,127.0.0.1\tip=127.0.0.1", session.id);
    for what in [
        "znode=/a-0000000000\tznode_type=ephemeral_sequential\tresult=success",
        "znode=/no/parent\tznode_type=persistent\tresult=failure",
    ] {
        server.process.wait_for_stderr(&format!("{who}\toperation=create\t{what}\n"));
    }
    assert!(!server.process.stderr().contains("s3cret"));
}

#[test]
fn the_admin_server_answers_in_zookeepers_form() {
    let port = free_ports(1);
    let server = Server::alone(&format!("admin.serverPort={port}\nadmin.serverAddress=127.0.0.1"));
    let mut session = Session::open(server.port, 60_000);
    session.call(&create(1, "/here", b"", EPHEMERAL));
    session.call(&packet(|out| _ = out.int(2).int(EXISTS).string("/a").bool(true)));
    let command = |name: &str| -> serde_json::Value {
        let mut stream = connect(port).unwrap();
        write!(stream, "GET /commands/{name} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    assert_eq!(command("ruok"), serde_json::json!({"command": "ruok", "error": null}));
    assert_eq!(command("nothing")["error"], "Unknown command: nothing");
    assert_eq!(command("mntr")["server_state"], "standalone");
    assert_eq!(command("cons")["connections"][0]["session_id"], session.id);
    let id = session.id.to_string();
    assert_eq!(command("wchc")["session_id_to_watched_paths"][&id][0], "/a");
    assert_eq!(command("wchp")["path_to_session_ids"]["/a"][0], session.id);
    assert_eq!(command("dump")["session_id_to_ephemeral_paths"][&id][0], "/here");
    assert_eq!(command("voting_view")["current_config"]["1"]["learner_type"], "participant");
    assert_ne!(command("srvr")["server_stats"]["packets_received"], 0);
    assert_eq!(command("srst")["command"], "stat_reset");
    assert_eq!(command("srvr")["server_stats"]["packets_received"], 0);
}

#[test]
fn words_list_the_watches_and_the_ephemeral_nodes() {
    let server = Server::alone("4lw.commands.whitelist=*");
    let mut session = Session::open(server.port, 60_000);
    session.call(&create(1, "/here", b"", EPHEMERAL));
    for path in ["/a", "/b"] {
        session.call(&packet(|out| _ = out.int(2).int(EXISTS).string(path).bool(true)));
    }
    let (ask, id) = (|word| ask(server.port, word).unwrap(), format!("{:#x}", session.id));
    assert_eq!(ask("wchs"), "1 connections watching 2 paths\nTotal watches:2\n");
    assert_eq!(ask("wchc"), format!("{id}\n\t/a\n\t/b\n\n"));
    assert_eq!(ask("wchp"), format!("/a\n\t{id}\n/b\n\t{id}\n\n"));
    assert!(ask("dump").ends_with(&format!("Sessions with Ephemerals (1):\n{id}:\n\t/here\n")));
    assert!(!ask("dirs").contains("logdir_size: 0\n"));
}
