//! The threads that do a server's disk work, so that no fsync holds up the replica.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, Scope};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use crate::server::storage::snapshot_file::SnapshotTask;
use crate::server::storage::{Job, Storage};

/// While the log is being written, a snapshot rests this many times as long as it works, to leave
/// the disk and a core to it.
const SNAPSHOT_REST_RATIO: u32 = 3;

pub enum DiskEvent {
    /// So many jobs are durable. With a time, they wrote to the log.
    Done(usize, Option<Duration>),
    SnapshotEnded,
    Failed(io::Error),
}

/// The queue needs no bound of its own: the windows on clients and on the leader limit it.
pub type Jobs = mpsc::Sender<Vec<Job>>;

pub struct DiskThread {
    jobs: Jobs,
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl DiskThread {
    pub fn start(storage: Storage, events: UnboundedSender<DiskEvent>) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let is_stopping = Arc::new(AtomicBool::new(false));
        let worker = Worker { events, is_stopping: is_stopping.clone(), has_logged: false.into() };
        let thread = thread::Builder::new().name("zabra-log".to_owned()).spawn(move || {
            if let Err(error) = thread::scope(|scope| worker.write_log(scope, storage, &inbox)) {
                let _ = worker.events.send(DiskEvent::Failed(error));
            }
        })?;
        Ok(Self { jobs, is_stopping, thread: Some(thread) })
    }

    pub fn jobs(&self) -> Jobs {
        self.jobs.clone()
    }
}

/// Waits for the write in progress, so that the directories are free afterwards.
impl Drop for DiskThread {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let _ = self.jobs.send(Vec::new());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    events: UnboundedSender<DiskEvent>,
    is_stopping: Arc<AtomicBool>,
    /// Since a snapshot's last rest began.
    has_logged: AtomicBool,
}

impl Worker {
    fn write_log<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        mut storage: Storage,
        inbox: &mpsc::Receiver<Vec<Job>>,
    ) -> io::Result<()> {
        while let Ok(mut jobs) = inbox.recv()
            && !self.is_stopping.load(Ordering::Relaxed)
        {
            // Group commit: all that arrived during the last fsync shares the next.
            jobs.extend(inbox.try_iter().flatten());
            let count = jobs.len();
            let began = jobs.iter().any(|job| matches!(job, Job::Append { .. })).then(Instant::now);
            self.has_logged.store(true, Ordering::Relaxed);
            let snapshots = storage.perform(jobs)?;
            let _ = self.events.send(DiskEvent::Done(count, began.map(|began| began.elapsed())));
            for task in snapshots {
                thread::Builder::new()
                    .name("zabra-snapshot".to_owned())
                    .spawn_scoped(scope, || self.write_snapshot(task))?;
            }
            if self.is_stopping.load(Ordering::Relaxed) {
                break;
            }
        }
        storage.close()
    }

    fn write_snapshot(&self, task: SnapshotTask) {
        let mut resumed = Instant::now();
        let written = task.run(|| {
            if self.has_logged.swap(false, Ordering::Relaxed) {
                thread::sleep(resumed.elapsed() * SNAPSHOT_REST_RATIO);
            }
            resumed = Instant::now();
            if self.is_stopping.load(Ordering::Relaxed) {
                Err(io::ErrorKind::Interrupted.into())
            } else {
                Ok(())
            }
        });
        if let Err(error) = written
            && error.kind() != io::ErrorKind::Interrupted
        {
            tracing::error!(%error, "could not write a snapshot; nothing is lost, but the log grows until one succeeds");
        }
        let _ = self.events.send(DiskEvent::SnapshotEnded);
    }
}
