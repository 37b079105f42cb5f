//! Tokens, keys and the audit trail.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use zabra_config::{Error, Grant, Keys, Scope, Terms, Token};

use super::{OpenCentre, one_line, time};
use crate::output::Output;

/// Make, list and revoke the tokens that give access
#[derive(clap::Subcommand)]
pub enum Tokens {
    /// Make a token and print it, once. The first turns access control on, and must be an admin's
    Create {
        name: String,
        /// What it may do, as view:APP/ENV (with secrets masked), read:APP/ENV or publish:APP/ENV,
        /// where * stands for any
        #[arg(value_name = "GRANT", required_unless_present = "admin")]
        grants: Vec<Grant>,
        /// Let it do everything, which includes managing tokens and running the service
        #[arg(long)]
        admin: bool,
        /// Make it an Apollo access key too. This takes --key-file
        #[arg(long)]
        apollo: bool,
    },
    /// List the tokens and their rights
    #[command(visible_alias = "list")]
    Ls,
    /// End a token's rights
    Revoke { name: String },
}

impl Tokens {
    pub(super) async fn run(self, OpenCentre { store, output, .. }: &OpenCentre) -> Result<()> {
        match self {
            Self::Create { name, grants, admin, apollo } => {
                let mut token = grants.into_iter().fold(Token::new(name), Token::grant);
                (token.admin, token.apollo) = (admin, apollo);
                let text = store.create_token(token).await?;
                output.print(&text, json!({"token": text}))
            }
            Self::Ls => store.tokens().await?.iter().try_for_each(|token| {
                let marks = [(token.admin, "admin"), (token.apollo, "apollo")];
                let marks =
                    marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| mark.to_string());
                let rights: Vec<String> =
                    marks.chain(token.grants.iter().map(Grant::to_string)).collect();
                output.print(format!("{}  {}", token.name, rights.join(" ")), token)
            }),
            Self::Revoke { name } => {
                store.revoke_token(&name).await?;
                output.confirm(json!({"revoked": name}))
            }
        }
    }
}

/// Make and rotate the keys of secrets
#[derive(clap::Subcommand)]
pub enum Key {
    /// Add a new key to a key file, creating it if need be. New secrets are sealed under it
    New { file: PathBuf },
    /// Seal every current secret under the newest key of --key-file, in new releases
    Reseal,
}

pub fn add_key(file: &Path, output: Output) -> Result<()> {
    let keys = Keys::add_to(file)?;
    let id = keys.newest_id().unwrap_or_default();
    output.print(format!("added key {id} to {}", file.display()), json!({"key": id}))
}

pub(super) async fn reseal(OpenCentre { store, keys, output, .. }: &OpenCentre) -> Result<()> {
    let id = keys.newest_id().context("there is no key to seal under; give --key-file")?;
    let (terms, mut failures) = (Terms::new().comment(format!("Seal secrets under key {id}")), 0);
    for environment in store.environments().await? {
        let scope = &environment.scope;
        match store.reseal(scope, &terms).await {
            Ok(None) => {}
            Ok(Some(published)) => {
                let number = published.release.number;
                let value = json!({"app": scope.app(), "env": scope.env(), "release": number});
                output.print(format!("{scope} is at release {number}"), value)?;
            }
            Err(proposed @ Error::Proposed { .. }) => {
                tracing::warn!("{proposed}");
                failures += 1;
            }
            Err(error) => {
                tracing::error!(%scope, %error, "not resealed");
                failures += 1;
            }
        }
    }
    store.reseal_tokens().await?;
    ensure!(
        failures == 0,
        "{failures} environments still need an older key; keep it, and run this again"
    );
    Ok(())
}

/// Encrypt the value on stdin, and print the marker that a file in git can hold in its place
#[derive(clap::Args)]
pub struct Seal {
    /// The environment whose files it is for
    #[arg(value_name = "APP/ENV")]
    scope: Scope,
}

impl Seal {
    pub(super) fn run(self, keys: &Keys, output: Output) -> Result<()> {
        let input = crate::input::read_value(Path::new("-"))?;
        let value = input.strip_suffix(b"\r\n").or(input.strip_suffix(b"\n")).unwrap_or(&input);
        let marker = keys.marker(value, &self.scope)?;
        output.print(&marker, json!({"marker": marker}))
    }
}

/// Print who released, reviewed, revealed or was denied what, newest first
#[derive(clap::Args)]
pub struct Audit {
    /// How many entries to print
    #[arg(long, default_value_t = 100)]
    limit: u32,
}

impl Audit {
    pub(super) async fn run(self, OpenCentre { store, output, .. }: &OpenCentre) -> Result<()> {
        let (mut left, mut before) = (self.limit, None);
        while left > 0 {
            let entries = store.audit(before, left).await?;
            let Some(last) = entries.last() else { break };
            (left, before) = (left - entries.len() as u32, Some(last.id));
            for entry in &entries {
                let release = entry.release.map(|number| format!(" release {number}"));
                let proposal = entry.proposal.map(|number| format!(" proposal {number}"));
                let release = release.into_iter().chain(proposal).collect::<String>();
                let (time, details) = (time(entry.time), entry.details.join(","));
                let what = format!("{}  {}{}", entry.action, entry.subject, release);
                let line = format!("{time}  {}  {what}  {details}  {}", entry.actor, entry.comment);
                output.print(one_line(line.trim_end()), entry)?;
            }
        }
        Ok(())
    }
}
