//! The task that keeps a mirror current.

use tokio::sync::{mpsc, oneshot, watch};
use zabra_core::{Client, ConnectionState, Result, Retry};

use crate::View;
use crate::load::{Loaded, load};
use crate::nodes::Scope;

/// Asks for a view that holds every event that has reached the client.
pub(crate) type Flush = oneshot::Sender<Result<View>>;

pub(crate) struct Updater {
    pub client: Client,
    pub scope: Scope,
    pub view: watch::Sender<View>,
    pub flushes: mpsc::Receiver<Flush>,
    /// Flushes that have been taken and not yet answered.
    pub waiting: Vec<Flush>,
}

impl Updater {
    /// Runs until the client is closed.
    pub async fn run(mut self, mut loaded: Loaded) {
        loop {
            if let Err(error) = self.follow(loaded).await {
                tracing::debug!(path = ?self.scope.root, %error, "a mirror's watch ended");
            }
            self.view.send_modify(|view| view.is_stale = true);
            let Some(next) = self.reload().await else { break };
            loaded = next;
        }
        // A mirror whose session has ended goes on offering its stale view.
        drop(self.flushes);
        let mut states = self.client.states();
        while states.next().await.is_some() {}
    }

    /// Publishes each change, until some may have been missed.
    async fn follow(&mut self, mut loaded: Loaded) -> Result<()> {
        let mut states = self.client.states();
        while self.client.state() == ConnectionState::Connected && loaded.catch_up(&self.scope)? {
            let view = View { nodes: loaded.nodes.clone(), is_stale: false };
            self.view.send_replace(view.clone());
            self.answer(Ok(view));
            let is_unbroken = tokio::select! {
                biased;
                _ = states.next() => false,
                Some(flush) = self.flushes.recv() => {
                    self.waiting.push(flush);
                    true
                }
                events = loaded.watcher.next() => loaded.nodes.apply(&self.scope, events?),
            };
            if !is_unbroken {
                break;
            }
            // A watcher that is always ready would otherwise keep readers off this thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Loads until that works. `None` once it never will.
    async fn reload(&mut self) -> Option<Loaded> {
        let mut retry = Retry::new(&self.client, format!("mirror {:?}", self.scope.root));
        loop {
            let error = match load(&self.client, &self.scope).await {
                Ok(loaded) => return Some(loaded),
                Err(error) => error,
            };
            while let Ok(flush) = self.flushes.try_recv() {
                self.waiting.push(flush);
            }
            self.answer(Err(error.clone()));
            retry.after(error).await.ok()?;
        }
    }

    fn answer(&mut self, result: Result<View>) {
        for flush in self.waiting.drain(..) {
            let _ = flush.send(result.clone());
        }
    }
}
