//! `zabra init`, `zabra cert` and `zabra digest`: what an ensemble needs before it starts.

use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use zabra_core::{Identity, ServerId};
use zabra_quic::server::{Authority, Issued};

use crate::{input, output};

const DEFAULT_DIRECTORY: &str = "ensemble";
const LOGIN_FILE: &str = "superuser.login";
const PUBLIC: u32 = 0o644;
const SECRET: u32 = 0o600;

/// Write a CA, and certificates and settings for each server of a new ensemble
#[derive(clap::Args)]
pub struct Init {
    /// The voters' host names or IP addresses. A host named again gets the next ports
    #[arg(value_name = "HOST", value_delimiter = ',', value_parser = host)]
    #[arg(default_value = "127.0.0.1,127.0.0.1,127.0.0.1")]
    hosts: Vec<String>,
    /// The hosts of observers, which serve clients and do not vote
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = host)]
    observers: Vec<String>,
    /// Also make a superuser with a random password. Without one, any client can take a backup
    #[arg(long)]
    superuser: bool,
    /// The directory to write, which must be new or empty
    #[arg(long, default_value = DEFAULT_DIRECTORY)]
    dir: PathBuf,
    /// The port for clients
    #[arg(long, default_value_t = 2181, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The port for peers
    #[arg(long, default_value_t = 2888, value_parser = clap::value_parser!(u16).range(1..))]
    peer_port: u16,
    /// The port for metrics and health
    #[arg(long, default_value_t = 9181, value_parser = clap::value_parser!(u16).range(1..))]
    admin_port: u16,
}

fn host(text: &str) -> Result<String> {
    let text = text.trim().trim_start_matches('[').trim_end_matches(']').to_ascii_lowercase();
    let is_in_name =
        |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
    ensure!(
        text.parse::<IpAddr>().is_ok() || !text.is_empty() && text.chars().all(is_in_name),
        "give a host name or an IP address; ports are set by --port and --peer-port"
    );
    Ok(text)
}

/// Where one server runs.
struct Place {
    id: u64,
    host: String,
    is_observer: bool,
    port: u16,
    peer_port: u16,
    admin_port: u16,
}

impl Place {
    fn is_ipv6(&self) -> bool {
        self.host.parse::<Ipv6Addr>().is_ok()
    }

    fn address(&self, port: u16) -> String {
        if self.is_ipv6() {
            format!("[{}]:{port}", self.host)
        } else {
            format!("{}:{port}", self.host)
        }
    }

    /// A machine often cannot bind the name that others reach it by.
    fn listen(&self, port: u16) -> String {
        if self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            return self.address(port);
        }
        format!("{}:{port}", if self.is_ipv6() { "[::]" } else { "0.0.0.0" })
    }

    fn member(&self) -> String {
        let (id, peer, client) = (self.id, self.address(self.peer_port), self.address(self.port));
        let observer = if self.is_observer { "observer = true\n" } else { "" };
        format!(
            "\n[[members]]\nid = {id}\npeer_address = {peer:?}\nclient_address = {client:?}\n{observer}"
        )
    }

    fn settings(&self, superuser: &str, members: &str) -> String {
        let [client, peer, admin] =
            [self.port, self.peer_port, self.admin_port].map(|port| self.listen(port));
        format!(
            "# Paths start from this file. `zabra server --help` lists every setting.\n\
             id = {}\ndata_dir = \"data\"\n\
             client_listen = {client:?}\npeer_listen = {peer:?}\nadmin_listen = {admin:?}\n{superuser}\n\
             [tls]\nca = \"ca.pem\"\ncert = \"server.pem\"\nkey = \"server.key\"\n{members}",
            self.id
        )
    }
}

impl Init {
    pub async fn run(self) -> Result<()> {
        let (places, dir) = (self.places()?, &self.dir);
        ensure!(
            fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none()),
            "{dir:?} is not empty, and may hold an ensemble's keys; choose another --dir"
        );
        if self.hosts.len().is_multiple_of(2) {
            let voters = self.hosts.len();
            tracing::warn!(
                voters,
                "an even number of voters survives no more failures than one fewer"
            );
        }
        let (authority, ca) = Authority::generate()?;
        save(dir, "ca", &ca)?;
        let superuser =
            self.superuser.then(|| make_superuser(dir)).transpose()?.unwrap_or_default();
        let members: String = places.iter().map(Place::member).collect();
        for place in &places {
            let home = dir.join(format!("server-{}", place.id));
            let hosts = std::slice::from_ref(&place.host);
            save(&home, "server", &authority.issue_server(ServerId(place.id), hosts)?)?;
            write_new(&home.join("ca.pem"), &ca.certificate, PUBLIC)?;
            write_new(&home.join("zabra.toml"), &place.settings(&superuser, &members), PUBLIC)?;
        }

        let dir = dir.display();
        output::line("Copy each server's folder to its host, and start it there:\n")?;
        for Place { id, host, .. } in &places {
            output::line(format!(
                "  zabra server --config {dir}/server-{id}/zabra.toml   # {host}"
            ))?;
        }
        let servers: Vec<_> = places.iter().map(|place| place.address(place.port)).collect();
        output::line(format!(
            "\nClients need:\n\n  export ZABRA_SERVER={} ZABRA_CA={dir}/ca.pem\n\n\
             Keep {dir}/ca.key secret; only `zabra cert` needs it.",
            servers.join(",")
        ))?;
        if self.superuser {
            output::line(format!(
                "\nKeep {dir}/{LOGIN_FILE} secret too. It passes every ACL, and alone can take backups:\n\n  \
                 export ZABRA_LOGIN=$(cat {dir}/{LOGIN_FILE})"
            ))?;
        }
        Ok(())
    }

    fn places(&self) -> Result<Vec<Place>> {
        let mut places: Vec<Place> = Vec::new();
        for (id, host) in (1..).zip(self.hosts.iter().chain(&self.observers)) {
            let earlier = places.iter().filter(|place| place.host == *host).count();
            let shift = |port: u16| {
                u16::try_from(usize::from(port) + earlier).context("the ports run past 65535")
            };
            places.push(Place {
                id,
                host: host.clone(),
                is_observer: places.len() >= self.hosts.len(),
                port: shift(self.port)?,
                peer_port: shift(self.peer_port)?,
                admin_port: shift(self.admin_port)?,
            });
        }
        Ok(places)
    }
}

/// Writes a new login to its file, and gives the line of settings that makes it the superuser.
fn make_superuser(directory: &Path) -> Result<String> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no randomness: {error}"))?;
    let login = format!("super:{}", BASE64_URL_SAFE_NO_PAD.encode(secret));
    write_new(&directory.join(LOGIN_FILE), &format!("{login}\n"), SECRET)?;
    Ok(format!("super_digest = {:?}\n", Identity::digest(login).id))
}

/// Issue a certificate from the CA that `zabra init` made, and print its files' names
#[derive(clap::Args)]
pub struct Cert {
    #[command(subcommand)]
    holder: Holder,
    /// The directory that `zabra init` wrote
    #[arg(long, global = true, default_value = DEFAULT_DIRECTORY)]
    dir: PathBuf,
    /// Where to write the certificate and its key
    #[arg(long, global = true, default_value = ".", value_name = "DIR")]
    out: PathBuf,
}

#[derive(clap::Subcommand)]
enum Holder {
    /// For a client, whom the ACL entry x509:NAME then matches
    Client {
        /// The client's name, formed like a host name
        name: String,
    },
    /// For a server: a new member, or one whose certificate is to be replaced
    Server {
        /// The server's id
        id: u64,
        /// Host names or IP addresses to list in it. ZooKeeper's clients check them
        #[arg(value_name = "HOST", value_delimiter = ',', value_parser = host)]
        hosts: Vec<String>,
    },
}

impl Cert {
    pub async fn run(self) -> Result<()> {
        let authority = Authority::load(&self.dir.join("ca.key"))?;
        let (name, issued) = match &self.holder {
            Holder::Client { name } => (name.as_str(), authority.issue_client(name)?),
            Holder::Server { id, hosts } => {
                ("server", authority.issue_server(ServerId(*id), hosts)?)
            }
        };
        save(&self.out, name, &issued)?.iter().try_for_each(|file| output::line(file.display()))
    }
}

/// Print the hash of a login, for `super_digest` or a `digest` ACL. The password is read from stdin
#[derive(clap::Args)]
pub struct Digest {
    /// The user's name
    user: String,
}

impl Digest {
    pub async fn run(self) -> Result<()> {
        ensure!(!self.user.contains(':'), "give the user's name alone, and the password on stdin");
        let password = input::read_password().context("cannot read the password")?;
        ensure!(!password.is_empty(), "the password is empty; write it to stdin");
        output::line(Identity::digest(format!("{}:{password}", self.user)).id)
    }
}

fn save(directory: &Path, name: &str, issued: &Issued) -> Result<[PathBuf; 2]> {
    fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))?;
    let [certificate, key] = ["pem", "key"].map(|kind| directory.join(format!("{name}.{kind}")));
    ensure!(
        !certificate.exists() && !key.exists(),
        "{certificate:?} or its key exists; move them away, or choose another --out"
    );
    // Java reads a key in PEM only from a file that also holds its certificate.
    write_new(&key, &format!("{}{}", issued.key, issued.certificate), SECRET)?;
    write_new(&certificate, &issued.certificate, PUBLIC)?;
    Ok([certificate, key])
}

fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {path:?}"))
}
