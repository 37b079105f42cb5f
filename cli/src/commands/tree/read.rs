//! `get`, `ls`, `stat` and `watch`.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use zabra_core::{Client, Error, Event, EventKind, Zxid, path};

use super::{Action, Metadata};
use crate::output::{self, Data, Output};
use crate::signals::until_signalled;

/// Print a node's value
#[derive(clap::Args)]
pub struct Get {
    /// The node, such as /app/mode
    path: String,
    /// Print exactly the value's bytes, with no newline added
    #[arg(long)]
    raw: bool,
}

#[derive(Serialize)]
struct Content<'a> {
    path: &'a str,
    #[serde(flatten)]
    data: Data<'a>,
    stat: Metadata,
}

impl Action for Get {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let node = client.get(&self.path).await?;
        if output.json {
            let data = Data::new(&node.data);
            return output::json(Content { path: &self.path, data, stat: node.stat.into() });
        }
        let end = if self.raw || node.data.ends_with(b"\n") { "" } else { "\n" };
        output::bytes(&[&node.data[..], end.as_bytes()].concat())
    }
}

/// List a node's children, oldest first
#[derive(clap::Args)]
pub struct Ls {
    /// The parent
    #[arg(default_value = "/")]
    path: String,
    /// List the full path of everything below it
    #[arg(short = 'R', long, short_alias = 'r')]
    recursive: bool,
}

impl Action for Ls {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let children = |parent: &str, names: Vec<String>| -> Vec<String> {
            names.iter().rev().map(|name| path::join(parent, name)).collect()
        };
        let mut stack = children(&self.path, client.children(&self.path).await?);
        let mut denied = 0;
        while let Some(path) = stack.pop() {
            let name = path::name(&path);
            let text = if self.recursive { &path } else { name };
            output.print(text, json!({ "path": path, "name": name }))?;
            if !self.recursive {
                continue;
            }
            match client.children(&path).await {
                Ok(names) => stack.extend(children(&path, names)),
                Err(Error::NoNode { .. }) => {}
                Err(error @ Error::Denied { .. }) => {
                    output::report(&error.into());
                    denied += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
        ensure!(denied == 0, "the listing is incomplete: {denied} of the nodes could not be read");
        Ok(())
    }
}

/// Print a node's metadata
#[derive(clap::Args)]
pub struct Stat {
    /// The node
    path: String,
}

impl Action for Stat {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let stat = client.exists(&self.path).await?.ok_or(Error::NoNode { path: self.path })?;
        let fields = [
            ("czxid", stat.czxid.to_string()),
            ("mzxid", stat.mzxid.to_string()),
            ("pzxid", stat.pzxid.to_string()),
            ("ctime", output::time(stat.ctime).to_string()),
            ("mtime", output::time(stat.mtime).to_string()),
            ("version", stat.version.to_string()),
            ("cversion", stat.cversion.to_string()),
            ("aversion", stat.aversion.to_string()),
            ("ephemeral_owner", stat.ephemeral_owner.map_or("none".into(), |id| id.to_string())),
            ("data_length", stat.data_length.to_string()),
            ("num_children", stat.num_children.to_string()),
        ];
        output.print(
            fields.map(|(name, value)| format!("{name:16} {value}")).join("\n"),
            Metadata::from(stat),
        )
    }
}

/// Print each change to a node, until interrupted
#[derive(clap::Args)]
pub struct Watch {
    /// The node, which need not exist yet
    path: String,
    /// Also print changes to everything below it
    #[arg(short = 'R', long, short_alias = 'r')]
    recursive: bool,
    /// Exit after this many changes
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

#[derive(Serialize)]
struct Change<'a> {
    kind: &'static str,
    path: &'a str,
    zxid: Zxid,
    #[serde(flatten)]
    data: Option<Data<'a>>,
}

impl Action for Watch {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let mut interrupted = std::pin::pin!(until_signalled()?);
        let watch = client.watch(&self.path).with_data();
        let mut watcher = if self.recursive { watch.recursive() } else { watch }.await?;
        tracing::info!(path = self.path, "watching");
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            let events = tokio::select! {
                events = watcher.next() => events?,
                () = &mut interrupted => break,
            };
            for event in events.iter().take(left) {
                print_event(event, output)?;
                left -= 1;
            }
        }
        Ok(())
    }
}

fn print_event(event: &Event, output: Output) -> Result<()> {
    let kind = match event.kind {
        EventKind::Created => "created",
        EventKind::Changed => "changed",
        EventKind::Deleted => "deleted",
        EventKind::ChildrenChanged => "children",
        _ => "resync",
    };
    let Event { path, zxid, node, .. } = event;
    let value = node.as_ref().map(|node| &node.data[..]);
    // Quoting keeps a value with line breaks or escape codes on its one line.
    let quoted = value.map(|value| format!(" {:?}", String::from_utf8_lossy(value)));
    let text = format!("{kind} {path}{}", quoted.unwrap_or_default());
    output.print(text, Change { kind, path, zxid: *zxid, data: value.map(Data::new) })
}
