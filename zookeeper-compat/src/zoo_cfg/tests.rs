use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const ENSEMBLE: &str = "\
# Three voters and an observer.
tickTime=2000
initLimit=10
dataDir=/var/lib/zookeeper
dataLogDir=/logs/zoo keeper
maxClientCnxns=0
4lw.commands.whitelist=ruok, mntr
znode.container.checkIntervalMs=500
DigestAuthenticationProvider.superDigest=super:D/InIHSb7yEEbrWz8b9l71RjZJU=
zabra.insecure=true
server.1=one:2888:3888;2181
server.2=two:2888:3888:participant;10.0.0.2:2182
server.3=[fd00::3]:2888:3888
server.10=ten:2888:3888:observer;2181
";

fn load_bytes(zoo_cfg: &[u8], myid: &[u8]) -> Result<ZooCfg> {
    ZooCfg::load_with(Path::new("zoo.cfg"), &|path| match path.to_str() {
        Some("zoo.cfg") => Ok(zoo_cfg.into()),
        Some("/var/lib/zookeeper/myid") => Ok(myid.into()),
        Some("/dynamic") => Ok(b"server.1=a:1:2;3\nserver.2=b:1:2;3\nversion=200000007".into()),
        Some("/emptied") => Ok(Vec::new()),
        _ => Err(io::ErrorKind::NotFound.into()),
    })
}

fn load(zoo_cfg: &str, myid: &str) -> Result<ZooCfg> {
    load_bytes(zoo_cfg.as_bytes(), myid.as_bytes())
}

fn with(line: &str) -> Result<ZooCfg> {
    load(&format!("{ENSEMBLE}{line}\n"), "2")
}

#[test]
fn the_largest_packet_is_read_as_java_reads_it() {
    let bytes = |line| with(line).map(|config| config.port.max_packet_bytes);
    for (line, expected) in [
        ("", 0xf_ffff),
        ("jute.maxbuffer=4194304", 4 << 20),
        ("-Djute.maxbuffer=0x9FFFFF", 0x9f_ffff),
        ("jute.maxbuffer=0100000", 1 << 15),
        ("jute.maxbuffer=50000000", 16 << 20),
    ] {
        assert_eq!(bytes(line).unwrap(), expected, "{line}");
    }
    for line in ["jute.maxbuffer=4M", "jute.maxbuffer=0", "jute.maxbuffer=-1"] {
        assert!(bytes(line).unwrap_err().to_string().contains("a number of bytes"), "{line}");
    }
}

#[test]
fn reads_an_ensemble() {
    let config = load(ENSEMBLE, "2\n").unwrap();
    let servers: Vec<_> = (config.servers.iter())
        .map(|s| (s.id.0, &*s.peer_address, s.client_address.as_deref(), s.is_voter))
        .collect();
    let expected = [
        (1, "one:2888", Some("one:2181"), true),
        (2, "two:2888", Some("10.0.0.2:2182"), true),
        (3, "[fd00::3]:2888", None, true),
        (10, "ten:2888", Some("ten:2181"), false),
    ];
    assert_eq!(servers, expected);
    assert_eq!((config.id, &*config.client_listen), (ServerId(2), "10.0.0.2:2182"));
    assert_eq!(config.log_dir.unwrap(), Path::new("/logs/zoo keeper"));
    assert_eq!(config.min_session_timeout, Duration::from_secs(4));
    assert_eq!(config.max_session_timeout, Duration::from_secs(40));
    assert_eq!(config.reap_interval, Some(Duration::from_millis(500)));
    assert_eq!(config.super_digest.unwrap(), "super:D/InIHSb7yEEbrWz8b9l71RjZJU=");
    assert_eq!(config.port.max_connections_per_address, None);
    assert_eq!(config.port.whitelist, Whitelist::of(["mntr", "ruok"]));
    assert_eq!(config.zabra, [("insecure".into(), "true".into())].into());
    assert_eq!(config.ignored, ["initLimit"]);
    let membership = "server.1=one:2888:3888:participant;0.0.0.0:2181\n\
        server.2=two:2888:3888:participant;10.0.0.2:2182\n\
        server.3=[fd00::3]:2888:3888:participant\n\
        server.10=ten:2888:3888:observer;0.0.0.0:2181\nversion=100000000";
    assert_eq!(config.port.membership, membership);
}

#[test]
fn a_standalone_server_gets_zookeepers_defaults_and_needs_no_myid() {
    let config = load("dataDir=/data\nclientPort=2181\nmaxSessionTimeout=-1", "").unwrap();
    assert_eq!((config.id, config.servers.len()), (ServerId(1), 0));
    assert_eq!((&*config.client_listen, &*config.port.membership), ("0.0.0.0:2181", ""));
    assert_eq!(config.max_session_timeout, Duration::from_secs(60));
    assert_eq!(config.port.max_connections_per_address, Some(60));
}

#[test]
fn takes_members_from_a_dynamic_file() {
    let text = "dataDir=/var/lib/zookeeper\ndynamicConfigFile=/dynamic\nquorumListenOnAllIPs=true";
    let config = load(text, "2").unwrap();
    assert_eq!((config.servers.len(), &*config.client_listen), (2, "0.0.0.0:3"));
    assert_eq!(config.peer_listen.unwrap(), "0.0.0.0:1");
    assert!(config.ignored.is_empty());
}

#[test]
fn a_file_that_has_lost_members_is_refused() {
    for (members, remedy) in [
        ("dynamicConfigFile=/emptied", "copy that file from another server"),
        ("server.1=a:1:2", "add the missing `server.N` lines"),
        ("server1=a:1:2\nserver2=b:1:2", "`server1` describes a server"),
        ("server.1=a:1:2\nserver.2=b:1:2\nsever.3=c:1:2;3", "`sever.3` describes a server"),
        ("server.2=a:1:2\nserver.2=b:1:2", "is also on line 3"),
    ] {
        let text = format!("dataDir=/var/lib/zookeeper\nclientPort=3\n{members}");
        let message = load(&text, "2").unwrap_err().to_string();
        assert!(message.contains(remedy), "{message}");
    }
    let alone = "dataDir=/var/lib/zookeeper\nserver.2=a:1:2;3\nserver.2=a:1:2;3";
    for myid in ["2", "", "replace this text with a number"] {
        assert_eq!(load(alone, myid).unwrap().id, ServerId(2));
    }
}

#[test]
fn files_as_people_save_them_read_alike() {
    let utf16 =
        |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [Vec<u8>; _] = [
        ENSEMBLE.replace('\n', "\r\n").into(),
        ENSEMBLE.replace('\n', "\r").into(),
        ENSEMBLE.replace('\n', " \t\n\n  ").into(),
        ENSEMBLE.replace("Time=", "Time = ").replace("Dir=", "Dir: ").replace(";", " ; ").into(),
        ENSEMBLE.replace("ruok, ", "RUOK,\\\n    ").replace("two:2888", "two\\:2888").into(),
        ENSEMBLE.replace("dataDir", "DATADIR").replace(":observer", ":Observer").into(),
        ENSEMBLE.replace("\nDigest", "\nzookeeper.Digest").replace("4lw", "zookeeper.4lw").into(),
        ENSEMBLE.trim_end().into(),
        format!("\u{feff}tickTime=1\n{ENSEMBLE}").into(),
        format!("# C:\\users\\zk\\\n{ENSEMBLE}").into(),
        [b"# caf\xe9\n", ENSEMBLE.as_bytes()].concat(),
        utf16(ENSEMBLE),
    ];
    let clean = load(ENSEMBLE, "2").unwrap();
    for text in saved {
        assert_eq!(load_bytes(&text, b"2").unwrap(), clean, "{}", text.escape_ascii());
    }
    for myid in [b"\xef\xbb\xbf2\r\n".to_vec(), b" 02 \n\n".to_vec(), utf16("2\r\n")] {
        assert_eq!(load_bytes(ENSEMBLE.as_bytes(), &myid).unwrap(), clean);
    }
}

#[test]
fn a_wrong_line_is_named_with_its_remedy() {
    for (line, remedy) in [
        ("tickTime=2s", "number of milliseconds"),
        ("tickTime=0", "positive"),
        ("clientPort=2182 # usual", "a comment needs a line of its own"),
        ("clientPort=2181", "2182, as in this server's line"),
        ("clientPortAddress=10.0.0.9", "10.0.0.2, as in this server's line"),
        ("dataDir=\"/data\"", "without quotes"),
        ("dataDir=/data # fast disk", "a comment needs a line of its own"),
        ("datadir=/other", "contradicts `dataDir` on line 4"),
        ("dataDir=C:\\users", "backslash"),
        ("maxClientCnxns\u{a0}5", "type the line again"),
        ("4lw.commands.whitelist=ruok mntr", "words with commas"),
        ("server.4=four:2888", "HOST:PORT:PORT"),
        ("server.4=a:1:2|b:1:2", "keep one"),
        ("server.x=a:1:2", "the server's number"),
        ("group.1=1:2", "plain majority"),
        ("peerType=observer", "add `:observer`"),
        ("DigestAuthenticationProvider.superDigest=super:hunter2", "USER:HASH"),
    ] {
        let message = with(line).unwrap_err().to_string();
        assert!(message.starts_with("zoo.cfg, line 15: ") && message.contains(remedy), "{message}");
        assert!(!message.contains("hunter2"));
    }
}

#[test]
fn what_is_missing_is_named() {
    let message = |result: Result<ZooCfg>| result.unwrap_err().to_string();
    assert!(message(load("clientPort=1", "")).contains("dataDir"));
    assert!(message(load(ENSEMBLE, "3")).contains("clientPort"));
    assert!(message(load(ENSEMBLE, "7")).contains("myid: it holds \"7\"; write"));
    assert!(message(with("dataDir=/elsewhere")).contains("one of 1, 2, 3, 10"));
    assert!(message(with("minSessionTimeout=50000")).contains("above maxSessionTimeout (40000)"));
}

#[test]
fn security_that_is_not_provided_stops_the_start() {
    for line in [
        "quorum.auth.enableSasl=true",
        "authProvider.1=com.example.TokenProvider",
        "letAnySaslUserDoX=reader",
        "DigestAuthenticationProvider.enabled=false",
        "DigestAuthenticationProvider.digestAlg=SHA3-256",
    ] {
        let message = with(line).unwrap_err().to_string();
        assert!(message.contains(line.split('=').next().unwrap()), "{message}");
        assert!(message.contains("Remove it"), "{message}");
    }
    for line in ["sslQuorum=false", "secureClientPort=", "quorum.auth.enableSasl=false"] {
        let config = with(&format!("{line}\nssl.keyStore.location=/keys")).unwrap();
        assert!(config.ignored.contains(&"ssl.keyStore.location".into()), "{line}");
        assert_eq!(config.tls, ZooTls::default());
    }
}

#[test]
fn groups_are_accepted_only_where_they_amount_to_a_plain_majority() {
    for (lines, is_plain) in [
        ("group.1=1:2:3", true),
        ("group.1=1\ngroup.2=2\ngroup.3=3:10\nweight.1=7", true),
        ("group.1=1:2:3\nweight.1=3\nweight.2=2\nweight.3=2", true),
        ("group.1=1:2:3\nweight.1=2", false),
        ("group.1=1:2:3\nweight.3=0", false),
        ("group.1=1:2\ngroup.2=3", false),
        ("weight.1=1", false),
    ] {
        assert_eq!(with(lines).is_ok(), is_plain, "{lines}");
    }
}

#[test]
fn the_admin_server_opens_only_where_the_file_asks_for_it_without_https() {
    for (lines, address) in [
        ("", None),
        ("admin.enableServer=true", Some("0.0.0.0:8080")),
        ("admin.serverPort=81\nadmin.serverAddress=::1", Some("[::1]:81")),
        ("admin.serverPort=81\nadmin.enableServer=false", None),
        ("admin.serverPort=81\nadmin.forceHttps=true", None),
    ] {
        assert_eq!(with(lines).unwrap().commands_listen.as_deref(), address, "{lines}");
    }
    let unlimited = load("dataDir=/data\nclientPort=2181\nmaxClientCnxns=-1", "").unwrap();
    assert_eq!(unlimited.port.max_connections_per_address, None);
}

const STORES: &str = "secureClientPort=2281
ssl.keyStore.location=/keys.jks
ssl.keyStore.password=hunter2
zookeeper.ssl.trustStore.location=/ca.pem
ssl.enabledProtocols=TLSv1.2, TLSv1.3
sslQuorum=true
ssl.quorum.keyStore.location=/quorum.p12
ssl.quorum.keyStore.passwordPath=/password
ssl.quorum.trustStore.location=/ca.pem
";

#[test]
fn key_stores_are_read_with_zookeepers_defaults() {
    use zabra_quic::server::{ClientCertificates, Password};

    let config = with(STORES).unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
    assert_eq!(
        (config.secure_listen.unwrap(), config.port.allows_plain_text),
        ("0.0.0.0:2281".into(), true)
    );
    let ((clients, certificates), (peers, checks_hosts)) =
        (config.tls.clients.unwrap(), config.tls.peers.unwrap());
    assert_eq!((certificates, checks_hosts), (ClientCertificates::Required, true));
    assert_eq!(clients.keys.password, Password::Text("hunter2".into()));
    assert_eq!(clients.versions, ["TLSv1.2", "TLSv1.3"]);
    assert_eq!(peers.keys.password, Password::File("/password".into()));
    assert_eq!(config.ignored, ["initLimit"]);

    assert_eq!(with("ssl.keyStore.password=\nhunter2").unwrap().ignored[0], "line 16");

    let only_tls = load(&format!("dataDir=/data\n{STORES}"), "").unwrap();
    assert_eq!(
        (&*only_tls.client_listen, only_tls.port.allows_plain_text),
        ("0.0.0.0:2281", false)
    );
}

#[test]
fn tls_and_logins_that_cannot_be_honoured_stop_the_start() {
    for (line, cause) in [
        ("ssl.keyStore.location=", "needs `ssl.keyStore.location`"),
        ("zookeeper.ssl.trustStore.location=", "`ssl.clientAuth=none`"),
        ("ssl.quorum.trustStore.location=", "needs `ssl.quorum.trustStore.location`"),
        ("ssl.keyStore.type=BCFKS", "JKS, PKCS12 or PEM"),
        ("ssl.clientAuth=maybe", "none, want or need"),
        ("ssl.quorum.ocsp=true", "revoked"),
        ("ssl.clientHostnameVerification=true", "host names"),
        ("ssl.trustStore.password\u{a0}hunter2", "type the line again"),
        ("enforce.auth.enabled=true", "needs `enforce.auth.schemes`"),
        ("requireClientAuthScheme=token", "sasl, x509 and digest"),
        ("security.auth_to_local=RULE", "is no rule"),
    ] {
        let message = with(&format!("{STORES}{line}")).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn each_way_to_require_a_login_is_read() {
    use crate::Scheme::{Sasl, X509};

    for (lines, required) in [
        ("zookeeper.sessionRequireClientSASLAuth=true", &[Sasl][..]),
        ("-Dzookeeper.sessionRequireClientSASLAuth=true", &[Sasl]),
        ("requireClientAuthScheme=sasl", &[Sasl]),
        ("enforce.auth.enabled=true\nenforce.auth.schemes=sasl, x509", &[Sasl, X509]),
        ("enforce.auth.enabled=false\nenforce.auth.schemes=sasl", &[]),
    ] {
        assert_eq!(with(lines).unwrap().port.required_logins, required, "{lines}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mangled_file_is_refused_or_names_its_own_server(
        edits in prop::collection::vec(
            (0..ENSEMBLE.len(), prop::sample::select(&b"\\\n\r#:;=[]. u09\0\xc3\xff"[..])),
            1..4,
        ),
    ) {
        let mut text = ENSEMBLE.as_bytes().to_vec();
        edits.into_iter().for_each(|(at, byte)| text[at] = byte);
        if let Ok(config) = load_bytes(&text, b"2") {
            prop_assert!(config.servers.iter().any(|server| server.id == config.id));
            prop_assert!(config.min_session_timeout <= config.max_session_timeout);
        }
    }
}
