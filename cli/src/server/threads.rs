//! A server's threads: one for the replica, and two pools for encryption and framing.

use std::{io, thread};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use super::courtesy;

/// The cores that the replica and the log take.
const BUSY_CORES: usize = 2;
/// More would only wait for the replica.
const MAX_DEFAULT_POOL: usize = 4;
pub const MAX_POOL: usize = 64;

/// A pool gets the cores that are left. Without any, waking another thread only adds work.
pub fn default_pool() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores.saturating_sub(BUSY_CORES).min(MAX_DEFAULT_POOL)
}

/// They stop when this is dropped.
pub struct Threads {
    pub replica: Handle,
    /// Each is a pool, or else the replica's own thread. With a pool of their own, heartbeats
    /// never wait behind a crowd of clients.
    pub clients: Handle,
    pub peers: Handle,
    _keep_running: oneshot::Sender<()>,
}

impl Threads {
    pub fn start(pool_threads: usize) -> io::Result<Self> {
        let mut own = Builder::new_current_thread();
        courtesy::add_to(&mut own);
        // Beside pools it has no sockets, and is cheaper to wake if it polls none.
        let own = if pool_threads > 0 { own.enable_time() } else { own.enable_all() }.build()?;
        let pools = [pool("clients", pool_threads)?, pool("peers", pool_threads)?];
        let [clients, peers] =
            pools.each_ref().map(|pool| pool.as_ref().unwrap_or(&own).handle().clone());
        let (replica, (keep_running, dropped)) = (own.handle().clone(), oneshot::channel());
        thread::Builder::new().name("replica".into()).spawn(move || {
            let _ = own.block_on(dropped);
            drop((own, pools));
        })?;
        Ok(Self { replica, clients, peers, _keep_running: keep_running })
    }
}

fn pool(name: &str, threads: usize) -> io::Result<Option<Runtime>> {
    let start = || {
        Builder::new_multi_thread().worker_threads(threads).thread_name(name).enable_all().build()
    };
    (threads > 0).then(start).transpose()
}
