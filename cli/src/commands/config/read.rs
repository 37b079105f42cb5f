//! The commands that print a file.

use std::net::IpAddr;

use anyhow::Result;
use serde::Serialize;
use zabra_config::{Config, Snapshot};

use super::{OpenCentre, Target};
use crate::output::{self, Data};
use crate::signals::until_signalled;

/// Who this process is to canaries and in receipts.
#[derive(clap::Args)]
pub struct Who {
    /// This instance's name [default: $HOSTNAME if it is exported, or else its address]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// A label that canaries can choose this instance by. May be repeated
    #[arg(long)]
    label: Vec<String>,
    /// The address that canaries know it by [default: the one that the ensemble sees]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
}

impl Who {
    pub(super) fn config(&self, centre: &OpenCentre, target: &Target) -> Result<Config> {
        let config = Config::new(&centre.client, &target.scope.to_string())?;
        let config = self.instance.iter().fold(config.keys(centre.keys.clone()), Config::instance);
        let config = self.address.into_iter().fold(config, Config::address);
        Ok(self.label.iter().fold(config, Config::label))
    }
}

#[derive(clap::Args)]
struct Reading {
    #[arg(value_name = "APP/ENV/NAME")]
    target: Target,
    /// Show secrets in place of their masks. This takes --key-file
    #[arg(long)]
    reveal: bool,
    /// Leave out the file in `default` beneath it
    #[arg(long)]
    own: bool,
    #[command(flatten)]
    who: Who,
}

impl Reading {
    async fn content(
        &self,
        centre: &OpenCentre,
        snapshot: &Snapshot,
        name: &str,
    ) -> zabra_config::Result<zabra_core::Bytes> {
        let snapshot = if self.reveal { snapshot.clone() } else { snapshot.masked() };
        let snapshot = if self.own { snapshot.without_default() } else { snapshot };
        let content = snapshot.content(name)?;
        if self.reveal && snapshot.has_secrets(name) {
            let recorded =
                centre.store.audit_reveal(&self.target.scope, vec![name.to_owned()]).await;
            recorded.unwrap_or_else(
                |error| tracing::warn!(%error, "this reveal is not in the audit trail"),
            );
        }
        Ok(content)
    }
}

#[derive(Serialize)]
struct File<'a> {
    name: &'a str,
    release: u64,
    default_release: u64,
    is_canary: bool,
    #[serde(flatten)]
    data: Data<'a>,
}

fn print_json(snapshot: &Snapshot, name: &str, content: &[u8]) -> Result<()> {
    output::json(File {
        name,
        release: snapshot.release(),
        default_release: snapshot.default_release(),
        is_canary: snapshot.is_canary(),
        data: Data::new(content),
    })
}

/// Print a file: byte for byte, or written into the one beneath it if there is one
#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    reading: Reading,
    /// Print the environment's own file as this release had it
    #[arg(long)]
    release: Option<u64>,
}

impl Get {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let Reading { target, who, .. } = &self.reading;
        let name = target.file()?;
        let snapshot = match self.release {
            Some(number) => centre.store.release(&target.scope, number).await?.1,
            None => who.config(centre, target)?.snapshot().await?,
        };
        let content = self.reading.content(centre, &snapshot, name).await?;
        if centre.output.json {
            print_json(&snapshot, name, &content)
        } else {
            output::bytes(&content)
        }
    }
}

/// Print a file now and at each change, leaving receipts
#[derive(clap::Args)]
pub struct Watch {
    #[command(flatten)]
    reading: Reading,
}

impl Watch {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let Reading { target, who, .. } = &self.reading;
        let name = target.file()?;
        let mut stop = std::pin::pin!(until_signalled()?);
        let mut follower = who.config(centre, target)?.follow(Some(name))?;
        let mut last = None;
        loop {
            let snapshot = tokio::select! {
                snapshot = follower.next() => snapshot?,
                () = &mut stop => return Ok(()),
            };
            let content = match self.reading.content(centre, &snapshot, name).await {
                Ok(content) => content,
                Err(error) => {
                    follower.rejected(&snapshot, error);
                    continue;
                }
            };
            if last.replace(content.clone()).as_ref() != Some(&content) {
                if centre.output.json {
                    print_json(&snapshot, name, &content)?;
                } else {
                    output::bytes(
                        &[content.strip_suffix(b"\n").unwrap_or(&content), b"\n"].concat(),
                    )?;
                }
            }
            follower.applied(&snapshot);
        }
    }
}
