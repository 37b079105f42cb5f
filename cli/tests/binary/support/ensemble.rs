//! An ensemble of `zabra server` processes on free loopback ports.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use zabra_core::Client;

use super::{PATIENCE, Process, Run, Signal, ZABRA, eventually, free_address, zabra};

/// Servers are numbered from 1, voters first.
pub struct Ensemble {
    servers: Vec<Server>,
    directory: TempDir,
}

struct Server {
    client_address: String,
    admin_address: String,
    process: Option<Process>,
    is_paused: bool,
}

impl Ensemble {
    /// Starts `voters` servers, and waits until all of them serve.
    pub fn start(voters: usize) -> Self {
        Self::start_with(voters, 0, "")
    }

    /// As `start`, with observers, and with TOML `settings` in every server's file.
    pub fn start_with(voters: usize, observers: usize, settings: &str) -> Self {
        let mut ensemble = Self::configure(voters, observers, settings);
        ensemble.ids().for_each(|id| ensemble.restart(id));
        ensemble.wait_until_serving();
        ensemble
    }

    /// Writes the servers' files, and starts none of them.
    pub fn configure(voters: usize, observers: usize, settings: &str) -> Self {
        let server = |_| Server {
            client_address: free_address(),
            admin_address: free_address(),
            process: None,
            is_paused: false,
        };
        let servers = (0..voters + observers).map(server).collect();
        let ensemble = Self { servers, directory: TempDir::new().unwrap() };
        let mut members = String::new();
        for id in ensemble.ids() {
            let (peer, client, observer) = (free_address(), ensemble.address(id), id > voters);
            write!(members, "[[members]]\nid = {id}\nobserver = {observer}\n").unwrap();
            write!(members, "peer_address = {peer:?}\nclient_address = {client:?}\n").unwrap();
        }
        for id in ensemble.ids() {
            let (data, admin) = (ensemble.data_dir(id), ensemble.admin_address(id));
            let own = format!("id = {id}\ndata_dir = {data:?}\nadmin_listen = {admin:?}");
            std::fs::write(ensemble.config(id), format!("{own}\n{settings}\n{members}")).unwrap();
        }
        ensemble
    }

    pub fn ids(&self) -> RangeInclusive<usize> {
        1..=self.servers.len()
    }

    /// A directory for the test's own files, deleted with the ensemble.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn config(&self, id: usize) -> PathBuf {
        self.directory().join(format!("server-{id}.toml"))
    }

    pub fn data_dir(&self, id: usize) -> PathBuf {
        self.directory().join(format!("data-{id}"))
    }

    /// Where server `id` takes clients.
    pub fn address(&self, id: usize) -> &str {
        &self.servers[id - 1].client_address
    }

    /// Where server `id` serves its metrics.
    pub fn admin_address(&self, id: usize) -> &str {
        &self.servers[id - 1].admin_address
    }

    /// All client addresses, as `--server` takes them.
    pub fn addresses(&self) -> String {
        self.ids().map(|id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    /// `zabra` with these arguments, aimed at this ensemble and run in its directory.
    pub fn zabra(&self, arguments: &[&str]) -> Command {
        self.command(ZABRA, arguments)
    }

    /// A shell script in the same setting, which finds the binary in `$0`.
    pub fn sh(&self, script: &str) -> Command {
        self.command("sh", &["-c", script, ZABRA])
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = super::command(program, arguments);
        command.env("ZABRA_SERVER", self.addresses()).current_dir(self.directory());
        command.env("ZABRA_CONNECT_TIMEOUT", "50s");
        command
    }

    /// A client in the test's own process. The test needs a multi-threaded runtime, since the
    /// other helpers block.
    pub async fn client(&self) -> Client {
        let builder = zabra_quic::Quic::new().unwrap().client(&self.addresses());
        builder.connect_timeout(PATIENCE).session_timeout(PATIENCE).connect().await.unwrap()
    }

    /// What server `id` says about itself in `zabra status --json`, if it answers.
    pub fn status(&self, id: usize) -> Option<Value> {
        let mut command = zabra(&["status", "--json", "--only", "--server", self.address(id)]);
        let status: Value = serde_json::from_slice(&command.output().unwrap().stdout).ok()?;
        Some(status).filter(|status| status["error"].is_null())
    }

    /// Waits until a running server leads a majority.
    pub fn leader(&self) -> usize {
        let leads = |status: Value| status["role"] == "leading" && status["is_serving"] == true;
        eventually("a leader", || self.running().find(|&id| self.status(id).is_some_and(leads)))
    }

    /// Waits until every running server has caught up.
    pub fn wait_until_serving(&self) {
        for id in self.running() {
            eventually(&format!("server {id} to serve"), || {
                self.status(id).filter(|status| status["is_serving"] == true)
            });
        }
    }

    /// The process of server `id`, since it was last started.
    pub fn process(&mut self, id: usize) -> &mut Process {
        self.servers[id - 1].process.as_mut().expect("the server is not running")
    }

    /// `kill -9`.
    pub fn kill(&mut self, id: usize) {
        self.servers[id - 1].process = None;
    }

    /// SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self, id: usize) {
        self.process(id).signal(Signal::SIGTERM);
        self.process(id).ok();
        self.kill(id);
    }

    /// SIGSTOP.
    pub fn pause(&mut self, id: usize) {
        self.process(id).signal(Signal::SIGSTOP);
        self.servers[id - 1].is_paused = true;
    }

    /// SIGCONT.
    pub fn resume(&mut self, id: usize) {
        self.process(id).signal(Signal::SIGCONT);
        self.servers[id - 1].is_paused = false;
    }

    /// Starts server `id` on its data, after a `kill -9` if it is running. It does not wait.
    pub fn restart(&mut self, id: usize) {
        self.restart_as(id, zabra(&["server", "--config"]).arg(self.config(id)));
    }

    /// As `restart`, by a command of the test's own.
    pub fn restart_as(&mut self, id: usize, command: &mut Command) {
        self.kill(id);
        self.servers[id - 1].process = Some(command.start());
        self.servers[id - 1].is_paused = false;
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        let servers = self.ids().zip(&self.servers);
        servers
            .filter(|(_, server)| server.process.is_some() && !server.is_paused)
            .map(|(id, _)| id)
    }
}
