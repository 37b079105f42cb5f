//! A server's threads: one for the replica, and a pool for encryption and framing.

use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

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
    /// The pool, or else the replica's own thread.
    pub network: Handle,
    _keep_running: oneshot::Sender<()>,
}

impl Threads {
    pub fn start(pool_threads: usize) -> io::Result<Self> {
        let mut own = Builder::new_current_thread();
        // Beside a pool it has no sockets, and is cheaper to wake if it polls none.
        let own = if pool_threads > 0 { own.enable_time() } else { own.enable_all() }.build()?;
        let mut pool = Builder::new_multi_thread();
        let start_pool =
            || pool.worker_threads(pool_threads).thread_name("pool").enable_all().build();
        let pool = (pool_threads > 0).then(start_pool).transpose()?;
        let (replica, network) =
            (own.handle().clone(), pool.as_ref().unwrap_or(&own).handle().clone());
        let (keep_running, dropped) = oneshot::channel();
        thread::Builder::new().name("replica".into()).spawn(move || {
            let _ = own.block_on(dropped);
            drop((own, pool));
        })?;
        Ok(Self { replica, network, _keep_running: keep_running })
    }
}
