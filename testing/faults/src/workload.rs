//! The clients: some use registers and record every call, and some compete for a lock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use zabra_core::{Client, Error, Hold, Op, Zxid};

use crate::RECOVERY_TIME;
use crate::history::{Answer, Ask, Call, History, Register};
use crate::lab::Lab;

const KEYS: usize = 6;
/// Outlasts every fault, so such a client must never see an error.
const LONG_SESSION: Duration = Duration::from_secs(120);
const SHORT_SESSION: Duration = Duration::from_millis(1500);
const ROAMERS: usize = 3;
const CONTENDERS: usize = 3;

pub struct Record {
    pub history: History,
    pub grants: u64,
}

struct Shared {
    origin: Instant,
    is_ending: AtomicBool,
    history: Mutex<History>,
    /// When the newest acknowledged write was issued.
    newest_write: watch::Sender<i64>,
    lock: Mutex<Grants>,
}

#[derive(Default)]
struct Grants {
    count: u64,
    token: Zxid,
    holder: Option<Hold>,
}

impl Shared {
    fn now(&self) -> i64 {
        self.origin.elapsed().as_nanos() as i64
    }

    fn goes_on(&self) -> bool {
        !self.is_ending.load(Ordering::Relaxed)
    }
}

pub struct Workload {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<()>>,
    auditor: Client,
}

impl Workload {
    /// One client keeps to each server, so that a deposed one is asked too. The others roam.
    pub async fn start(lab: &Lab, random: &mut Rng) -> Result<Self> {
        let each: Vec<String> = lab.servers().into_iter().map(|id| lab.address(id)).collect();
        let all = each.join(",");
        let connect = |servers: &str, session| {
            lab.quic
                .client(servers)
                .session_timeout(session)
                .connect_timeout(RECOVERY_TIME)
                .connect()
        };
        let auditor = connect(&all, LONG_SESSION).await?;
        auditor.multi((0..KEYS).map(|key| Op::create(path(key), 0_i64.to_be_bytes()))).await?;
        let shared = Arc::new(Shared {
            origin: Instant::now(),
            is_ending: AtomicBool::new(false),
            history: Mutex::default(),
            newest_write: watch::Sender::new(0),
            lock: Mutex::default(),
        });

        let mut tasks = JoinSet::new();
        let settled = each.iter().map(|server| (server, LONG_SESSION));
        let roaming =
            [[(&all, LONG_SESSION), (&all, SHORT_SESSION)]; ROAMERS].into_iter().flatten();
        for (id, (servers, session)) in (1..).zip(settled.chain(roaming)) {
            let user = User::new(id, connect(servers, session).await?, &shared);
            tasks.spawn(user.run(random.fork(), session == SHORT_SESSION));
        }
        for _ in 0..CONTENDERS {
            tasks.spawn(contend(connect(&all, SHORT_SESSION).await?, shared.clone()));
        }
        Ok(Self { shared, tasks, auditor })
    }

    /// Waits until a write issued from now on is acknowledged.
    pub async fn next_write(&self) -> Result<()> {
        let (now, mut newest) = (self.shared.now(), self.shared.newest_write.subscribe());
        timeout(RECOVERY_TIME, newest.wait_for(|issued| *issued > now)).await??;
        Ok(())
    }

    /// Lets every client finish its call, then reads each register, which a lost write would fail.
    pub async fn finish(self) -> Result<Record> {
        self.shared.is_ending.store(true, Ordering::Relaxed);
        let ended = timeout(RECOVERY_TIME, self.tasks.join_all()).await;
        ended.context("a client is stuck")?.into_iter().collect::<Result<()>>()?;
        let mut auditor = User::new(0, self.auditor, &self.shared);
        for key in 0..KEYS {
            auditor.record(key, Ask::Read).await?;
        }
        let history = std::mem::take(&mut *self.shared.history.lock().unwrap());
        Ok(Record { history, grants: self.shared.lock.lock().unwrap().count })
    }
}

fn path(key: usize) -> String {
    format!("/register-{key}")
}

struct User {
    id: u32,
    client: Client,
    shared: Arc<Shared>,
    /// The newest version of each register that this client has seen.
    versions: [u64; KEYS],
}

impl User {
    fn new(id: u32, client: Client, shared: &Arc<Shared>) -> Self {
        Self { id, client, shared: shared.clone(), versions: [0; KEYS] }
    }

    async fn run(mut self, mut random: Rng, may_expire: bool) -> Result<()> {
        while self.shared.goes_on() {
            let (key, value) = (random.usize(..KEYS), random.i64(1..1 << 40));
            let result = match random.u8(..10) {
                0..3 => self.record(key, Ask::Read).await,
                3 | 4 => self.record(key, Ask::Set(value)).await,
                5 => self.record(key, Ask::SetIf { version: self.versions[key], value }).await,
                6 | 7 => self.record(key, Ask::Add(value)).await,
                _ => self.read_locally(key).await,
            };
            match result {
                Err(error)
                    if may_expire && error.downcast_ref().is_some_and(Error::is_transient) => {}
                result => result.with_context(|| format!("client {}", self.id))?,
            }
            sleep(Duration::from_millis(random.u64(..30))).await;
        }
        Ok(())
    }

    /// Such a read may lag, so it stays out of the history, but it must not go back in time.
    async fn read_locally(&mut self, key: usize) -> Result<()> {
        let (version, seen) = (self.client.get(path(key)).await?.stat.version, self.versions[key]);
        ensure!(version >= seen, "it read version {version} of register {key} after {seen}");
        self.versions[key] = version;
        Ok(())
    }

    async fn record(&mut self, key: usize, ask: Ask) -> Result<()> {
        let began = self.shared.now();
        let result = self.ask(&path(key), ask).await;
        let call = Call { key, ask, answer: result.as_ref().ok().copied() };
        let is_write = !matches!(ask, Ask::Read);
        if result.is_ok() || is_write {
            self.shared.history.lock().unwrap().push(call.between(
                self.id,
                began,
                self.shared.now(),
            ));
        }
        if let Answer::Read(Register { version, .. }) | Answer::Version(version) = result? {
            self.versions[key] = version;
        }
        if is_write {
            self.shared.newest_write.send_modify(|newest| *newest = began.max(*newest));
        }
        Ok(())
    }

    async fn ask(&self, path: &str, ask: Ask) -> zabra_core::Result<Answer> {
        let set = |value: i64| self.client.set(path, value.to_be_bytes());
        Ok(match ask {
            Ask::Read => {
                let node = self.client.get(path).linearizable().await?;
                let value = node.data[..].try_into().map_or(-1, i64::from_be_bytes);
                Answer::Read(Register { value, version: node.stat.version })
            }
            Ask::Set(value) => Answer::Version(set(value).await?.version),
            Ask::SetIf { version, value } => match set(value).if_version(version).await {
                Err(Error::ConditionFailed { .. }) => Answer::Refused,
                result => Answer::Version(result?.version),
            },
            Ask::Add(amount) => Answer::Sum(self.client.add(path, amount).await?),
        })
    }
}

/// Holders mostly keep the lock for a second, and through any fault, so that faults hit a holder.
async fn contend(client: Client, shared: Arc<Shared>) -> Result<()> {
    while shared.goes_on() {
        let attempt = async { client.create("/lock", "").owned().await?.hold().await };
        match attempt.await {
            Ok(hold) => {
                let token = hold.node().created().stat.czxid;
                let _replaced = shared.lock.lock().unwrap().grant(hold)?;
                sleep(Duration::from_secs(1)).await;
                while shared.goes_on() && client.sync().await.is_err() {}
                let mut grants = shared.lock.lock().unwrap();
                if grants.token == token {
                    grants.holder = None;
                }
            }
            Err(Error::NodeExists { .. }) => {}
            Err(error) if error.is_transient() => {}
            Err(error) => bail!("a contender for the lock: {error}"),
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

impl Grants {
    fn grant(&mut self, hold: Hold) -> Result<Option<Hold>> {
        // Asked in this order, both were held at the moment of the first question.
        if !hold.is_held() {
            return Ok(None);
        }
        ensure!(!self.holder.as_ref().is_some_and(Hold::is_held), "two clients hold the lock");
        let token = hold.node().created().stat.czxid;
        ensure!(token > self.token, "fencing token {token} came after {}", self.token);
        (self.count, self.token) = (self.count + 1, token);
        Ok(self.holder.replace(hold))
    }
}
