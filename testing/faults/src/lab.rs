//! Servers as processes, each in a network namespace of its own, joined by a bridge. Clients run
//! in this process, at the bridge's address.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use zabra_core::Status;
use zabra_core::client::Admin;
use zabra_quic::{Quic, Route, Security};

use crate::{Plan, RECOVERY_TIME};

/// The address of every client.
pub const CLIENTS: u8 = 254;
const STATUS_PATIENCE: Duration = Duration::from_millis(500);

pub fn ip(host: u8) -> String {
    format!("10.77.0.{host}")
}

/// A process that is killed when this is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Host {
    server: Option<Process>,
    /// Keeps the namespace, and so its address, while the server is dead.
    anchor: Process,
    has_joined: bool,
}

impl Host {
    fn new(id: u8) -> Result<Self> {
        let mut anchor = Command::new("unshare");
        anchor.args(["--net", "sh", "-c", "echo; exec cat"]);
        let mut anchor = Process(anchor.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let stdout = anchor.0.stdout.take().expect("it is piped");
        ensure!(BufReader::new(stdout).lines().next().is_some(), "cannot make a namespace");
        let pid = anchor.0.id();
        run_ip(Command::new("ip"), &format!("link add to{id} type veth peer eth0 netns {pid}"))?;
        run_ip(Command::new("ip"), &format!("link set to{id} master bridge0 up"))?;
        let host = Self { server: None, anchor, has_joined: false };
        for setting in
            [&format!("address add {}/24 dev eth0", ip(id)), "link set eth0 up", "link set lo up"]
        {
            run_ip(host.inside("ip"), setting)?;
        }
        let table =
            "add table ip faults; add chain ip faults in { type filter hook input priority 0; }";
        succeed(host.inside("nft").arg(table))?;
        Ok(host)
    }

    fn inside(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.anchor.0.id())).arg(program.as_ref());
        command
    }
}

pub struct Lab {
    binary: PathBuf,
    directory: PathBuf,
    hosts: Vec<Host>,
    route: Route,
    pub voters: u8,
    pub quic: Quic,
}

impl Lab {
    /// Builds the network and the servers' settings. No server runs yet.
    pub fn new(plan: &Plan, directory: &Path) -> Result<Self> {
        let links = succeed(Command::new("ip").args(["-oneline", "link", "show", "up"]))?;
        ensure!(
            links.is_empty(),
            "this would change a network in use; start it with testing/faults/run"
        );
        let address = format!("address add {}/24 dev bridge0", ip(CLIENTS));
        for setting in
            ["link add bridge0 type bridge", &address, "link set bridge0 up", "link set lo up"]
        {
            run_ip(Command::new("ip"), setting)?;
        }
        let binary = fs::canonicalize(&plan.binary)
            .with_context(|| format!("cannot find {:?}; build it first", plan.binary))?;
        let ids = 1..=plan.voters + plan.observers;
        let mut init = Command::new(&binary);
        init.arg("init").arg("--dir").arg(directory);
        for id in ids.clone() {
            init.arg(if id <= plan.voters { ip(id) } else { format!("--observers={}", ip(id)) });
        }
        succeed(&mut init)?;
        Ok(Self {
            binary,
            directory: directory.to_owned(),
            hosts: ids.map(Host::new).collect::<Result<_>>()?,
            route: plan.transport,
            voters: plan.voters,
            quic: Quic::with_security(Security::new().ca(directory.join("ca.pem")))?
                .route(plan.transport),
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn servers(&self) -> Vec<u8> {
        (1..=self.hosts.len() as u8).collect()
    }

    pub fn address(&self, id: u8) -> String {
        format!("{}:2181", ip(id))
    }

    /// Of the servers that answer.
    pub async fn statuses(&self) -> Vec<Status> {
        let mut statuses = Vec::new();
        for id in self.servers() {
            let address = self.address(id);
            let asked = zabra_core::client::status(&self.quic, &address);
            statuses
                .extend(tokio::time::timeout(STATUS_PATIENCE, asked).await.into_iter().flatten());
        }
        statuses
    }

    pub async fn admin(&self) -> Result<Admin> {
        let builder = self.quic.client(&self.addresses()).session_timeout(RECOVERY_TIME);
        Ok(builder.connect_timeout(RECOVERY_TIME).connect().await?.admin())
    }

    /// Waits for a removed server to stop by itself, and empties it. It will start as one that joins.
    pub async fn replace_removed(&mut self, id: u8) -> Result<()> {
        let (host, began) = (&mut self.hosts[usize::from(id - 1)], std::time::Instant::now());
        while host.server.as_mut().is_some_and(|it| matches!(it.0.try_wait(), Ok(None))) {
            ensure!(began.elapsed() < RECOVERY_TIME, "server {id} was removed, and still runs");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        (host.server, host.has_joined) = (None, true);
        Ok(fs::remove_dir_all(self.directory.join(format!("server-{id}/data")))?)
    }

    fn addresses(&self) -> String {
        self.servers().into_iter().map(|id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    /// Makes a server lose the incoming packets that match this nftables expression.
    pub fn drop_at(&self, id: u8, matching: &str) -> Result<()> {
        let rule = format!("add rule ip faults in {matching} drop");
        succeed(self.hosts[usize::from(id - 1)].inside("nft").arg(rule)).map(drop)
    }

    /// As `kill -9`.
    pub fn kill(&mut self, id: u8) {
        self.hosts[usize::from(id - 1)].server = None;
    }

    pub fn signal(&self, id: u8, signal: Signal) -> Result<()> {
        let Some(server) = &self.hosts[usize::from(id - 1)].server else { return Ok(()) };
        Ok(kill(Pid::from_raw(server.0.id().try_into()?), signal)?)
    }

    /// Lifts every fault: mends the network, wakes paused servers and starts dead ones.
    pub fn restore(&mut self) -> Result<()> {
        self.check_alive()?;
        let addresses = self.addresses();
        for id in self.servers() {
            self.signal(id, Signal::SIGCONT)?;
            let host = &mut self.hosts[usize::from(id - 1)];
            succeed(host.inside("nft").arg("flush chain ip faults in"))?;
            if host.server.is_none() {
                let home = self.directory.join(format!("server-{id}"));
                let log = File::options().create(true).append(true).open(home.join("output"))?;
                let mut server = host.inside(&self.binary);
                server.args(["server", "--config"]).arg(home.join("zabra.toml"));
                // Small files and a short memory make snapshots, purges and full transfers common.
                server.envs([
                    ("ZABRA_SEGMENT_BYTES", "16384"),
                    ("ZABRA_SNAPSHOT_BYTES", "32768"),
                    ("ZABRA_HISTORY_BYTES", "16384"),
                ]);
                // Whatever the machine's cores, some servers have a pool and some have none.
                server.env("ZABRA_POOL_THREADS", (id % 3).to_string());
                server.envs(host.has_joined.then_some(("ZABRA_JOIN", &addresses)));
                server.env("ZABRA_PEER_TRANSPORT", self.route.to_string());
                host.server = Some(Process(server.stdout(log.try_clone()?).stderr(log).spawn()?));
            }
        }
        Ok(())
    }

    /// Fails if a server has ended without being killed.
    pub fn check_alive(&mut self) -> Result<()> {
        for (id, host) in (1..).zip(&mut self.hosts) {
            if let Some(server) = &mut host.server
                && let Some(status) = server.0.try_wait()?
            {
                bail!("server {id} ended by itself ({status}); see server-{id}/output");
            }
        }
        Ok(())
    }
}

fn run_ip(mut ip: Command, arguments: &str) -> Result<()> {
    succeed(ip.args(arguments.split(' '))).map(drop)
}

/// Runs a command to its end, and gives what it printed.
fn succeed(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
