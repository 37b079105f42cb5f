//! `zabra config`.

mod access;
mod inspect;
mod read;
mod release;
mod serve;
mod sync;

use std::ffi::OsString;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, Result, bail};
pub use serve::DevService;
use zabra_config::{Keys, Scope, Store};
use zabra_core::Client;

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
    Audit(access::Audit),
    Serve(serve::Serve),
}

impl Config {
    pub async fn run(self) -> Result<()> {
        let Self { action, key_file, client: connection } = self;
        let output = connection.output;
        if let Action::Key(access::Key::New { file }) = &action {
            return access::add_key(file, output);
        }
        let key_file = key_file.filter(|file| !file.is_empty());
        let keys = key_file.map(Keys::load).transpose()?.unwrap_or_default();
        let is_publish = matches!(action, Action::Publish(_));
        let work = async |client: &Client| {
            let store = Store::new(client).keys(keys.clone()).author(author(client).await?);
            let context = Context { client: client.clone(), store, keys, output };
            match action {
                Action::Publish(command) => command.run(&context).await,
                Action::Rm(command) => command.run(&context).await,
                Action::Rollback(command) => command.run(&context).await,
                Action::Canary(command) => command.run(&context).await,
                Action::Get(command) => command.run(&context).await,
                Action::Watch(command) => command.run(&context).await,
                Action::Sync(command) => command.run(&context).await,
                Action::Ls(command) => command.run(&context).await,
                Action::History(command) => command.run(&context).await,
                Action::Diff(command) => command.run(&context).await,
                Action::Status(command) => command.run(&context).await,
                Action::Token(command) => command.run(&context).await,
                Action::Key(_) => access::reseal(&context).await,
                Action::Audit(command) => command.run(&context).await,
                Action::Serve(command) => command.run(&context, &connection).await,
            }
        };
        connection.with_client(work).await.map_err(|error| explain_denial(error, is_publish))
    }
}

struct Context {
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
    match error.downcast_ref() {
        Some(zabra_config::Error::Client(zabra_core::Error::Denied { path })) => anyhow::anyhow!(
            "access to {path:?} is denied; give a token with that right in --login or \
             ZABRA_LOGIN{more}"
        ),
        _ => error,
    }
}

/// `APP/ENV`, or `APP/ENV/NAME`.
#[derive(Clone)]
struct Target {
    scope: Scope,
    name: Option<String>,
}

impl Target {
    fn file(&self) -> Result<&str> {
        self.name.as_deref().with_context(|| format!("name a file, as in {}/app.yaml", self.scope))
    }

    fn includes(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (app, env, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [app, env] | [app, env, ""] => (app, env, None),
            [app, env, name] => (app, env, Some(name.to_owned())),
            _ => bail!("write APP/ENV or APP/ENV/NAME, as in shop/prod/app.yaml"),
        };
        Ok(Self { scope: Scope::new(app, env)?, name })
    }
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
