//! `zabra naming`.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;
use tokio::net::{TcpListener, UdpSocket};
use zabra_core::Client;
use zabra_naming::{DnsServer, Filter, Instance, Instances, Listed, Names, Service, State};

use crate::connection::ClientArgs;
use crate::output::{self, Data, Output};
use crate::signals::{Signals, until_signalled};

/// Register and find services, and bind names to values
#[derive(clap::Args)]
pub struct Naming {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep an instance registered until SIGINT or SIGTERM
    Register(Register),
    /// Remove a permanent registration
    Deregister { service: String, address: String },
    /// Delete a service that has no instances
    Delete {
        service: String,
        /// Deregister its permanent instances first
        #[arg(long)]
        force: bool,
    },
    /// Print the address of each instance that is up
    Resolve {
        #[command(flatten)]
        selection: Selection,
        /// Also print draining and unhealthy instances, and each one's state
        #[arg(long)]
        all: bool,
    },
    /// Print a service's instances as they come (+), change (~) and go (-)
    Watch(Selection),
    /// List the services, and how many of their instances are up
    #[command(visible_alias = "list")]
    Services,
    /// Answer A, AAAA and SRV queries for SERVICE.service.DOMAIN
    Dns(Dns),
    /// Give a name such as db/orders/primary a value
    Bind {
        name: String,
        value: String,
        /// Replace the value if the name is bound
        #[arg(long)]
        replace: bool,
    },
    /// Bind PREFIX followed by a number never given before, and print that name
    Allocate { prefix: String, value: Option<String> },
    /// Print a name's value
    Lookup { name: String },
    /// Remove a name's value
    Unbind { name: String },
    /// List the names directly below PARENT, or at the top
    Names { parent: Option<String> },
}

#[derive(clap::Args)]
struct Register {
    service: String,
    /// Where consumers reach the instance, as HOST:PORT
    address: String,
    /// Its share of the calls, from 1 to 10000
    #[arg(long, default_value_t = 100)]
    weight: u32,
    /// Where it runs
    #[arg(long)]
    zone: Option<String>,
    /// The version of the service that it provides
    #[arg(long)]
    version: Option<String>,
    /// Metadata; may be repeated
    #[arg(long = "meta", value_name = "KEY=VALUE", value_parser = key_and_value)]
    metadata: Vec<(String, String)>,
    /// Exit at once, and leave it registered until `zabra naming deregister`
    #[arg(long, conflicts_with_all = ["check", "drain"])]
    permanent: bool,
    /// Take calls only while this shell command succeeds
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// The time between checks
    #[arg(long, value_name = "DURATION", default_value = "2s", requires = "check")]
    #[arg(value_parser = humantime::parse_duration)]
    check_interval: Duration,
    /// When signalled, stop new calls and stay this long before deregistering
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    drain: Option<Duration>,
}

#[derive(clap::Args)]
struct Selection {
    service: String,
    /// Only instances in this zone
    #[arg(long)]
    zone: Option<String>,
    /// Only instances of this version; a final * stands for any ending
    #[arg(long)]
    version: Option<String>,
    /// Only instances with this metadata; may be repeated
    #[arg(long = "meta", value_name = "KEY=VALUE", value_parser = key_and_value)]
    metadata: Vec<(String, String)>,
}

#[derive(clap::Args)]
struct Dns {
    /// Where to take queries, over UDP and TCP
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8053")]
    listen: SocketAddr,
    /// The domain to answer for
    #[arg(long, default_value = "zabra")]
    domain: String,
    /// How long resolvers may cache an answer
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = humantime::parse_duration)]
    ttl: Duration,
}

impl Naming {
    pub async fn run(self) -> Result<()> {
        let Self { action, client: args } = self;
        args.with_client(async |client| action.run(client, args.output).await).await
    }
}

impl Action {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let names = Names::new(client);
        match self {
            Self::Register(register) => register.run(client, output).await,
            Self::Deregister { service, address } => {
                Service::new(client, &service).deregister(&address).await?;
                output.confirm(json!({ "service": service, "address": address }))
            }
            Self::Delete { service, force } => {
                let is_deleted = delete(Service::new(client, &service), force).await?;
                ensure!(is_deleted, "there is no service {service:?}; see `zabra naming services`");
                output.confirm(json!({ "service": service }))
            }
            Self::Resolve { selection, all } => selection.resolve(client, all, output).await,
            Self::Watch(selection) => selection.watch(client, output).await,
            Self::Services => list_services(client, output).await,
            Self::Dns(dns) => dns.run(client).await,
            Self::Bind { name, value, replace } => {
                match replace {
                    true => names.rebind(&name, value).await?,
                    false => names.bind(&name, value).await?,
                }
                output.confirm(json!({ "name": name }))
            }
            Self::Allocate { prefix, value } => {
                let name = names.allocate(&prefix, value.unwrap_or_default()).await?;
                output.print(&name, json!({ "name": name }))
            }
            Self::Lookup { name } => match names.lookup(&name).await? {
                Some(value) => output.print(String::from_utf8_lossy(&value), Data::new(&value)),
                None => Err(zabra_naming::Error::NotBound { name }.into()),
            },
            Self::Unbind { name } => {
                names.unbind(&name).await?;
                output.confirm(json!({ "name": name }))
            }
            Self::Names { parent } => {
                let listed = names.list(&parent.unwrap_or_default()).await?;
                listed.iter().try_for_each(|name| output.print(name, json!({ "name": name })))
            }
        }
    }
}

impl Register {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let service = Service::new(client, &self.service);
        let mut instance = Instance::new(&self.address).with_weight(self.weight);
        (instance.zone, instance.version) = (self.zone, self.version);
        instance.metadata.extend(self.metadata);
        let announce = |address: &str| {
            let text = format_args!("registered {address} in {}", self.service);
            output.print(text, json!({ "service": self.service, "address": address }))
        };
        if self.permanent {
            service.register_permanently(instance).await?;
            return announce(self.address.trim());
        }
        let mut register = service.register(instance);
        if let Some(command) = self.check {
            register =
                register.health_check(self.check_interval, move || succeeds(command.clone()));
        }
        let mut signals = Signals::listen(&[Signal::SIGINT, Signal::SIGTERM])?;
        let registration = tokio::select! {
            registration = register => registration?,
            _ = signals.next() => return Ok(()),
        };
        announce(registration.address())?;
        signals.next().await;
        let leave = async {
            match self.drain {
                Some(period) => registration.drain(period).await,
                None => registration.deregister().await,
            }
        };
        tokio::select! {
            left = leave => Ok(left?),
            _ = signals.next() => Ok(()),
        }
    }
}

async fn succeeds(command: String) -> bool {
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", &command]).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    let Ok(mut check) = shell.spawn().map(Check) else { return false };
    check.0.wait().await.is_ok_and(|status| status.success())
}

/// The shell that runs a check. Killing it alone would leave a hung pipeline behind each time.
struct Check(tokio::process::Child);

impl Drop for Check {
    fn drop(&mut self) {
        // Until the shell has been waited for, no other group can have its id.
        if let Some(id) = self.0.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

impl Selection {
    fn filter(&self) -> Filter {
        let filter = self.zone.iter().fold(Filter::new(), Filter::zone);
        let filter = self.version.iter().fold(filter, Filter::version);
        self.metadata.iter().fold(filter, |filter, (key, value)| filter.metadata(key, value))
    }

    async fn resolve(self, client: &Client, all: bool, output: Output) -> Result<()> {
        let filter = self.filter();
        for listed in Service::new(client, &self.service).list().await? {
            let Listed { instance, state, .. } = &listed;
            if all && filter.accepts(instance) {
                output.print(format_args!("{} {state}", instance.address), &listed)?;
            } else if *state == State::Up && filter.accepts(instance) {
                output.print(&instance.address, &listed)?;
            }
        }
        Ok(())
    }

    async fn watch(self, client: &Client, output: Output) -> Result<()> {
        let resolver = Service::new(client, &self.service).resolve(self.filter()).await?;
        let mut lists = std::pin::pin!(resolver.updates().take_until(until_signalled()?));
        let mut last = Instances::default();
        while let Some(list) = lists.next().await {
            if output.json {
                let instances: Vec<_> = list.iter().collect();
                output::json(json!({ "instances": instances, "is_stale": list.is_stale() }))?;
            } else {
                differences(&last, &list).try_for_each(output::line)?;
            }
            last = list;
        }
        Ok(())
    }
}

fn differences<'a>(old: &'a Instances, new: &'a Instances) -> impl Iterator<Item = String> {
    let fresh = new.changes_since(old).filter_map(|(known, instance)| {
        Some(format!("{} {}", if known.is_some() { '~' } else { '+' }, instance?.address))
    });
    let gone = new.changes_since(old).filter_map(|(old, new)| old.filter(|_| new.is_none()));
    let flag = if new.is_stale() { "stale" } else { "current" };
    let flag = (old.is_stale() != new.is_stale()).then(|| flag.to_owned());
    fresh.chain(gone.map(|instance| format!("- {}", instance.address))).chain(flag)
}

async fn delete(service: Service, force: bool) -> Result<bool> {
    let listed = if force { service.list().await? } else { Vec::new() };
    // A running instance would keep the service, so nothing is taken from it then.
    if listed.iter().all(|one| one.is_permanent) {
        for one in listed {
            service.deregister(&one.instance.address).await?;
        }
    }
    Ok(service.delete().await?)
}

async fn list_services(client: &Client, output: Output) -> Result<()> {
    for name in zabra_naming::services(client).await? {
        let listed = match Service::new(client, &name).list().await {
            Err(zabra_naming::Error::Client(zabra_core::Error::Denied { .. })) => continue,
            listed => listed?,
        };
        let up = listed.iter().filter(|listed| listed.state == State::Up).count();
        let value = json!({ "service": name, "up": up, "registered": listed.len() });
        output.print(format_args!("{name}\t{up}/{} up", listed.len()), value)?;
    }
    Ok(())
}

impl Dns {
    async fn run(self, client: &Client) -> Result<()> {
        let cannot_listen = || format!("cannot listen on {}; choose another --listen", self.listen);
        let tcp = TcpListener::bind(self.listen).await.with_context(cannot_listen)?;
        let address = tcp.local_addr()?;
        let udp = UdpSocket::bind(address).await.with_context(cannot_listen)?;
        let server = DnsServer::new(client, &self.domain).await?.ttl(self.ttl);
        let signalled = until_signalled()?;
        eprintln!("answering for SERVICE.service.{} on {address}", self.domain);
        tokio::select! {
            served = server.serve(udp, tcp) => Ok(served?),
            () = signalled => Ok(()),
        }
    }
}

fn key_and_value(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => bail!("write it as KEY=VALUE"),
    }
}
