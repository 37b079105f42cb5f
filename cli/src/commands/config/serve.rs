//! `zabra config serve`.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::{join_all, select_ok};
use serde_json::json;
use tokio::net::TcpListener;
use zabra_config::Keys;
use zabra_config::service::{Service, Tls};
use zabra_core::client::status;
use zabra_core::transport::Transport;
use zabra_core::{ClientBuilder, Identity, Status};

use super::{KEY_FILE_VARIABLE, OpenCentre};
use crate::connection::ClientArgs;
use crate::http::TlsArgs;
use crate::signals::until_signalled;

/// Serve the console, the JSON API, and the protocols of Apollo and Spring Cloud Config
///
/// It keeps no state, so any number can run. With no tokens it serves loopback only; with tokens
/// it needs an admin's in --login or ZABRA_LOGIN.
#[derive(clap::Args)]
pub struct Serve {
    /// Where to serve
    #[arg(long, default_value = "127.0.0.1:8848", value_name = "ADDRESS")]
    listen: SocketAddr,
    #[command(flatten)]
    tls: TlsArgs,
}

impl Serve {
    pub(super) async fn run(self, centre: &OpenCentre, connection: &ClientArgs) -> Result<()> {
        let stop = until_signalled()?;
        let (listener, tls, url) = self.tls.listen(self.listen).await?;
        let transport = connection.transport()?;
        let servers = with_other_members(&transport, &connection.server).await;
        let service = Service::new(&centre.client, centre.keys.clone(), listener).await?;
        let console = zabra_console::routes(transport, &servers);
        let service = service.merge(console);
        centre.output.print(format!("serving configuration on {url}"), json!({"url": url}))?;
        tls.map(Tls::from).into_iter().fold(service, Service::tls).run(stop).await;
        Ok(())
    }
}

/// `given`, and the addresses at which the other members answer from here. The console keeps opening
/// new clients, which could learn nothing once the one server that was given is gone.
async fn with_other_members(transport: &dyn Transport, given: &str) -> String {
    let (servers, chroot) = given.split_at(given.find('/').unwrap_or(given.len()));
    let mut addresses: Vec<_> = servers.split(',').map(str::trim).collect();
    let asked = addresses.iter().map(|address| Box::pin(status(transport, address)));
    let Ok(known) = select_ok(asked).await.map(|(known, _)| known) else { return given.to_owned() };
    let peers = |of: &Status| -> Vec<_> {
        of.members.iter().map(|it| (it.id, it.client_address.clone())).collect()
    };
    let others = known.members.iter().filter_map(|member| member.client_address.as_deref());
    let others: Vec<_> = others.filter(|address| !addresses.contains(address)).collect();
    let answers = join_all(others.iter().map(|address| status(transport, address))).await;
    for (address, answer) in others.into_iter().zip(answers) {
        // From here the address may lead to another ensemble.
        addresses.extend(answer.is_ok_and(|it| peers(&it) == peers(&known)).then_some(address));
    }
    addresses.join(",") + chroot
}

/// The service within `zabra dev`. It is the ensemble's superuser, so that it goes on working
/// when a token is made.
pub struct DevService {
    password: String,
    keys: Keys,
}

impl DevService {
    const USER: &str = "zabra-dev";

    /// Unless the usual variable names a key file, it is `config.key` in `data`.
    pub fn new(data: &Path) -> Result<Self> {
        let own = data.join("config.key");
        let keys = match std::env::var_os(KEY_FILE_VARIABLE).filter(|file| !file.is_empty()) {
            Some(file) => Keys::load(file)?,
            None if own.exists() => Keys::load(own)?,
            None => Keys::add_to(own).with_context(|| format!("cannot keep data in {data:?}"))?,
        };
        let mut password = [0; 32];
        getrandom::fill(&mut password).map_err(|error| anyhow!("no random bytes: {error}"))?;
        Ok(Self { password: BASE64_STANDARD.encode(password), keys })
    }

    /// The servers' `super_digest`.
    pub fn digest(&self) -> String {
        Identity::digest(format!("{}:{}", Self::USER, self.password)).id
    }

    pub async fn start(self, ensemble: ClientBuilder, listener: TcpListener) -> Result<Service> {
        let client = ensemble.login(Self::USER, &self.password).connect().await?;
        Ok(Service::new(&client, self.keys, listener).await?)
    }
}
