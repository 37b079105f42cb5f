//! `zabra id`.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::UNIX_EPOCH;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use zabra_core::Client;
use zabra_id::service::Service;
use zabra_id::{Layout, Segment, Sequence, Snowflake};

use crate::connection::ClientArgs;
use crate::http::TlsArgs;
use crate::output::{self, Output};
use crate::signals::until_signalled;

/// How many IDs are drawn and printed at a time.
const BATCH: u64 = 100_000;

/// Draw IDs that never repeat, or serve them over HTTP
#[derive(clap::Args)]
pub struct Id {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    Next(Next),
    Advance(Advance),
    Decode(Decode),
    Delete(Delete),
    Serve(Serve),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// Dense numbers, from ranges reserved ahead
    Segment,
    /// Ordered by time
    Snowflake,
    /// Strictly rising across all clients
    Sequence,
}

impl Id {
    pub async fn run(self) -> Result<()> {
        let output = self.client.output;
        let work = async |client: &Client| match self.action {
            Action::Next(next) => next.run(client, output).await,
            Action::Advance(advance) => advance.run(client, output).await,
            Action::Decode(decode) => decode.run(client, output).await,
            Action::Delete(delete) => delete.run(client, output).await,
            Action::Serve(serve) => serve.run(client, &self.client).await,
        };
        self.client.with_client(work).await
    }
}

/// Print IDs, one per line. A name is created on first use
#[derive(clap::Args)]
struct Next {
    /// The generator's name. Each kind has its own names
    name: String,
    /// How many to print
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// The kind of ID
    #[arg(long, default_value = "segment", ignore_case = true)]
    kind: Kind,
    /// The layout that a snowflake must have: standard, javascript or TIME/WORKER/SEQUENCE@EPOCH_MS
    #[arg(long)]
    layout: Option<Layout>,
}

impl Next {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let Self { name, count: mut left, kind, layout } = self;
        ensure!(layout.is_none() || kind == Kind::Snowflake, "--layout needs --kind snowflake");
        let snowflake = layout.into_iter().fold(Snowflake::new(client, &name), Snowflake::layout);
        while left > 0 {
            let count = left.min(BATCH);
            let ids = match kind {
                Kind::Segment => Segment::new(client, &name).reserve(count).await?.collect(),
                Kind::Snowflake => snowflake.next_batch(count as usize).await?,
                Kind::Sequence => Sequence::new(client, &name).next_batch(count).await?.collect(),
            };
            let (before, after) = if output.json { (r#"{"id":""#, r#""}"#) } else { ("", "") };
            let mut lines = String::new();
            ids.iter().try_for_each(|id| writeln!(lines, "{before}{id}{after}"))?;
            output::bytes(lines.as_bytes())?;
            left -= count;
        }
        Ok(())
    }
}

/// Make a name go on from a given number, as after a database sequence or a restore
///
/// It never moves a name back. Running segment generators first use up the ranges they hold.
#[derive(clap::Args)]
struct Advance {
    /// The generator's name
    name: String,
    /// The lowest ID to give from now on
    first: u64,
    /// The kind of ID: segment or sequence
    #[arg(long, default_value = "segment", ignore_case = true, hide_possible_values = true)]
    kind: Kind,
}

impl Advance {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self.kind {
            Kind::Segment => Segment::new(client, &self.name).advance_to(self.first).await?,
            Kind::Sequence => Sequence::new(client, &self.name).advance_to(self.first).await?,
            Kind::Snowflake => {
                bail!("a snowflake follows the clock; advance a segment or sequence")
            }
        }
        output.confirm(json!({ "name": self.name, "first": self.first.to_string() }))
    }
}

/// Show the time, worker and sequence of a snowflake ID
#[derive(clap::Args)]
struct Decode {
    /// The name that it was drawn from
    name: String,
    /// The ID
    id: u64,
}

impl Decode {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let parts = Snowflake::new(client, &self.name).stored_layout().await?.decode(self.id)?;
        let time = humantime::format_rfc3339_millis(parts.time).to_string();
        let unix_ms = parts.time.duration_since(UNIX_EPOCH)?.as_millis();
        let (id, worker, sequence) = (self.id.to_string(), parts.worker, parts.sequence);
        output.print(
            format!("{time} worker {worker} sequence {sequence}"),
            json!({
                "id": id, "time": time, "unix_ms": unix_ms, "worker": worker, "sequence": sequence,
            }),
        )
    }
}

/// Delete a name. It gives no more IDs, and never starts again from 1
#[derive(clap::Args)]
struct Delete {
    /// The generator's name
    name: String,
    /// The kind of ID
    #[arg(long, default_value = "segment", ignore_case = true)]
    kind: Kind,
}

impl Delete {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let name = &self.name;
        let (kind, was_there) = match self.kind {
            Kind::Segment => ("segment", Segment::new(client, name).delete().await?),
            Kind::Snowflake => ("snowflake", Snowflake::new(client, name).delete().await?),
            Kind::Sequence => ("sequence", Sequence::new(client, name).delete().await?),
        };
        ensure!(was_there, "there is no {kind} named {name:?}; check the name and --kind");
        output.confirm(json!({ "name": name }))
    }
}

/// Serve IDs over HTTP. It keeps no state, so any number can run
///
/// Beyond loopback it needs --token, or --insecure to serve anyone.
#[derive(clap::Args)]
struct Serve {
    /// Where to listen
    #[arg(long, env = "ZABRA_ID_LISTEN", default_value = "127.0.0.1:8849", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Demand `Authorization: Bearer TOKEN`. The variable keeps it out of process listings
    #[arg(long, env = "ZABRA_ID_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Behave as Leaf: refuse a segment key that `id advance` has not prepared, and give all
    /// snowflake keys one series
    #[arg(long)]
    leaf: bool,
    /// The most names of each kind
    #[arg(long, default_value_t = Service::DEFAULT_MAX_NAMES, value_name = "COUNT")]
    max_names: u64,
    /// The most IDs in one answer
    #[arg(long, default_value_t = Service::DEFAULT_MAX_BATCH, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1 << 20))]
    max_batch: u64,
    #[command(flatten)]
    tls: TlsArgs,
}

impl Serve {
    async fn run(self, client: &Client, arguments: &ClientArgs) -> Result<()> {
        let service = Service::new(client).max_names(self.max_names).max_batch(self.max_batch);
        let service = self.token.as_deref().into_iter().fold(service, Service::token);
        let service = if arguments.insecure { service.danger_insecure() } else { service };
        let service = if self.leaf { service.leaf() } else { service };
        let routes = service.routes(self.listen)?;
        let stop = until_signalled()?;
        let (listener, tls, url) = self.tls.listen(self.listen).await?;
        arguments.output.print(format!("serving IDs at {url}"), json!({ "url": url }))?;
        routes.serve(listener, tls, stop).await;
        Ok(())
    }
}
