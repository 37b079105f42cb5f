//! `create`, `set`, `rm` and `acl`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use zabra_core::{Client, Condition};

use super::{Action, Metadata};
use crate::input;
use crate::output::Output;

#[derive(clap::Args)]
struct Value {
    /// The value
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Take the value from a file, or from stdin if this is `-`
    #[arg(long, short, conflicts_with = "data")]
    file: Option<PathBuf>,
}

impl Value {
    fn is_from_stdin(&self) -> bool {
        self.file.as_deref().is_some_and(|file| file.as_os_str() == "-")
    }

    fn read(self) -> Result<Option<Vec<u8>>> {
        match self.file {
            Some(file) => input::read_value(&file).map(Some),
            None => Ok(self.data.map(OsString::into_vec)),
        }
    }
}

#[derive(clap::Args)]
struct Expected {
    /// Fail unless the node is at this version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
}

impl Expected {
    fn condition(&self) -> Condition {
        self.if_version.map_or(Condition::Exists, Condition::Version)
    }
}

/// Create a node, and print its path
#[derive(clap::Args)]
pub struct Create {
    /// The new node, such as /app/mode
    path: String,
    #[command(flatten)]
    value: Value,
    /// Create missing parents
    #[arg(short, long)]
    parents: bool,
    /// Append a rising number to the name
    #[arg(short, long)]
    sequential: bool,
    /// Delete it when the session ends: at once, except in `zabra shell`
    #[arg(short, long, group = "lifetime")]
    ephemeral: bool,
    /// Delete it once it has had children and has none left
    #[arg(short, long, group = "lifetime")]
    container: bool,
    /// Delete it once it has no children and has not been set for this long, such as 30s
    #[arg(long, group = "lifetime", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// Who may use it, such as auth::cdrwa,world:anyone:r [default: everyone]
    #[arg(long, value_delimiter = ',')]
    acl: Vec<zabra_core::Acl>,
}

impl Create {
    pub fn reads_stdin(&self) -> bool {
        self.value.is_from_stdin()
    }
}

impl Action for Create {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let mut create = client.create(self.path, self.value.read()?.unwrap_or_default());
        if self.parents {
            create = create.with_parents();
        }
        if self.sequential {
            create = create.sequential();
        }
        if self.ephemeral {
            create = create.ephemeral();
        }
        if self.container {
            create = create.container();
        }
        if let Some(ttl) = self.ttl {
            create = create.ttl(ttl);
        }
        if !self.acl.is_empty() {
            create = create.acl(self.acl);
        }
        let created = create.await?;
        output.print(
            &created.path,
            json!({ "path": created.path, "stat": Metadata::from(created.stat) }),
        )
    }
}

/// Replace a node's value
#[derive(clap::Args)]
pub struct Set {
    /// The node
    path: String,
    #[command(flatten)]
    value: Value,
    #[command(flatten)]
    expected: Expected,
}

impl Set {
    pub fn reads_stdin(&self) -> bool {
        self.value.is_from_stdin()
    }
}

impl Action for Set {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let value = self.value.read()?.context("give a value, or --file; '' is the empty one")?;
        let stat = client.set(&self.path, value).only_if(self.expected.condition()).await?;
        output.confirm(json!({ "path": self.path, "stat": Metadata::from(stat) }))
    }
}

/// Delete a node
#[derive(clap::Args)]
pub struct Rm {
    /// The node
    path: String,
    /// Also delete everything below it
    #[arg(short, long, short_alias = 'R', conflicts_with = "if_version")]
    recursive: bool,
    #[command(flatten)]
    expected: Expected,
}

impl Action for Rm {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        if self.recursive {
            client.delete_all(&self.path).await?;
        } else {
            client.delete(&self.path).only_if(self.expected.condition()).await?;
        }
        output.confirm(json!({ "path": self.path }))
    }
}

/// Print a node's ACL, or replace it
#[derive(clap::Args)]
pub struct Acl {
    /// The node
    path: String,
    /// The new entries, each scheme:id:permissions, such as auth::cdrwa or world:anyone:r
    #[arg(value_delimiter = ',')]
    entries: Vec<zabra_core::Acl>,
}

impl Action for Acl {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        if !self.entries.is_empty() {
            let stat = client.set_acl(&self.path, self.entries).await?;
            return output.confirm(json!({ "path": self.path, "stat": Metadata::from(stat) }));
        }
        let (entries, _) = client.acl(&self.path).await?;
        entries.iter().try_for_each(|entry| {
            let (scheme, id) = (&entry.identity.scheme, &entry.identity.id);
            let permissions = entry.permissions.to_string();
            output.print(entry, json!({ "scheme": scheme, "id": id, "permissions": permissions }))
        })
    }
}
