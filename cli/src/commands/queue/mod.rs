//! `zabra queue`.

mod work;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal::{SIGINT, SIGTERM};
use serde::Serialize;
use serde_json::json;
use zabra_core::{Acl, Client};
use zabra_queue::{Delivery, Item, Queue};

use crate::connection::ClientArgs;
use crate::input;
use crate::output::{self, Data, Output};
use crate::signals::{self, Signals};

/// Put items on a work queue, and take them off
#[derive(clap::Args)]
pub struct Queues {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    Put(Put),
    Take(Take),
    Work(work::Work),
    /// List the queues, each with its counts of items
    List,
    /// Count the items that are ready, delayed, claimed and dead
    Depth {
        /// The queue
        name: String,
    },
    Dead(Dead),
    /// Delete a queue that is empty and has no consumers
    Delete {
        /// The queue
        name: String,
        /// Delete it whatever it holds, and lose its items
        #[arg(long)]
        force: bool,
    },
}

impl Queues {
    pub async fn run(self) -> Result<ExitCode> {
        let output = self.client.output;
        let act = async |client: &Client| {
            match self.action {
                Action::Put(put) => put.run(client, output).await?,
                Action::Take(take) => return take.run(client, output).await,
                Action::Work(work) => return work.run(client, &self.client).await,
                Action::List => list(client, output).await?,
                Action::Delete { name, force } => delete(client, &name, force, output).await?,
                Action::Depth { name } => depth(Queue::new(client, name), output).await?,
                Action::Dead(dead) => dead.run(client, output).await?,
            }
            Ok(ExitCode::SUCCESS)
        };
        self.client.with_client(act).await
    }
}

#[derive(clap::Args)]
struct Target {
    /// The queue
    name: String,
    /// The ACL of the nodes that this makes, as scheme:id:permissions
    #[arg(long, value_name = "ENTRY[,...]", value_delimiter = ',')]
    acl: Vec<Acl>,
}

impl Target {
    fn open(self, client: &Client) -> Queue {
        let queue = Queue::new(client, self.name);
        if self.acl.is_empty() { queue } else { queue.acl(self.acl) }
    }
}

/// An item in JSON.
#[derive(Serialize)]
struct Shown<'a> {
    id: &'a str,
    priority: i8,
    attempts: u32,
    #[serde(flatten)]
    data: Data<'a>,
}

/// Add an item
#[derive(clap::Args)]
struct Put {
    #[command(flatten)]
    queue: Target,
    /// The item
    #[arg(allow_negative_numbers = true, required_unless_present = "file")]
    data: Option<OsString>,
    /// Take the item from a file, or from stdin if this is `-`
    #[arg(long, short, conflicts_with = "data")]
    file: Option<PathBuf>,
    /// From -128 to 127; higher goes first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i8,
    /// Hold the item back for this long, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Fail if the queue would then hold more than this many items
    #[arg(long, value_name = "ITEMS")]
    capacity: Option<u64>,
}

impl Put {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let data = match self.file {
            Some(file) => input::read_value(&file)?,
            None => self.data.unwrap_or_default().into_vec(),
        };
        let item = Item::new(data).priority(self.priority).delay(self.delay.unwrap_or_default());
        let queue = self.capacity.into_iter().fold(self.queue.open(client), Queue::capacity);
        output.confirm(json!({ "id": queue.put(item).await? }))
    }
}

/// Wait for an item, print it, and acknowledge it
///
/// An item that cannot be printed stays in the queue. One that is printed is gone, even if the
/// work on it then fails; `zabra queue work` keeps it until the work is done.
#[derive(clap::Args)]
struct Take {
    #[command(flatten)]
    queue: Target,
    /// Fail after waiting this long, such as 30s; 0 does not wait
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Take {
    async fn run(self, client: &Client, output: Output) -> Result<ExitCode> {
        let empty = format!("queue {:?} had no item ready within --timeout", self.queue.name);
        let queue = self.queue.open(client);
        // Ending in good order closes the session, which frees this consumer's place at once.
        let mut interruptions = Signals::listen(&[SIGINT, SIGTERM])?;
        let delivery = tokio::select! {
            taken = take_within(&queue, self.timeout) => taken?.context(empty)?,
            signal = interruptions.next() => return Ok(signals::exit_status(signal as i32).into()),
        };
        if output.json {
            let (id, priority, attempts) = (delivery.id(), delivery.priority(), delivery.attempt());
            output::json(Shown { id, priority, attempts, data: Data::new(delivery.data()) })?;
        } else {
            output::bytes(&[delivery.data().as_ref(), b"\n"].concat())?;
        }
        delivery.ack().await.context("the item was printed, but may be delivered again")?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn take_within(
    queue: &Queue,
    limit: Option<Duration>,
) -> zabra_queue::Result<Option<Delivery>> {
    match limit {
        None => queue.take().await.map(Some),
        Some(Duration::ZERO) => queue.try_take().await,
        Some(limit) => tokio::time::timeout(limit, queue.take()).await.ok().transpose(),
    }
}

async fn depth(queue: Queue, output: Output) -> Result<()> {
    let depth = queue.depth().await?;
    let zabra_queue::Depth { ready, delayed, claimed, dead, .. } = depth;
    output.print(format!("ready {ready}\ndelayed {delayed}\nclaimed {claimed}\ndead {dead}"), depth)
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let mut failures = 0;
    for name in zabra_queue::queues(client).await? {
        match Queue::new(client, &name).depth().await {
            Ok(zabra_queue::Depth { ready, delayed, claimed, dead, .. }) => output.print(
                format!("{name}\tready {ready}\tdelayed {delayed}\tclaimed {claimed}\tdead {dead}"),
                json!({ "name": name, "ready": ready, "delayed": delayed, "claimed": claimed, "dead": dead }),
            )?,
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => {
                output::report(&error.into());
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "the list is incomplete: {failures} of the queues could not be read");
    Ok(())
}

async fn delete(client: &Client, name: &str, force: bool, output: Output) -> Result<()> {
    let queue = Queue::new(client, name);
    let is_deleted =
        match if force { queue.delete_with_items().await } else { queue.delete().await } {
            Err(error @ zabra_queue::Error::InUse { .. }) if !force => {
                bail!("{error}, or lose its items with --force")
            }
            deleted => deleted?,
        };
    ensure!(is_deleted, "there is no queue {name:?}; see `zabra queue list`");
    output.confirm(json!({ "name": name }))
}

/// List the items that have used their attempts, oldest first
///
/// Each line has the id, the attempts and the data. The reason follows on stderr, or is part of
/// the line under --json.
#[derive(clap::Args)]
struct Dead {
    #[command(flatten)]
    queue: Target,
    /// With --revive or --purge, only the dead letters with these ids
    #[arg(value_name = "ID", requires = "change")]
    ids: Vec<String>,
    /// List at most this many
    #[arg(long, default_value_t = 100, value_name = "ITEMS", group = "what")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=zabra_queue::MAX_BATCH as i64))]
    limit: u16,
    /// Put them back in the queue instead, and print their number
    #[arg(long, groups = ["what", "change"])]
    revive: bool,
    /// Delete them instead, and print their number
    #[arg(long, groups = ["what", "change"])]
    purge: bool,
}

impl Dead {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let queue = self.queue.open(client);
        if self.revive || self.purge {
            let (mut count, mut unknown) = (0, Vec::new());
            match (self.ids.is_empty(), self.revive) {
                (true, true) => count = queue.revive_dead_letters().await?,
                (true, false) => count = queue.purge_dead_letters().await?,
                (false, _) => {}
            }
            for id in &self.ids {
                let is_found = match self.revive {
                    true => queue.revive_dead_letter(id).await?,
                    false => queue.purge_dead_letter(id).await?,
                };
                if is_found { count += 1 } else { unknown.push(id) }
            }
            let done = if self.revive { "revived" } else { "purged" };
            output.print(count, json!({ done: count }))?;
            ensure!(unknown.is_empty(), "no dead letter has the id {unknown:?}; list them again");
            return Ok(());
        }
        for letter in queue.dead_letters(self.limit.into()).await? {
            let (id, priority, attempts) = (letter.id.as_str(), letter.priority, letter.attempts);
            let text = format!("{id} {attempts} {:?}", String::from_utf8_lossy(&letter.data));
            let mut value = json!(Shown { id, priority, attempts, data: Data::new(&letter.data) });
            value["reason"] = json!(letter.reason);
            output.print(text, value)?;
            if let Some(reason) = letter.reason.filter(|_| !output.json) {
                let _ = writeln!(std::io::stderr(), "  reason: {reason:?}");
            }
        }
        Ok(())
    }
}
