//! An application that does what each line of stdin says, and answers with a line.
//!
//! This same file is built against every release and against today's source, so it uses only what
//! the first release offers. Any error ends it.

#![allow(deprecated, reason = "the released names must keep working")]

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use zabra_barrier::{Barrier, DoubleBarrier, Round};
use zabra_config::Config;
use zabra_core::Client;
use zabra_election::{Election, Group, Membership, Term};
use zabra_id::{Segment, Sequence, Snowflake};
use zabra_lock::{Guard, Mutex, RwLock, Semaphore};
use zabra_mirror::Mirror;
use zabra_queue::{Delivery, Item, Queue};

/// Long enough that no session ends because the machine is busy.
const PATIENCE: Duration = Duration::from_secs(120);
const PERMITS: u32 = 2;
const BARRIER_MEMBERS: u32 = 2;
const OK: &str = "ok";
const NONE: &str = "none";

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let builder = zabra_quic::Quic::from_env()?.client(&std::env::var("ZABRA_SERVER")?);
    let client = builder.session_timeout(PATIENCE).connect_timeout(PATIENCE).connect_lazily()?;
    let mut kept = Kept::default();
    for line in std::io::stdin().lines() {
        let line = line?;
        let words: Vec<_> = line.split_whitespace().collect();
        let answer = match words[..] {
            ["lock", ref rest @ ..] => kept.lock(&client, rest).await,
            ["election", path, ref rest @ ..] => kept.election(&client, path, rest).await,
            ["group", path, ref rest @ ..] => kept.group(&client, path, rest).await,
            ["barrier", path, verb] => kept.barrier(&client, path, verb).await,
            ["queue", name, ref rest @ ..] => kept.queue(&client, name, rest).await,
            ["ids", name, kind] => kept.ids(&client, name, kind).await,
            ["mirror", path] => kept.mirror(&client, path).await,
            ["config", scope, file, cache] => read_config(&client, scope, file, cache).await,
            ["load", path] => kept.load(&client, path).await,
            _ => bail!("there is no command {line:?}"),
        };
        println!("{}", answer.with_context(|| format!("{line:?} failed"))?);
    }
    client.close().await;
    Ok(())
}

/// What lasts from one command to the next, by path or name.
#[derive(Default)]
struct Kept {
    guards: HashMap<String, Guard>,
    terms: HashMap<String, Term>,
    memberships: HashMap<String, Membership>,
    rounds: HashMap<String, Round>,
    deliveries: HashMap<String, Delivery>,
    segments: HashMap<String, Segment>,
    snowflakes: HashMap<String, Snowflake>,
    mirrors: HashMap<String, Mirror>,
    loads: HashMap<String, Load>,
}

impl Kept {
    async fn lock(&mut self, client: &Client, words: &[&str]) -> Result<String> {
        let [path, verb] = *words else { bail!("give a path and a verb") };
        let (mutex, shared) = (Mutex::new(client, path), RwLock::new(client, path));
        let semaphore = Semaphore::new(client, path, PERMITS);
        let guard = match verb {
            "lock" => Some(mutex.label("a label").lock().await?),
            "write" => Some(shared.write().await?),
            "acquire" => Some(semaphore.acquire().await?),
            "try-lock" => mutex.try_lock().await?,
            "try-read" => shared.try_read().await?,
            "try-write" => shared.try_write().await?,
            "try-acquire" => semaphore.try_acquire().await?,
            "labels" => {
                return Ok(list(mutex.contenders().await?.iter().map(|each| text(&each.label))));
            }
            "check" => {
                let guard = self.guards.get(path).context("it was not taken")?;
                guard.multi([]).await?;
                ensure!(guard.is_held(), "the lock was lost");
                return Ok(OK.into());
            }
            "release" => return done(take(&mut self.guards, path)?.release().await),
            _ => bail!("unknown verb"),
        };
        let Some(guard) = guard else { return Ok(NONE.into()) };
        Ok(keep(&mut self.guards, path, guard).token().to_string())
    }

    async fn election(&mut self, client: &Client, path: &str, words: &[&str]) -> Result<String> {
        let election = Election::new(client, path);
        match *words {
            ["campaign", value] => {
                let term = election.value(value).campaign().await?;
                Ok(keep(&mut self.terms, path, term).token().to_string())
            }
            ["publish", value] => {
                done(self.terms.get(path).context("it is not master")?.publish(value).await)
            }
            ["master"] => Ok(list(election.master().await?.iter().map(|it| text(&it.value)))),
            ["resign"] => done(take(&mut self.terms, path)?.resign().await),
            _ => bail!("unknown verb"),
        }
    }

    async fn group(&mut self, client: &Client, path: &str, words: &[&str]) -> Result<String> {
        let group = Group::new(client, path);
        match *words {
            ["join", value] => {
                keep(&mut self.memberships, path, group.join(value).await?);
                Ok(OK.into())
            }
            ["members"] => Ok(list(group.members().await?.iter().map(|each| text(&each.value)))),
            ["leave"] => done(take(&mut self.memberships, path)?.leave().await),
            _ => bail!("unknown verb"),
        }
    }

    async fn barrier(&mut self, client: &Client, path: &str, verb: &str) -> Result<String> {
        let barrier = Barrier::new(client, path);
        match verb {
            "raise" => Ok(barrier.raise().await?.to_string()),
            "lower" => Ok(barrier.lower().await?.to_string()),
            "is-raised" => Ok(barrier.is_raised().await?.to_string()),
            "wait" => done(barrier.wait().await),
            "enter" => {
                let round = DoubleBarrier::new(client, path, BARRIER_MEMBERS).enter().await?;
                Ok(keep(&mut self.rounds, path, round).number().to_string())
            }
            "leave" => done(take(&mut self.rounds, path)?.leave().await),
            _ => bail!("unknown verb"),
        }
    }

    async fn queue(&mut self, client: &Client, name: &str, words: &[&str]) -> Result<String> {
        let queue = Queue::new(client, name);
        let delivery = match *words {
            ["put", data, priority, delay_ms] => {
                let delay = Duration::from_millis(delay_ms.parse()?);
                return done(
                    queue.put(Item::new(data).priority(priority.parse()?).delay(delay)).await,
                );
            }
            ["take"] => Some(queue.take().await?),
            ["try-take"] => queue.try_take().await?,
            ["ack"] => return done(take(&mut self.deliveries, name)?.ack().await),
            ["give-back"] => return done(take(&mut self.deliveries, name)?.give_back().await),
            ["reject"] => return done(take(&mut self.deliveries, name)?.reject().await),
            ["dead"] => {
                let letters = queue.dead_letters(10).await?;
                return Ok(list(letters.iter().map(|it| attempt(&it.data, it.attempts))));
            }
            ["revive"] => return Ok(queue.revive_dead_letters().await?.to_string()),
            ["purge"] => return Ok(queue.purge_dead_letters().await?.to_string()),
            _ => bail!("unknown verb"),
        };
        let Some(delivery) = delivery else { return Ok(NONE.into()) };
        let delivery = keep(&mut self.deliveries, name, delivery);
        Ok(attempt(delivery.data(), delivery.attempt()))
    }

    /// More IDs than a segment's first range holds.
    async fn ids(&mut self, client: &Client, name: &str, kind: &str) -> Result<String> {
        const COUNT: usize = 1500;
        let ids = match kind {
            "segment" => {
                let new = || Segment::new(client, name);
                self.segments.entry(name.into()).or_insert_with(new).next_batch(COUNT).await?
            }
            "snowflake" => {
                let new = || Snowflake::new(client, name);
                self.snowflakes.entry(name.into()).or_insert_with(new).next_batch(COUNT).await?
            }
            "sequence" => Sequence::new(client, name).next_batch(COUNT as u64).await?.collect(),
            _ => bail!("unknown kind"),
        };
        Ok(list(ids.iter().map(u64::to_string)))
    }

    async fn mirror(&mut self, client: &Client, path: &str) -> Result<String> {
        if !self.mirrors.contains_key(path) {
            keep(&mut self.mirrors, path, Mirror::new(client, path).await?);
        }
        let view = self.mirrors[path].sync().await?;
        Ok(list(view.iter().map(|(path, entry)| format!("{path}={}", text(&entry.data)))))
    }

    /// Starts a load at `path` unless one runs, and waits until it has made more rounds.
    async fn load(&mut self, client: &Client, path: &str) -> Result<String> {
        const MORE_ROUNDS: i64 = 10;
        let load = self.loads.entry(path.into()).or_insert_with(|| {
            let (report, rounds) = watch::channel(0);
            Load { task: tokio::spawn(work(client.clone(), path.into(), report)), rounds }
        });
        let goal = *load.rounds.borrow() + MORE_ROUNDS;
        let reached = load.rounds.wait_for(|rounds| *rounds >= goal).await.map(|rounds| *rounds);
        match reached {
            Ok(rounds) => Ok(rounds.to_string()),
            Err(_) => (&mut load.task).await?.map(|()| NONE.into()),
        }
    }
}

struct Load {
    task: JoinHandle<Result<()>>,
    rounds: watch::Receiver<i64>,
}

/// Writes and reads without pause. Fails on any error, and on a write that is lost or repeated.
async fn work(client: Client, path: String, report: watch::Sender<i64>) -> Result<()> {
    let (counter, value) = (format!("{path}/counter"), format!("{path}/value"));
    client.create(&path, "").await?;
    client.create(&counter, 0_i64.to_be_bytes()).await?;
    client.create(&value, "").await?;
    let mirror = Mirror::new(&client, &path).await?;
    for round in 1.. {
        let data = format!("{round:512}");
        let (sum, stat) = (client.add(&counter, 1), client.set(&value, &data).send());
        let (sum, stat) = (sum.await?, stat.await?);
        ensure!(sum == round && stat.version == round as u64, "round {round}: {sum}, {stat:?}");
        ensure!(client.get(&value).linearizable().await?.data == data, "round {round} is missing");
        mirror.wait_for(|view| view.iter().any(|(_, entry)| entry.data == data)).await?;
        report.send_replace(round);
    }
    Ok(())
}

async fn read_config(client: &Client, scope: &str, file: &str, cache: &str) -> Result<String> {
    let config = Config::new(client, scope)?.cache_dir(cache);
    let values = config.watch::<BTreeMap<String, u64>>(file).await?.get();
    Ok(list(values.iter().map(|(key, value)| format!("{key}={value}"))))
}

fn keep<'a, T>(kept: &'a mut HashMap<String, T>, key: &str, value: T) -> &'a T {
    kept.entry(key.into()).insert_entry(value).into_mut()
}

fn take<T>(kept: &mut HashMap<String, T>, key: &str) -> Result<T> {
    kept.remove(key).context("nothing is held there")
}

fn done<T, E: Into<anyhow::Error>>(result: Result<T, E>) -> Result<String> {
    result.map(|_| OK.into()).map_err(Into::into)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn attempt(data: &[u8], attempt: u32) -> String {
    format!("{}#{attempt}", text(data))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
