//! A server's settings, from its file, variables and flags.

use std::fs;

use tempfile::TempDir;

use crate::support::{Ensemble, Run, free_address, free_ports, zabra};

#[test]
fn variables_alone_run_a_server() {
    let (home, address) = (TempDir::new().unwrap(), free_address());
    let mut server = zabra(&["server"]);
    server.env("ZABRA_MEMBERS", format!("7={}/{address}", free_address()));
    server
        .env("ZABRA_DATA_DIR", home.path().join("data"))
        .env("ZABRA_LOG_DIR", home.path().join("log"));
    let _server = server.start();
    zabra(&["create", "/a", "--server", &address, "--connect-timeout", "50s"]).ok();
    assert!(zabra(&["inspect"]).arg(home.path().join("data")).ok().contains("server 7"));
    assert!(zabra(&["inspect"]).arg(home.path().join("log")).ok().contains("log entries"));
}

#[test]
fn a_flag_outranks_a_variable_which_outranks_the_file() {
    let ensemble = Ensemble::configure(1, 0, "[timing]\nheartbeat = '1s'");
    let server = || ensemble.zabra(&["server", "--config", "server-1.toml"]);
    assert!(server().fails().contains("`heartbeat` is too long"));
    server().env("ZABRA_HEARTBEAT", "20ms").start().wait_for_stderr("listening");
    let error = server().env("ZABRA_HEARTBEAT", "20ms").args(["--heartbeat", "2s"]).fails();
    assert!(error.contains("`heartbeat` is too long"));
}

#[test]
fn a_pool_has_a_bound() {
    let ensemble = Ensemble::configure(1, 0, "pool_threads = 65");
    let error = ensemble.zabra(&["server", "--config", "server-1.toml"]).fails();
    assert!(error.contains("`pool_threads` is 65; give 0 to 64"), "{error}");
}

#[test]
fn an_empty_variable_turns_no_protection_off() {
    let ensemble = Ensemble::configure(1, 0, "[tls]\nrequire_client_cert = true");
    let mut server = ensemble.zabra(&["server", "--config", "server-1.toml"]);
    assert!(server.env("ZABRA_REQUIRE_CLIENT_CERT", "").fails().contains("takes a CA"));
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let mut ensemble = Ensemble::configure(1, 0, "");
    let mut server = ensemble.zabra(&["server", "--config", "server-1.toml"]);
    let names = ["DATA_DIR", "LOG_DIR", "ID", "MEMBERS", "TLS_CA", "HEARTBEAT", "SUPER_DIGEST"];
    ensemble.restart_as(1, server.envs(names.map(|name| (format!("ZABRA_{name}"), ""))));
    ensemble.zabra(&["create", "/a"]).env("ZABRA_SESSION_TIMEOUT", "").ok();
    assert!(ensemble.data_dir(1).join("meta").exists());
}

#[test]
fn a_variable_does_not_start_a_server_beside_its_data() {
    let mut ensemble = Ensemble::start(1);
    ensemble.stop(1);
    let mut server = ensemble.zabra(&["server", "--config", "server-1.toml"]);
    assert!(server.env("ZABRA_DATA_DIR", "elsewhere").fails().contains("which holds data"));
    server.env("ZABRA_DATA_DIR", "./data-1").start().wait_for_stderr("listening");
}

#[test]
fn a_server_waits_for_its_own_name() {
    let ensemble = Ensemble::configure(1, 0, "");
    let mut server = ensemble.zabra(&["server", "--config", "server-1.toml"]);
    // No resolver passes a name with an empty label on.
    let mut server = server.args(["--peer-listen", "new..pod:2888"]).start();
    server.wait_for_stderr("cannot look up \"new..pod:2888\" yet");
    assert!(server.is_running());
}

#[test]
fn no_log_filter_silences_a_server_by_mistake() {
    let ensemble = Ensemble::configure(1, 0, "");
    let server = || ensemble.zabra(&["server", "--config", "server-1.toml"]);
    assert!(server().env("ZABRA_LOG", "warning").fails().contains("write off, error, warn"));
    for filter in ["", "quinn=warn", "warn, zabra=info"] {
        server().env("ZABRA_LOG", filter).start().wait_for_stderr("listening");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let mut ensemble = Ensemble::configure(1, 0, "");
    let text = fs::read_to_string(ensemble.config(1)).unwrap();
    fs::write(ensemble.config(1), format!("\u{feff}{}", text.replace('\n', "  \r\n\r\n"))).unwrap();
    ensemble.restart(1);
    ensemble.zabra(&["create", "/a"]).ok();
}

#[test]
fn a_mistake_in_the_file_is_named() {
    let ensemble = Ensemble::configure(3, 0, "");
    let good = fs::read_to_string(ensemble.config(1)).unwrap();
    for (right, wrong, cause) in [
        (good.as_str(), "", "`members` is not set"),
        ("data_dir", "datadir", "unknown field `datadir`"),
        ("data_dir", "# data_dir", "`data_dir` is not set"),
        ("id = 1\ndata", "id = 9\ndata", "members are [1, 2, 3]"),
        ("id = 1\ndata", "data", "`id` is not set"),
        ("data_dir =", "data_dir = '' #", "`data_dir` is empty"),
        ("data_dir =", "data_dir\u{a0}=", "line 2 has a no-break space (U+00A0)"),
        ("data_dir = ", "data_dir =\u{200b} ", "line 2 has an invisible character (U+200B)"),
        ("[[members]]", "peer_transport = 'udp'\n[[members]]", "write auto, quic or tcp"),
        ("[[members]]", "[zookeeper]\nrequire_login = ['sasl']\n[[members]]", "no JAAS file"),
        ("id = 3", "id = 2", "listed twice"),
        ("peer_address = \"127.0.0.1:", "peer_address = \"", "write host:port"),
        ("[[members]]", "[timing]\nheartbeat = 50\n[[members]]", "250ms"),
        ("[[members]]", "super_digest = 'root:secret'\n[[members]]", "zabra digest"),
        ("[[members]]", "[limits]\nmax_sessions = 0\n[[members]]", "`max_sessions` is 0"),
        ("[[members]]", "[tls]\ncert = 'a.pem'\n[[members]]", "go together"),
    ] {
        fs::write(ensemble.config(1), good.replacen(right, wrong, 1)).unwrap();
        let error = ensemble.zabra(&["server", "--config", "server-1.toml"]).fails();
        assert!(error.contains(cause), "{wrong}: {error}");
    }
    assert!(
        ensemble
            .zabra(&["server", "--config", "absent"])
            .fails()
            .contains("cannot read \"absent\"")
    );
    assert!(!ensemble.data_dir(1).exists());
}

#[test]
fn a_zoo_cfg_under_another_name_is_refused_with_the_remedy() {
    let ensemble = Ensemble::configure(1, 0, "");
    fs::write(ensemble.directory().join("zoo.cfg.new"), "dataDir=/var/lib/zookeeper\n").unwrap();
    let error = ensemble.zabra(&["server", "--config", "zoo.cfg.new"]).fails();
    assert!(error.contains("must end in .cfg"), "{error}");
}

#[test]
fn a_port_or_directory_in_use_is_named_and_its_server_goes_on() {
    let ensemble = Ensemble::start(1);
    ensemble.zabra(&["create", "/kept", "value"]).ok();
    let mut second = ensemble.zabra(&["server", "--config", "server-1.toml"]);
    assert!(second.fails().contains(&format!("{} is in use", ensemble.address(1))));
    second.args(["--client-listen", &free_address(), "--peer-listen", &free_address()]);
    assert!(second.fails().contains(&format!("{} is in use", ensemble.admin_address(1))));
    let error = second.args(["--admin-listen", &free_address()]).fails();
    assert!(error.contains("data-1 is in use"), "{error}");
    assert_eq!(ensemble.zabra(&["get", "/kept"]).ok(), "value\n");
}

#[test]
fn an_even_number_of_voters_gets_a_warning() {
    let mut ensemble = Ensemble::start(2);
    ensemble.process(1).wait_for_stderr("even number");
}

#[test]
fn only_the_superuser_from_init_takes_a_backup_and_a_server_without_one_warns() {
    for has_superuser in [true, false] {
        let (home, port) = (TempDir::new().unwrap(), free_ports(3));
        let run = |arguments: &[&str]| {
            let mut command = zabra(arguments);
            command.current_dir(&home).env("ZABRA_SERVER", format!("127.0.0.1:{port}"));
            command.env("ZABRA_CA", "ensemble/ca.pem").env("ZABRA_CONNECT_TIMEOUT", "50s");
            command
        };
        let ports = ["port", "peer-port", "admin-port"].into_iter().zip(port..);
        let ports = ports.map(|(flag, port)| format!("--{flag}={port}"));
        run(&["init", "127.0.0.1"]).args(ports).args(has_superuser.then_some("--superuser")).ok();
        let server = run(&["server", "--config", "ensemble/server-1/zabra.toml"]).start();
        server.wait_for_stderr("listening");
        assert_eq!(server.stderr().contains("there is no superuser"), !has_superuser);
        if has_superuser {
            assert!(run(&["backup", "copy"]).fails().contains("only the superuser"));
            let login = fs::read_to_string(home.path().join("ensemble/superuser.login")).unwrap();
            run(&["backup", "copy", "--transport", "tcp", "--login", login.trim()]).ok();
        }
    }
}
