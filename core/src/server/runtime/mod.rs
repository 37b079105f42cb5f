//! Runs a replica over tokio, a transport and real disks.

mod allowance;
mod disk_thread;
mod driver;
mod greeting;
mod handle;
mod intake;
mod link;
mod native;
mod patience;
mod peers;
mod timeshare;

use std::sync::Arc;
use std::time::Duration;

use driver::{Driver, Event};
pub use handle::{Gone, Responses, ServerHandle, Submitter};
pub use patience::within;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::replica::Replica;
use super::storage::disk::Directories;
use super::storage::{OpenError, Storage};
use super::{ConfigError, Halt, ServerConfig};
use crate::transport::{Listener, Transport};

/// How many batches of peers' messages may wait for the replica.
const EVENT_QUEUE: usize = 64;
/// How long a stopping server gives its last messages to leave.
const FAREWELL_TIME: Duration = Duration::from_millis(50);

/// A server's ways to the outside.
pub struct Network {
    pub peer_transport: Arc<dyn Transport>,
    pub peer_listener: Box<dyn Listener>,
    pub client_listener: Box<dyn Listener>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Storage(#[from] OpenError),
    #[error("cannot start: {0}")]
    System(#[from] std::io::Error),
}

/// A running server. Dropping it stops it abruptly, and waits for the disk to let go.
pub struct Server {
    handle: ServerHandle,
    halt: watch::Receiver<Option<Halt>>,
    tasks: JoinSet<()>,
    /// Last, so that the tasks are cancelled before this waits.
    _disk: disk_thread::DiskThread,
}

impl Server {
    /// Recovers from the directories and starts looking for a leader.
    ///
    /// # Errors
    /// The settings contradict each other, or the directories are in use, foreign or damaged.
    pub async fn start(config: ServerConfig, network: Network) -> Result<Self, StartError> {
        Self::start_on(Handle::current(), Handle::current(), config, network).await
    }

    /// As [`start`](Self::start), with a runtime for the replica and one for its links to peers.
    /// Clients stay on the caller's.
    pub async fn start_on(
        replica_runtime: Handle,
        peer_runtime: Handle,
        config: ServerConfig,
        network: Network,
    ) -> Result<Self, StartError> {
        config.validate()?;
        let config = Arc::new(config);
        let (storage, recovered) = tokio::task::spawn_blocking({
            let config = config.clone();
            move || {
                Storage::open(
                    Directories::lock(&config.data_dir, &config.log_dir)?,
                    &config,
                    fastrand::u64(..),
                )
            }
        })
        .await
        .map_err(std::io::Error::other)??;
        tracing::info!(id = %config.id, zxid = %recovered.history.last(), nodes = recovered.state.tree.node_count(), "opened the data");

        let origin = tokio::time::Instant::now();
        let replica =
            Replica::new(config.clone(), recovered, fastrand::u64(..), driver::now(origin));
        let voters = replica.members().voters().count();
        if voters.is_multiple_of(2) && !config.is_joining {
            tracing::warn!(
                voters,
                "an even number of voters survives no more failures than one fewer; add one, or make one an observer"
            );
        }
        let (events, event_inbox) = mpsc::channel(EVENT_QUEUE);
        let (clients, client_inbox) = mpsc::unbounded_channel();
        let (halted, halt) = watch::channel(None);
        let handle = ServerHandle::new(events.clone(), clients);
        let (disk_events, disk_inbox) = mpsc::unbounded_channel();
        let disk = disk_thread::DiskThread::start(storage, disk_events)?;
        let mut tasks = JoinSet::new();
        let peers = peers::Peers::start(
            peer_runtime,
            &config,
            replica.contacts(),
            network.peer_transport,
            network.peer_listener,
            events,
            &mut tasks,
        );
        tasks.spawn(native::serve(
            network.client_listener,
            handle.clone(),
            config.limits.max_connections,
        ));
        let driver = Driver::new(replica, origin, disk.jobs(), peers);
        let driving = async move {
            halted.send_replace(Some(driver.run(event_inbox, disk_inbox, client_inbox).await));
        };
        tasks.spawn_on(driving, &replica_runtime);
        Ok(Self { handle, halt, tasks, _disk: disk })
    }

    pub fn handle(&self) -> ServerHandle {
        self.handle.clone()
    }

    /// Waits until the server has stopped by itself. Cancel safe.
    pub async fn halted(&self) -> Halt {
        let mut halt = self.halt.clone();
        halt.wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|halt| halt.clone())
            .unwrap_or(Halt::Stopped)
    }

    /// Gives up its role and sends its clients on, so that nobody waits for a timeout, and stops.
    pub async fn shutdown(mut self) {
        if self.handle.events.send(Event::Retire).await.is_ok() {
            tokio::time::sleep(FAREWELL_TIME).await;
        }
        self.tasks.shutdown().await;
    }
}
