//! Changing the members of a running ensemble, and recovering from the loss of its majority.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use zabra_core::Identity;

use crate::support::{Ensemble, Process, Run, Signal, eventually, free_address, zabra};

/// On a busy machine, a shorter timeout would bring elections that a handover then loses to.
const CALM: &str = "3s";

/// An ensemble, and the servers that have joined it.
struct Growing {
    founders: Ensemble,
    joined: BTreeMap<u64, (String, Process)>,
}

impl Growing {
    fn start(voters: usize, settings: &str) -> Self {
        Self { founders: founded(voters, settings), joined: BTreeMap::new() }
    }

    /// Runs a command against the newest member.
    fn zabra(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.founders.zabra(arguments);
        command.env("ZABRA_LOGIN", "root:secret");
        command.envs(self.joined.values().last().map(|(address, _)| ("ZABRA_SERVER", address)));
        command
    }

    fn join(&self, id: u64, via: &str) -> Process {
        let (id, data) = (id.to_string(), self.founders.data_dir(id as usize));
        zabra(&["server", "--id", &id, "--join", via, "--data-dir"])
            .arg(data)
            .args(["--failure-timeout", CALM])
            .start()
    }

    fn add(&mut self, id: u64) {
        let (peer, client) = (free_address(), free_address());
        self.zabra(&["member", "add", &id.to_string(), &peer, &client]).ok();
        let via = self.joined.values().last().map(|(address, _)| address.clone());
        let process = self.join(id, &via.unwrap_or(self.founders.addresses()));
        eventually("its vote", || self.voters().contains(&id).then_some(()));
        self.joined.insert(id, (client, process));
    }

    fn voters(&self) -> Vec<u64> {
        let output = self.zabra(&["member", "list", "--json"]).output().unwrap().stdout;
        let members = serde_json::Deserializer::from_slice(&output).into_iter::<Value>();
        let voters = members.map(Result::unwrap).filter(|member| member["role"] == "voter");
        voters.map(|member| member["id"].as_u64().unwrap()).collect()
    }
}

fn founded(voters: usize, settings: &str) -> Ensemble {
    let ensemble =
        Ensemble::start_with(voters, 0, &format!("{settings}\ntiming.failure_timeout = {CALM:?}"));
    for id in ensemble.ids() {
        eventually("version 2", || ensemble.status(id).filter(|status| status["version"] == 2));
    }
    ensemble
}

#[tokio::test(flavor = "multi_thread")]
async fn every_server_is_replaced_under_a_client_that_knew_only_the_first() {
    let mut ensemble = Growing::start(3, "");
    let client = ensemble.founders.client().await;
    let guard = zabra_lock::Mutex::new(&client, "/lock").lock().await.unwrap();
    client.create("/count", "").await.unwrap();
    let is_done = Arc::new(AtomicBool::new(false));
    let load = tokio::spawn({
        let (client, is_done) = (client.clone(), is_done.clone());
        async move {
            for count in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                assert_eq!(client.add("/count", 1).await, Ok(count));
            }
        }
    });

    for old in 1..=3 {
        ensemble.add(old as u64 + 3);
        ensemble.zabra(&["member", "lead", &old.to_string()]).ok();
        ensemble.zabra(&["member", "remove", &old.to_string()]).ok();
        let removed = ensemble.founders.process(old);
        removed.finish();
        assert!(removed.stderr().contains(&format!("server {old} was removed")));
    }
    is_done.store(true, Ordering::Relaxed);
    load.await.unwrap();
    assert_eq!(ensemble.voters(), [4, 5, 6]);
    assert!(client.add("/count", 0).await.unwrap() > 0);
    assert!(guard.is_held());
}

#[test]
fn an_ensemble_grows_to_five_and_back_and_a_member_changes_its_role() {
    let mut ensemble = Growing::start(1, "");
    ensemble.zabra(&["create", "/kept", "safe"]).ok();
    (2..=5).for_each(|id| ensemble.add(id));
    ensemble.zabra(&["member", "set", "2", "--observer"]).ok();
    assert_eq!(ensemble.voters(), [1, 3, 4, 5]);
    ensemble.zabra(&["member", "set", "2", "--voter"]).ok();
    assert_eq!(ensemble.voters(), [1, 2, 3, 4, 5]);
    for id in ["1", "2", "3", "4"] {
        ensemble.zabra(&["member", "remove", id]).ok();
    }
    assert!(ensemble.zabra(&["member", "remove", "5"]).fails().contains("no voter"));

    // It needs nobody at the address that it first joined by.
    ensemble.joined.get_mut(&5).unwrap().1.kill();
    let _restarted = ensemble.join(5, &free_address());
    assert_eq!(ensemble.zabra(&["get", "/kept"]).ok().trim(), "safe");
}

#[test]
fn dangerous_changes_are_refused_with_their_reasons() {
    let mut ensemble = founded(3, "");
    let (peer, client) = (free_address(), free_address());
    let refusal = |ensemble: &Ensemble, arguments: &[&str]| {
        ensemble.zabra(&[&["member"], arguments].concat()).fails()
    };
    let list = || ensemble.zabra(&["get", "/zookeeper/config"]).ok();
    let before = list();
    for (arguments, reason) in [
        (&["add", "2", &peer, &client][..], "the id 2 is in use"),
        (&["add", "4", &peer, ensemble.address(3)], "in use by server 3"),
        (&["add", "4", "0.0.0.0:2888", &client], "where others reach it"),
        (&["add", "4", "a b:1", &client], "is not an address"),
        (&["remove", "9"], "server 9 is not a member"),
        (&["lead", "9"], "server 9 is not a member"),
    ] {
        let said = refusal(&ensemble, arguments);
        assert!(said.contains(reason), "{arguments:?}: {said}");
    }
    assert_eq!(list(), before);

    ensemble.zabra(&["member", "add", "4", &peer, &client]).ok();
    assert!(refusal(&ensemble, &["remove", "1"]).contains("server 4 is becoming a voter"));
    assert!(ensemble.zabra(&["status"]).ok().contains("Server 4 is becoming a voter"));
    ensemble.zabra(&["member", "remove", "4"]).ok();

    ensemble.kill(3);
    assert!(refusal(&ensemble, &["remove", "2"]).contains("with server 3 away"));
    assert!(refusal(&ensemble, &["lead", "3"]).contains("away"));
    ensemble.zabra(&["member", "remove", "3"]).ok();
}

#[test]
fn only_the_superuser_changes_members_through_a_server_that_joined_too() {
    let digest = Identity::digest("root:secret").id;
    let mut ensemble = Growing::start(1, &format!("super_digest = {digest:?}"));
    ensemble.add(2);
    let anonymous = |arguments| ensemble.zabra(arguments).env_remove("ZABRA_LOGIN").fails();
    assert!(anonymous(&["member", "remove", "1"]).contains("only the superuser"));
    assert!(anonymous(&["upgrade", "finish"]).contains("only the superuser"));
    assert!(anonymous(&["backup", "stolen"]).contains("only the superuser"));
    ensemble.zabra(&["member", "remove", "1"]).ok();

    let (address, mut joined) = ensemble.joined.remove(&2).unwrap();
    joined.kill();
    let members = format!("2={}/{address}", free_address());
    let mut moved = zabra(&["server", "--members", &members, "--data-dir"]);
    let _moved = moved.arg(ensemble.founders.data_dir(2)).start();
    let mut backup = ensemble.founders.zabra(&["backup", "stolen", "--server", &address]);
    assert!(backup.fails().contains("only the superuser"));
}

#[test]
fn a_server_that_was_never_added_is_told_how_to_join() {
    let ensemble = Growing::start(1, "");
    let mut stranger = ensemble.join(7, &ensemble.founders.addresses());
    assert!(!stranger.finish().success());
    assert!(stranger.stderr().contains("zabra member add 7"));
}

/// Leaves only server `id` in its own list of members.
fn list_only_itself(ensemble: &Ensemble, id: usize) {
    let text = fs::read_to_string(ensemble.config(id)).unwrap();
    let parts: Vec<&str> = text.split("[[members]]").collect();
    fs::write(ensemble.config(id), [parts[0], parts[id]].join("[[members]]")).unwrap();
}

#[test]
fn a_shorter_list_in_a_file_is_not_believed() {
    let mut ensemble = founded(3, "");
    ensemble.ids().for_each(|id| ensemble.stop(id));
    list_only_itself(&ensemble, 1);
    ensemble.restart(1);
    ensemble.process(1).wait_for_stderr("are not believed");
    assert!(ensemble.process(1).stderr().contains(&ensemble.address(3).to_owned()));
    let status = eventually("its status", || ensemble.status(1));
    assert_eq!(
        (&status["role"], status["members"].as_array().unwrap().len()),
        (&"looking".into(), 3)
    );
    ensemble.restart(2);
    ensemble.zabra(&["create", "/back", ""]).ok();
}

#[test]
fn founders_whose_lists_differ_name_both() {
    let mut ensemble = Ensemble::configure(3, 0, "");
    let text = fs::read_to_string(ensemble.config(1)).unwrap();
    fs::write(ensemble.config(1), text.rsplit_once("[[members]]").unwrap().0).unwrap();
    [1, 2].into_iter().for_each(|id| ensemble.restart(id));
    ensemble.process(1).wait_for_stderr("has the voters [1, 2, 3] and this server has [1, 2]");
    ensemble.process(2).wait_for_stderr("has the voters [1, 2] and this server has [1, 2, 3]");
}

#[test]
fn a_whole_ensemble_moves_by_its_settings() {
    let mut ensemble = founded(3, "");
    ensemble.zabra(&["create", "/kept", "safe"]).ok();
    ensemble.ids().for_each(|id| ensemble.stop(id));
    let moved: Vec<String> = ensemble.ids().map(|_| free_address()).collect();
    for id in ensemble.ids() {
        let (text, mut addresses) =
            (fs::read_to_string(ensemble.config(id)).unwrap(), moved.iter());
        let lines = text.lines().map(|line| match line.starts_with("peer_address") {
            true => format!("peer_address = {:?}\n", addresses.next().unwrap()),
            false => format!("{line}\n"),
        });
        fs::write(ensemble.config(id), lines.collect::<String>()).unwrap();
        ensemble.restart(id);
    }
    assert_eq!(ensemble.zabra(&["get", "/kept"]).ok().trim(), "safe");
    ensemble.zabra(&["member", "set", "1", "--peer-address", &moved[0]]).ok();
    assert!(ensemble.zabra(&["member", "list"]).ok().contains(&moved[0]));
}

#[test]
fn no_listening_address_is_stored_as_one_to_dial() {
    let mut ensemble = Ensemble::configure(3, 0, "insecure = true");
    for id in ensemble.ids() {
        let text = fs::read_to_string(ensemble.config(id)).unwrap();
        let mut parts: Vec<String> = text.split("[[members]]").map(str::to_owned).collect();
        let peer = parts[id].split('"').nth(1).unwrap().to_owned();
        let listen =
            format!("peer_listen = {peer:?}\nclient_listen = {:?}\n", ensemble.address(id));
        parts[id] = parts[id].replace("127.0.0.1", "0.0.0.0");
        fs::write(ensemble.config(id), listen + &parts.join("[[members]]")).unwrap();
        ensemble.restart(id);
    }
    let config = eventually("stored members", || {
        Some(ensemble.zabra(&["get", "/zookeeper/config"]).ok())
            .filter(|it| it.contains("server.3"))
    });
    assert!(!config.contains("0.0.0.0"), "{config}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_of_one_address_keeps_its_lock_when_that_server_dies() {
    let mut ensemble = founded(3, "");
    let builder = zabra_quic::Quic::new().unwrap().client(ensemble.address(1));
    let client = builder.session_timeout(crate::support::PATIENCE).connect().await.unwrap();
    let guard = zabra_lock::Mutex::new(&client, "/lock").lock().await.unwrap();
    ensemble.kill(1);
    client.create("/after", "").await.unwrap();
    assert!(guard.is_held());
}

#[test]
fn a_lone_survivor_gives_a_new_ensemble_its_data() {
    let mut old = founded(3, "");
    let survivor = old.leader();
    old.zabra(&["create", "/last", "write"]).ok();
    let data = old.data_dir(survivor).to_string_lossy().into_owned();
    assert!(old.zabra(&["backup", "saved", "--data-dir", &data]).fails().contains("in use"));
    old.process(survivor).signal(Signal::SIGKILL);
    old.ids().for_each(|id| old.kill(id));

    let files = || {
        fs::read_dir(&data)
            .unwrap()
            .map(|it| fs::read(it.unwrap().path()).unwrap())
            .collect::<Vec<_>>()
    };
    let before = files();
    let mut backup = old.zabra(&["backup", "saved", "--data-dir", &data]).start();
    backup.ok();
    assert!(backup.stderr().contains("are missing"));
    assert_eq!(files(), before);

    let mut new = Ensemble::configure(1, 0, "");
    zabra(&["restore"])
        .arg(old.directory().join("saved"))
        .arg("--data-dir")
        .arg(new.data_dir(1))
        .ok();
    new.restart(1);
    assert_eq!(new.zabra(&["get", "/last"]).ok().trim(), "write");
    assert_eq!(new.zabra(&["member", "list", "--json"]).ok().lines().count(), 1);
    assert!(
        old.zabra(&["backup", "saved", "--data-dir", "."]).fails().contains("none of zabra's data")
    );
}
