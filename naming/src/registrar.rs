//! The task that makes an instance's node match what its provider wants, again and again.

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use zabra_core::{
    Condition, Error as ClientError, OneShot, Op, OwnedNode, Retry, Session, Stat, path,
};

use crate::instance::unix_millis;
use crate::tree::MAX_ATTEMPTS;
use crate::{Error, Instance, Result, Service, State};

pub(crate) enum Order {
    Update(Instance),
    Drain,
    Leave,
}

/// The last node that the registrar made, and what it last wrote there.
struct Written {
    node: OwnedNode,
    version: u64,
    record: Vec<u8>,
}

pub(crate) struct Registrar {
    service: Service,
    path: String,
    instance: Instance,
    state: State,
    verdicts: BoxStream<'static, bool>,
    written: Option<Written>,
    /// Fires when the node changes or the session ends. `None` while a retry is due.
    watch: Option<OneShot>,
}

impl Registrar {
    pub async fn register(
        service: Service,
        instance: Instance,
        mut verdicts: BoxStream<'static, bool>,
    ) -> Result<Self> {
        let path = path::join(&service.path()?, &instance.address);
        let is_healthy = verdicts.next().await == Some(true);
        let state = State::Unhealthy;
        let mut registrar =
            Self { service, path, instance, state, verdicts, written: None, watch: None };
        registrar.heed(is_healthy);
        registrar.reconcile().await?;
        Ok(registrar)
    }

    /// Runs until the registration is given up or the client is closed.
    pub async fn run(mut self, mut orders: mpsc::Receiver<(Order, oneshot::Sender<Result<()>>)>) {
        let mut retry = Retry::new(&self.service.client, format!("register {:?}", self.path));
        let mut pause: BoxFuture<'_, Result<()>> = std::future::pending().boxed();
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
                Some(_) = OptionFuture::from(self.watch.as_mut()) => {}
                Ok(()) = &mut pause => {}
                Some(is_healthy) = self.verdicts.next() => {
                    if !self.heed(is_healthy) && self.watch.is_some() {
                        continue;
                    }
                }
            }
            let result = self.reconcile().await;
            pause = match &result {
                Err(Error::Client(ClientError::Closed)) => return,
                Err(error) => retry.after(error.clone()).fuse().boxed(),
                Ok(()) => {
                    retry.reset();
                    std::future::pending().boxed()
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
                Err(Error::Client(error)) if error.is_conflict() => {}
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
            Err(error) if !error.is_conflict() => Ok(node.delete().await?),
            _ => {
                node.forget();
                Ok(())
            }
        }
    }
}
