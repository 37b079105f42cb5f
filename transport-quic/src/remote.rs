//! What all of a process's connections to one address share: a probe, and turns to shake hands.
//!
//! A killed process sends nothing, but its machine answers datagrams with "port unreachable".
//! quinn's own socket must not ask for those errors, since one would end all its connections, so
//! they are collected on a connected socket of their own.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

/// However many connections ask, an address gets no more probes than this allows.
const MIN_PROBE_GAP: Duration = Duration::from_millis(1);
const MAX_PROBE_GAP: Duration = Duration::from_millis(200);
/// Thousands of handshakes at once would all time out together.
const MAX_HANDSHAKES: usize = 32;

static REMOTES: Mutex<BTreeMap<SocketAddr, Weak<Remote>>> = Mutex::new(BTreeMap::new());

struct Remote {
    socket: UdpSocket,
    tally: Mutex<Tally>,
    handshakes: Semaphore,
}

#[derive(Default)]
struct Tally {
    refusals: u64,
    probed_at: Option<Instant>,
}

impl Remote {
    fn shared(address: SocketAddr) -> io::Result<Arc<Self>> {
        let mut remotes = REMOTES.lock().unwrap();
        if let Some(remote) = remotes.get(&address).and_then(Weak::upgrade) {
            return Ok(remote);
        }
        let socket = UdpSocket::bind(any_port_for(address))?;
        socket.connect(address)?;
        socket.set_nonblocking(true)?;
        let handshakes = Semaphore::new(MAX_HANDSHAKES);
        let remote = Arc::new(Self { socket, tally: Mutex::default(), handshakes });
        remotes.retain(|_, remote| remote.strong_count() > 0);
        remotes.insert(address, Arc::downgrade(&remote));
        Ok(remote)
    }

    /// Counts the refusal that is waiting, if one is.
    fn collect(&self, tally: &mut Tally) {
        tally.refusals += u64::from(is_refusal(self.socket.recv(&mut [0])));
    }
}

fn is_refusal(result: io::Result<usize>) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset};
    result.is_err_and(|error| matches!(error.kind(), ConnectionRefused | ConnectionReset))
}

/// A local address from which `remote` can be reached.
pub(crate) fn any_port_for(remote: SocketAddr) -> SocketAddr {
    match remote {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

/// Tells whether an address has been found closed since the probe was made.
pub(crate) struct Probe {
    remote: Arc<Remote>,
    earlier_refusals: u64,
}

impl Probe {
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        let remote = Remote::shared(address)?;
        let mut tally = remote.tally.lock().unwrap();
        remote.collect(&mut tally);
        tally.probed_at = None;
        let earlier_refusals = tally.refusals;
        drop(tally);
        Ok(Self { remote, earlier_refusals })
    }

    pub fn is_refused(&self) -> bool {
        self.send();
        self.remote.tally.lock().unwrap().refusals > self.earlier_refusals
    }

    /// Sends a probe, unless one has just gone.
    pub fn send(&self) {
        let mut tally = self.remote.tally.lock().unwrap();
        if tally.probed_at.is_none_or(|at| at.elapsed() >= MIN_PROBE_GAP) {
            tally.probed_at = Some(Instant::now());
            // One byte is no QUIC packet, so a live server drops it unanswered.
            tally.refusals += u64::from(is_refusal(self.remote.socket.send(&[0])));
            self.remote.collect(&mut tally);
        }
    }

    /// Probes, ever less often, until the port is found closed.
    pub async fn refused(&self) {
        let mut gap = MIN_PROBE_GAP;
        while !self.is_refused() {
            tokio::time::sleep(gap).await;
            gap = MAX_PROBE_GAP.min(gap * 2);
        }
    }

    pub async fn turn_to_shake_hands(&self) -> SemaphorePermit<'_> {
        self.remote.handshakes.acquire().await.expect("the semaphore is never closed")
    }
}
