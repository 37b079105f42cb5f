//! The task that makes an instance's node match what its provider wants, again and again.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::{mpsc, oneshot};
use zabra_core::{Condition, Error as ClientError, OneShot, Op, OwnedNode, Session, Stat, path};

use crate::instance::unix_millis;
use crate::tree::{self, MAX_ATTEMPTS};
use crate::{Error, Instance, Result, Service, State};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

pub(crate) enum Order {
    Update(Instance),
    Drain,
    Leave,
}

/// The last node that the keeper made, and what it last wrote there.
struct Written {
    node: OwnedNode,
    version: u64,
    record: Vec<u8>,
}

pub(crate) struct Keeper {
    service: Service,
    path: String,
    instance: Instance,
    state: State,
    verdicts: BoxStream<'static, bool>,
    written: Option<Written>,
    /// Fires when the node changes or the session ends. `None` while a retry is due.
    watch: Option<OneShot>,
}

impl Keeper {
    pub async fn register(
        service: Service,
        instance: Instance,
        mut verdicts: BoxStream<'static, bool>,
    ) -> Result<Self> {
        let path = path::join(&service.path()?, &instance.address);
        let is_healthy = verdicts.next().await == Some(true);
        let state = State::Unhealthy;
        let mut keeper =
            Self { service, path, instance, state, verdicts, written: None, watch: None };
        keeper.heed(is_healthy);
        keeper.reconcile().await?;
        Ok(keeper)
    }

    /// Runs until the registration is given up or the client is closed.
    pub async fn run(mut self, mut orders: mpsc::Receiver<(Order, oneshot::Sender<Result<()>>)>) {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let mut done = None;
            tokio::select! {
                biased;
                order = orders.recv() => {
                    let Some((order, reply)) = order else { return drop(self.leave().await) };
                    match order {
                        Order::Leave => return drop(reply.send(self.leave().await)),
                        Order::Drain => self.state = State::Draining,
                        Order::Update(instance) => {
                            self.instance = Instance { up_since: self.instance.up_since, ..instance };
                        }
                    }
                    done = Some(reply);
                }
                () = changed_or_due(self.watch.as_mut(), delay) => {}
                Some(is_healthy) = self.verdicts.next() => {
                    if !self.heed(is_healthy) && self.watch.is_some() {
                        continue;
                    }
                }
            }
            let result = self.reconcile().await;
            delay = match &result {
                Ok(()) => FIRST_RETRY_DELAY,
                Err(Error::Client(ClientError::Closed)) => return,
                Err(error) => {
                    if delay == FIRST_RETRY_DELAY {
                        tracing::warn!(path = ?self.path, %error, "cannot register; retrying");
                    }
                    MAX_RETRY_DELAY.min(delay * 2)
                }
            };
            if let Some(done) = done {
                let _ = done.send(result);
            }
        }
    }

    /// Takes a health check's verdict, and says whether it changes the state.
    fn heed(&mut self, is_healthy: bool) -> bool {
        match (self.state, is_healthy) {
            (State::Up, false) => self.state = State::Unhealthy,
            (State::Unhealthy, true) => {
                self.state = State::Up;
                self.instance.up_since = unix_millis();
            }
            _ => return false,
        }
        true
    }

    async fn reconcile(&mut self) -> Result<()> {
        self.watch = None;
        for _ in 0..MAX_ATTEMPTS {
            let session = self.service.client.session().await?;
            let (stat, watch) = session.exists(&self.path).watch().await?;
            match self.mend(&session, stat).await {
                Ok(true) => {
                    self.watch = Some(watch);
                    return Ok(());
                }
                Ok(false) => {}
                Err(Error::Client(error)) if tree::is_race(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Contended { path: self.path.clone() })
    }

    /// Makes the one write that the node `found` calls for. `true` if it needs none.
    async fn mend(&mut self, session: &Session, found: Option<Stat>) -> Result<bool> {
        let record = self.instance.encode(self.state);
        match (found, &mut self.written) {
            // Taking the address back from a later registration would never end.
            (Some(found), Some(written)) if found.czxid != written.node.created().stat.czxid => {
                tracing::warn!(path = ?self.path, "another registration has this address; standing by");
                return Ok(true);
            }
            (Some(found), Some(written)) if found.ephemeral_owner == Some(session.id()) => {
                if found.version == written.version && record == written.record {
                    return Ok(true);
                }
                let set =
                    session.set(&self.path, &record).only_if(Condition::CreatedAt(found.czxid));
                (written.version, written.record) = (set.await?.version, record);
                return Ok(false);
            }
            (Some(found), None) if found.ephemeral_owner.is_none() => {
                let (service, address) = (self.service.name.clone(), self.instance.address.clone());
                return Err(Error::Permanent { service, address });
            }
            // An earlier session's node goes when that session is reaped, so it cannot be kept.
            (Some(_), _) => {}
            (None, _) => self.service.ensure().await?,
        }
        let (_, node) =
            session.multi_owned(self.service.replace(&self.path, found, &record)).await?;
        if let Some(replaced) = self.written.replace(Written { node, version: 0, record }) {
            replaced.node.forget();
        }
        Ok(false)
    }

    /// Deletes the node and, in the same write, tells consumers that this was meant.
    async fn leave(self) -> Result<()> {
        let Some(Written { node, .. }) = self.written else { return Ok(()) };
        let delete =
            Op::delete(&self.path).only_if(Condition::CreatedAt(node.created().stat.czxid));
        let farewell = Op::set(self.service.path()?, &self.instance.address);
        match self.service.client.multi([delete, farewell]).await {
            Err(error) if !tree::is_race(&error) => Ok(node.delete().await?),
            _ => {
                node.forget();
                Ok(())
            }
        }
    }
}

async fn changed_or_due(watch: Option<&mut OneShot>, delay: Duration) {
    match watch {
        Some(watch) => drop(watch.await),
        None => tokio::time::sleep(delay).await,
    }
}
