//! The arguments that every client command takes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use zabra_core::{Client, ClientBuilder};
use zabra_quic::{Quic, Route, Security};

use crate::output::Output;

const HEADING: &str = "Connection";

// Flatten this into a command, or into a family of them: the flags are global, so they are also
// taken after a nested subcommand.
#[derive(Clone, clap::Args)]
pub struct ClientArgs {
    #[command(flatten)]
    pub output: Output,
    /// The ensemble's servers
    #[arg(long, env = "ZABRA_SERVER", global = true, help_heading = HEADING)]
    #[arg(value_name = "HOST:PORT[,...]", default_value = "127.0.0.1:2181")]
    pub server: String,
    /// Log in, for `digest` ACLs. The variable keeps the password out of process listings
    #[arg(long, env = "ZABRA_LOGIN", global = true, help_heading = HEADING)]
    #[arg(value_name = "USER:PASSWORD", hide_env_values = true)]
    pub login: Option<String>,
    /// Trust servers that this certificate authority signed
    #[arg(long, env = "ZABRA_CA", global = true, help_heading = HEADING, value_name = "FILE")]
    pub ca: Option<OsString>,
    /// Show this client certificate, for `x509` ACLs
    #[arg(long, env = "ZABRA_CERT", global = true, help_heading = HEADING, value_name = "FILE")]
    cert: Option<OsString>,
    /// The private key of the client certificate
    #[arg(long, env = "ZABRA_KEY", global = true, help_heading = HEADING, value_name = "FILE")]
    key: Option<OsString>,
    /// Reach servers beyond loopback without checking who they are
    #[arg(long, env = "ZABRA_INSECURE", global = true, help_heading = HEADING)]
    #[arg(value_parser = consent)]
    pub insecure: bool,
    /// How to reach servers. `auto` is QUIC, or TLS over TCP where UDP does not get through
    #[arg(long = "transport", env = "ZABRA_TRANSPORT", global = true, help_heading = HEADING)]
    #[arg(value_name = "auto|quic|tcp", default_value = "auto")]
    route: Route,
    /// How long the ensemble keeps this client's locks and nodes once it stops hearing from it
    #[arg(long, env = "ZABRA_SESSION_TIMEOUT", global = true, help_heading = HEADING)]
    #[arg(value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    pub session_timeout: Duration,
    /// How long to wait for a server
    #[arg(long, env = "ZABRA_CONNECT_TIMEOUT", global = true, help_heading = HEADING)]
    #[arg(value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    connect_timeout: Duration,
    #[arg(skip)]
    name: Option<String>,
}

impl ClientArgs {
    /// Shows others this name, unless it is empty, in place of `zabra SUBCOMMAND`.
    pub fn named(self, name: String) -> Self {
        Self { name: Some(name).filter(|name| !name.is_empty()), ..self }
    }

    /// Connects, does `work`, and closes the session whatever the outcome.
    pub async fn with_client<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let client = self.connect().await?;
        let outcome = work(&client).await;
        client.close().await;
        outcome
    }

    /// Opens a session. Close it before exiting, or it lingers until its timeout.
    pub async fn connect(&self) -> Result<Client> {
        Ok(self.builder()?.connect().await?)
    }

    /// The client's settings, for a command that connects lazily or more than once.
    pub fn builder(&self) -> Result<ClientBuilder> {
        self.configure(self.transport()?.client(&self.server))
    }

    /// Applies the name, the timeouts and the login.
    pub fn configure(&self, builder: ClientBuilder) -> Result<ClientBuilder> {
        let builder = builder.name(self.name.clone().unwrap_or_else(own_name));
        let builder =
            builder.session_timeout(self.session_timeout).connect_timeout(self.connect_timeout);
        let Some(login) = self.login.as_ref().filter(|login| !login.is_empty()) else {
            return Ok(builder);
        };
        let (user, password) = login.split_once(':').context("write the login as user:password")?;
        Ok(builder.login(user, password))
    }

    /// The transport, trusting what the flags say.
    pub fn transport(&self) -> Result<Quic> {
        // An empty variable is an unset one, as it is for the library.
        let given = |file: &Option<OsString>| file.clone().filter(|file| !file.is_empty());
        let security = security(given(&self.ca), given(&self.cert), given(&self.key))?;
        Ok(Quic::with_security(security.danger_insecure(self.insecure))?.route(self.route))
    }
}

/// `zabra` and its subcommand. Any other argument could be a secret.
fn own_name() -> String {
    let first = std::env::args_os().nth(1).and_then(|word| word.into_string().ok());
    let subcommand = first.filter(|word| !word.starts_with('-'));
    subcommand.map_or("zabra".to_owned(), |word| format!("zabra {word}"))
}

/// What a client or a server with these files trusts and shows.
pub fn security<P: Into<PathBuf>>(
    ca: Option<P>,
    cert: Option<P>,
    key: Option<P>,
) -> Result<Security> {
    let security = ca.into_iter().fold(Security::new(), Security::ca);
    match (cert, key) {
        (Some(cert), Some(key)) => Ok(security.certificate(cert, key)),
        (None, None) => Ok(security),
        _ => bail!("`cert` and `key` go together; give both"),
    }
}

/// Makes every empty variable count as unset, as templates and manifests leave many so.
pub fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let unset = |arg: clap::Arg| match arg.get_env().map(ToOwned::to_owned).is_some_and(is_empty) {
        true => arg.env(None),
        false => arg,
    };
    command.mut_args(unset).mut_subcommands(without_empty_variables)
}

/// Reads a yes or a no. Empty text is neither: as a no, it could turn a protection off.
pub fn switch(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => bail!("write true or false"),
    }
}

/// Reads whether a risk is accepted. Empty text is a no, as it is for the library.
pub fn consent(text: &str) -> Result<bool> {
    if text.trim().is_empty() { Ok(false) } else { switch(text) }
}
