//! Keeps one link to each peer. Both ends dial, each peer independently of the others.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::driver::Event;
use super::link::{Greeted, Outgoing, greet};
use crate::ServerId;
use crate::protocol::framing::put_frame;
use crate::server::replica::message::Message;
use crate::server::{MemberConfig, ServerConfig};
use crate::transport::{Listener, Transport};

const GREETING_TIME: Duration = Duration::from_secs(2);
const FIRST_REDIAL: Duration = Duration::from_millis(20);
const MAX_REDIAL: Duration = Duration::from_millis(500);
const MAX_GREETINGS_AT_ONCE: usize = 64;

/// Tells a link from the earlier ones to the same peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkId {
    pub peer: ServerId,
    serial: u64,
}

struct Link {
    id: LinkId,
    run: u64,
    dialer: ServerId,
    lanes: [LaneSender; 2],
    task: AbortHandle,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct LaneSender {
    /// This turn's frames, which go out in one write.
    unsent: Vec<u8>,
    frames: mpsc::UnboundedSender<Vec<u8>>,
    queued: Arc<AtomicUsize>,
}

pub struct Peers {
    greeter: Greeter,
    links: BTreeMap<ServerId, Link>,
    is_linked: BTreeMap<ServerId, watch::Sender<bool>>,
    last_serial: u64,
}

impl Peers {
    pub fn start(
        config: &Arc<ServerConfig>,
        transport: Arc<dyn Transport>,
        listener: Box<dyn Listener>,
        events: mpsc::Sender<Event>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let greeter = Greeter { config: config.clone(), run: fastrand::u64(..), events };
        tasks.spawn(greeter.clone().accept(listener));
        let mut is_linked = BTreeMap::new();
        for peer in config.peers() {
            let flag = is_linked.entry(peer.id).or_insert(watch::Sender::new(false));
            tasks.spawn(greeter.clone().dial(transport.clone(), peer.clone(), flag.subscribe()));
        }
        Self { greeter, links: BTreeMap::new(), is_linked, last_serial: 0 }
    }

    /// Takes a new link in place of any older one, and says whether it did. When two cross,
    /// both ends keep the one that the higher id dialled.
    pub fn adopt(&mut self, greeted: Greeted) -> bool {
        let Greeted { peer, run, dialer, .. } = greeted;
        if self.links.get(&peer).is_some_and(|old| old.run == run && old.dialer > dialer) {
            return false;
        }
        self.last_serial += 1;
        let id = LinkId { peer, serial: self.last_serial };
        let [(control, control_out), (data, data_out)] = [lane(), lane()];
        let Greeter { config, events, .. } = self.greeter.clone();
        let task =
            tokio::spawn(greeted.carry(id, config, [control_out, data_out], events)).abort_handle();
        self.links.insert(peer, Link { id, run, dialer, lanes: [control, data], task });
        self.is_linked[&peer].send_replace(true);
        true
    }

    pub fn is_current(&self, id: LinkId) -> bool {
        self.links.get(&id.peer).is_some_and(|link| link.id == id)
    }

    pub fn remove(&mut self, peer: ServerId) {
        self.links.remove(&peer);
        self.is_linked[&peer].send_replace(false);
    }

    pub fn send(&mut self, to: ServerId, message: &Message) {
        if let Some(link) = self.links.get_mut(&to) {
            put_frame(message, &mut link.lanes[message.lane() as usize].unsent);
        }
    }

    pub fn flush(&mut self) {
        for lane in self
            .links
            .values_mut()
            .flat_map(|link| &mut link.lanes)
            .filter(|lane| !lane.unsent.is_empty())
        {
            lane.queued.fetch_add(lane.unsent.len(), Ordering::Relaxed);
            // A link whose task has ended is about to be reported down.
            let _ = lane.frames.send(std::mem::take(&mut lane.unsent));
        }
    }
}

fn lane() -> (LaneSender, Outgoing) {
    let ((sender, frames), queued) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
    (
        LaneSender { unsent: Vec::new(), frames: sender, queued: queued.clone() },
        Outgoing { frames, queued },
    )
}

#[derive(Clone)]
struct Greeter {
    config: Arc<ServerConfig>,
    run: u64,
    events: mpsc::Sender<Event>,
}

impl Greeter {
    async fn accept(self, listener: Box<dyn Listener>) {
        let mut greetings = JoinSet::new();
        while let Some(handshake) = listener.accept().await {
            while greetings.try_join_next().is_some() {}
            if greetings.len() < MAX_GREETINGS_AT_ONCE {
                let greeter = self.clone();
                greetings.spawn(async move {
                    let greeting =
                        async { greet(handshake.await?, &greeter.config, greeter.run, None).await };
                    // The caller logs the cause; logging here too would let strangers fill the log.
                    if let Err(error) = greeter.link(greeting).await {
                        tracing::debug!(%error, "refused a caller on the peer port");
                    }
                });
            }
        }
    }

    async fn dial(
        self,
        transport: Arc<dyn Transport>,
        peer: MemberConfig,
        mut is_linked: watch::Receiver<bool>,
    ) {
        let (mut pause, mut last_failure) = (FIRST_REDIAL, String::new());
        loop {
            if *is_linked.borrow() {
                (pause, last_failure) = (FIRST_REDIAL, String::new());
            }
            if is_linked.wait_for(|is_linked| !is_linked).await.is_err() {
                return;
            }
            let greeting = async {
                let connection = transport.connect(&peer.peer_address).await?;
                // A dial begun while the peer was down would replace the link it has made since.
                if *is_linked.borrow() {
                    return Err(io::Error::other("it has called meanwhile"));
                }
                greet(connection, &self.config, self.run, Some(peer.id)).await
            };
            if let Err(error) = self.link(greeting).await
                && !*is_linked.borrow()
                && last_failure != error.to_string()
            {
                tracing::info!(server = %peer.id, address = peer.peer_address, %error, "cannot reach a server; still trying");
                last_failure = error.to_string();
            }
            tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = (pause * 2).min(MAX_REDIAL);
        }
    }

    async fn link(&self, greeting: impl Future<Output = io::Result<Greeted>>) -> io::Result<()> {
        let greeted =
            timeout(GREETING_TIME, greeting).await.map_err(|_| io::Error::other("no answer"))??;
        self.events
            .send(Event::Linked(Box::new(greeted)))
            .await
            .map_err(|_| io::Error::other("this server has stopped"))
    }
}
