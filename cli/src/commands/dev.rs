//! `zabra dev`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use futures_util::future::{join_all, select_all, try_join_all};
use zabra_core::server::{MemberConfig, ServerConfig, ServerHandle};
use zabra_core::{Client, ServerId};
use zabra_quic::server::PortOptions;
use zabra_quic::{Quic, Security};
use zabra_zookeeper_compat::{PortConfig, Whitelist};

use super::config::DevService;
use crate::output;
use crate::server::{self, Host, Running, admin};
use crate::signals::until_signalled;

const DEFAULT_PORT: u16 = 2181;
const READINESS_POLL: Duration = Duration::from_millis(2);

/// Run an ensemble on this machine, to try things out
///
/// Its servers take consecutive loopback ports, and the config centre and ID service run with it.
#[derive(clap::Args)]
pub struct Dev {
    /// How many servers to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    servers: u16,
    /// The first server's port
    #[arg(long, default_value_t = DEFAULT_PORT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=65_526))]
    port: u16,
    /// Where to serve HTTP
    #[arg(long, default_value = "127.0.0.1:8848", value_name = "ADDRESS")]
    http: SocketAddr,
    /// Keep the data here [default: a temporary directory, deleted on exit]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

/// What `--http` serves beside the config centre.
fn routes(client: &Client, http: SocketAddr, servers: Vec<ServerHandle>) -> Result<Router> {
    let ids = zabra_id::service::Service::new(client).routes(http)?;
    let mut router = ids.ids.nest("/ids", ids.monitoring);
    for (id, server) in (1..).zip(servers) {
        router = router.nest(&format!("/servers/{id}"), admin::router(server));
    }
    Ok(router)
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        let is_private = self.http.ip().is_loopback();
        ensure!(is_private, "`zabra dev` has no logins; give --http a loopback address");
        let mut stop = std::pin::pin!(until_signalled()?);
        let scratch;
        let data = match &self.data {
            Some(data) => data,
            None => {
                scratch = tempfile::Builder::new().prefix("zabra-dev-").tempdir()?;
                scratch.path()
            }
        };
        let config = DevService::new(data)?;
        let servers = self.start(data, &config).await?;
        let handles: Vec<_> = servers.iter().map(Running::handle).collect();
        let outcome = tokio::select! {
            outcome = self.serve(handles, data, config) => outcome,
            (error, ..) = select_all(servers.iter().map(|each| Box::pin(each.halted()))) => Err(error),
            () = &mut stop => Ok(()),
        };
        join_all(servers.into_iter().map(Running::shutdown)).await;
        outcome
    }

    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        (self.port..self.port + self.servers).map(|port| (Ipv4Addr::LOCALHOST, port).into())
    }

    async fn start(&self, data: &Path, service: &DevService) -> Result<Vec<Running>> {
        let directory = |id: u64| data.join(format!("server-{id}"));
        // A different majority over the same data could lose writes.
        let earlier = (1..).take_while(|&id| directory(id).exists()).count();
        ensure!(
            earlier == 0 || earlier == usize::from(self.servers),
            "{data:?} was made with --servers {earlier}; give that again, or another --data"
        );
        let (mut hosts, mut members) = (Vec::new(), Vec::new());
        for (id, address) in (1..).map(ServerId).zip(self.addresses()) {
            let any_port = (Ipv4Addr::LOCALHOST, 0).into();
            // These servers share one machine, so none gets a pool.
            let mut host = Host::bind(PortOptions::new(id, Security::new()), address, any_port, 0)?;
            let mut zookeeper = PortConfig::default();
            zookeeper.whitelist = Whitelist::of(["*"]);
            host.bind_zookeeper(zookeeper).await?;
            let peer_address = host.peer_address().to_string();
            let client_address = Some(address.to_string());
            members.push(MemberConfig { id, peer_address, client_address, is_voter: true });
            hosts.push(host);
        }
        for member in &members {
            std::fs::create_dir_all(directory(member.id.0))
                .with_context(|| format!("cannot keep data in {data:?}"))?;
        }
        let start = |(host, member): (Host, &MemberConfig)| {
            let mut config = ServerConfig::new(member.id, members.clone(), directory(member.id.0));
            config.super_digest = Some(service.digest());
            // Only the config service knows that login.
            config.is_backup_open = true;
            // The peer ports are new at each start, which is no cause for a warning.
            config.is_joining = server::join::remembered(member.id, &config.data_dir).is_some();
            host.start(config)
        };
        try_join_all(hosts.into_iter().zip(&members).map(start)).await
    }

    async fn serve(
        &self,
        servers: Vec<ServerHandle>,
        data: &Path,
        config: DevService,
    ) -> Result<()> {
        let listener = server::listen(self.http).await.context("cannot serve --http")?;
        for server in &servers {
            while !server.status().await.is_some_and(|status| status.is_serving) {
                tokio::time::sleep(READINESS_POLL).await;
            }
        }
        let addresses: Vec<_> = self.addresses().map(|address| address.to_string()).collect();
        let addresses = addresses.join(",");
        let client = Quic::new()?.client(&addresses).connect().await?;
        let router = routes(&client, self.http, servers)?;
        let http = listener.local_addr()?;
        let router = router.merge(zabra_console::routes(Quic::new()?, &addresses));
        let service = config.start(Quic::new()?.client(&addresses), listener).await?;
        output::line(self.welcome(&addresses, http, data))?;
        service.merge(router).run(std::future::pending()).await;
        Ok(())
    }

    fn welcome(&self, addresses: &str, http: SocketAddr, data: &Path) -> String {
        let fate =
            if self.data.is_some() { "kept" } else { "deleted on exit; --data DIR keeps it" };
        let export = match self.port {
            DEFAULT_PORT => String::new(),
            _ => format!("  export ZABRA_SERVER={addresses}\n"),
        };
        // Under `cargo run` the program is not on the PATH.
        let zabra = std::env::args_os().next().unwrap_or("zabra".into());
        let (zabra, data) = (zabra.display(), data.display());
        format!(
            "zabra is ready.\n\n  \
             servers  {addresses}\n  \
             http     http://{http}\n  \
             data     {data} ({fate})\n\n\
             Try, in another terminal:\n\n{export}  \
             {zabra} status\n  \
             {zabra} create /hello world\n  \
             {zabra} lock /locks/demo -- echo only one at a time\n  \
             {zabra} shell\n\n\
             Ctrl-C stops it."
        )
    }
}
