//! `zabra config`.

mod access;
mod centre;
mod checkout;
mod environments;
mod files;
mod import;
mod inspect;
mod read;
mod release;
mod review;
mod serve;
mod sync;
mod target;
mod webhook;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
pub use serve::DevService;
use zabra_config::{Keys, Problem, Scope, Store};
use zabra_core::Client;

use self::centre::{Centre, Service};
use self::target::Target;
use crate::connection::ClientArgs;
use crate::output::Output;

const KEY_FILE_VARIABLE: &str = "ZABRA_CONFIG_KEY_FILE";

/// Publish configuration, read it, and see where it has arrived
///
/// Files are named APP/ENV/NAME. Those of the environment `default` lie beneath the app's others.
/// Under access control, give a token with --login or ZABRA_LOGIN.
#[derive(clap::Args)]
pub struct Config {
    #[command(subcommand)]
    action: Action,
    /// The keys that seal and open secrets
    #[arg(long, env = KEY_FILE_VARIABLE, global = true, value_name = "FILE")]
    key_file: Option<OsString>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    Publish(release::Publish),
    Rm(release::Remove),
    Rollback(release::Rollback),
    #[command(subcommand)]
    Canary(release::Canary),
    Promote(environments::Promote),
    Delete(environments::Delete),
    Protect(review::Protect),
    Unprotect(review::Unprotect),
    Proposals(review::Proposals),
    Approve(review::Approve),
    Reject(review::Reject),
    Apply(checkout::Apply),
    Export(checkout::Export),
    Import(import::Import),
    Get(read::Get),
    Watch(read::Watch),
    Sync(sync::Sync),
    Ls(inspect::List),
    History(inspect::History),
    Diff(inspect::Diff),
    Status(inspect::Status),
    #[command(subcommand)]
    Token(access::Tokens),
    #[command(subcommand)]
    Key(access::Key),
    Seal(access::Seal),
    Audit(access::Audit),
    Webhook(webhook::Webhook),
    Serve(serve::Serve),
}

impl Config {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { action, key_file, client: connection } = self;
        let output = connection.output;
        if let Action::Key(access::Key::New { file }) = &action {
            return access::add_key(file, output).map(|()| ExitCode::SUCCESS);
        }
        let url = match &action {
            Action::Apply(checkout::Apply { checkout, .. })
            | Action::Export(checkout::Export { checkout, .. }) => checkout.url.as_ref(),
            _ => None,
        };
        if let Some(url) = url.filter(|url| !url.is_empty()) {
            let centre = Centre::Service(Service::new(url, &connection)?);
            return action.run_on_checkout(&centre, output).await;
        }
        let key_file = key_file.filter(|file| !file.is_empty());
        let keys = key_file.map(Keys::load).transpose()?.unwrap_or_default();
        if let Action::Seal(command) = action {
            return command.run(&keys, output).map(|()| ExitCode::SUCCESS);
        }
        let is_publish = matches!(action, Action::Publish(_));
        let work = async |client: &Client| {
            let store = Store::new(client).keys(keys.clone()).author(author(client).await?);
            let centre = OpenCentre { client: client.clone(), store, keys, output };
            let outcome = Box::pin(action.run(&centre, &connection)).await;
            if let Some(path) = outcome.as_ref().err().and_then(denied_path) {
                // A client with no token cannot record anything.
                let _ = centre.store.audit_denial(path, "command line").await;
            }
            outcome
        };
        connection.with_client(work).await.map_err(|error| explain_denial(error, is_publish))
    }
}

impl Action {
    async fn run(self, centre: &OpenCentre, connection: &ClientArgs) -> Result<ExitCode> {
        match self {
            Self::Publish(command) => command.run(centre).await,
            Self::Rm(command) => command.run(centre).await,
            Self::Rollback(command) => command.run(centre).await,
            Self::Canary(command) => command.run(centre).await,
            Self::Promote(command) => command.run(centre).await,
            Self::Delete(command) => command.run(centre).await,
            Self::Protect(command) => command.run(centre).await,
            Self::Unprotect(command) => command.run(centre).await,
            Self::Proposals(command) => command.run(centre).await,
            Self::Approve(command) => command.run(centre).await,
            Self::Reject(command) => command.run(centre).await,
            Self::Apply(_) | Self::Export(_) => {
                return self.run_on_checkout(&Centre::Ensemble(&centre.store), centre.output).await;
            }
            Self::Import(command) => command.run(centre).await,
            Self::Get(command) => command.run(centre).await,
            Self::Watch(command) => command.run(centre).await,
            Self::Sync(command) => command.run(centre).await,
            Self::Ls(command) => command.run(centre).await,
            Self::History(command) => command.run(centre).await,
            Self::Diff(command) => command.run(centre).await,
            Self::Status(command) => command.run(centre).await,
            Self::Token(command) => command.run(centre).await,
            Self::Key(_) => access::reseal(centre).await,
            Self::Seal(command) => command.run(&centre.keys, centre.output),
            Self::Audit(command) => command.run(centre).await,
            Self::Webhook(command) => command.run(centre, connection).await,
            Self::Serve(command) => command.run(centre, connection).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }

    async fn run_on_checkout(self, centre: &Centre<'_>, output: Output) -> Result<ExitCode> {
        match self {
            Self::Apply(command) => command.run(centre, output).await,
            Self::Export(command) => command.run(centre, output).await,
            _ => bail!("this command takes no folder"),
        }
    }
}

/// The configuration centre as one command reaches it directly, and where that command prints.
struct OpenCentre {
    client: Client,
    store: Store,
    keys: Keys,
    output: Output,
}

/// The token's name, or else the user's.
async fn author(client: &Client) -> Result<String> {
    let identities = client.identities().await?;
    let login = identities.iter().find(|identity| identity.scheme == "digest");
    let name = login.and_then(|login| login.id.split(':').next()).map(str::to_owned);
    Ok(name.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "anonymous".to_owned()))
}

fn explain_denial(error: anyhow::Error, is_publish: bool) -> anyhow::Error {
    let more = match is_publish {
        true => ". A new environment takes an admin's token, one that names it, or the HTTP API",
        false => "",
    };
    match denied_path(&error) {
        Some(path) => anyhow::anyhow!(
            "access to {path:?} is denied; give a token with that right in --login or \
             ZABRA_LOGIN{more}"
        ),
        _ => error,
    }
}

fn denied_path(error: &anyhow::Error) -> Option<&str> {
    match error.downcast_ref() {
        Some(zabra_config::Error::Client(zabra_core::Error::Denied { path })) => Some(path),
        _ => None,
    }
}

fn warn(scope: &Scope, warnings: &[Problem]) {
    warnings.iter().for_each(|it| tracing::warn!(%scope, "{}", one_line(&it.to_string())));
}

/// Users' text as part of one line, with nothing in it that a terminal acts on.
fn one_line(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect()
}

fn time(millis: u64) -> String {
    // The formatter fails past the year 9999, and any client can write a time.
    let seconds = (millis / 1000).min(253_402_300_799);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}
