//! Keeps one link to each peer. Both ends dial, each peer independently of the others.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::driver::Event;
use super::greeting::{Greeted, greet};
use super::link::Outgoing;
use crate::ServerId;
use crate::server::ServerConfig;
use crate::server::replica::Contacts;
use crate::server::replica::message::Message;
use crate::transport::{Connection, Listener, Transport};

const GREETING_TIME: Duration = Duration::from_secs(4);
const FIRST_REDIAL: Duration = Duration::from_millis(20);
const MAX_REDIAL: Duration = Duration::from_millis(500);
const MAX_GREETINGS_AT_ONCE: usize = 64;
/// Refused callers are logged this seldom, so that they cannot fill the log.
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(30);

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
    /// This turn's messages, which go out in one write.
    unsent: Vec<Message>,
    link: mpsc::UnboundedSender<Vec<Message>>,
}

/// Dials one peer whenever there is no link to it.
struct Dialer {
    addresses: Vec<String>,
    is_linked: watch::Sender<bool>,
    task: AbortHandle,
}

impl Drop for Dialer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Peers {
    /// Where links are dialled and carried. The replica may run elsewhere.
    runtime: Handle,
    greeter: Greeter,
    transport: Arc<dyn Transport>,
    contacts: watch::Sender<Arc<Contacts>>,
    links: BTreeMap<ServerId, Link>,
    dialers: BTreeMap<ServerId, Dialer>,
    last_serial: u64,
}

impl Peers {
    pub fn start(
        runtime: Handle,
        config: &Arc<ServerConfig>,
        contacts: Contacts,
        transport: Arc<dyn Transport>,
        listener: Box<dyn Listener>,
        events: mpsc::Sender<Event>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let contacts = watch::Sender::new(Arc::new(contacts));
        let (config, run) = (config.clone(), fastrand::u64(..));
        let greeter = Greeter { config, run, contacts: contacts.subscribe(), events };
        tasks.spawn_on(greeter.clone().accept(listener), &runtime);
        let (links, dialers) = Default::default();
        Self { runtime, greeter, transport, contacts, links, dialers, last_serial: 0 }
    }

    /// Dials these peers from now on, and no others.
    pub fn set_contacts(&mut self, contacts: Contacts) {
        let contacts = Arc::new(contacts);
        self.contacts.send_replace(contacts.clone());
        self.dialers.retain(|id, dialer| contacts.addresses.get(id) == Some(&dialer.addresses));
        for (&id, addresses) in &contacts.addresses {
            self.dialers.entry(id).or_insert_with(|| {
                let (is_linked, flag) = watch::channel(self.links.contains_key(&id));
                let (greeter, transport) = (self.greeter.clone(), self.transport.clone());
                let task = self.runtime.spawn(greeter.dial(transport, id, addresses.clone(), flag));
                Dialer { addresses: addresses.clone(), is_linked, task: task.abort_handle() }
            });
        }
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
        let task = self
            .runtime
            .spawn(greeted.carry(id, config, [control_out, data_out], events))
            .abort_handle();
        self.links.insert(peer, Link { id, run, dialer, lanes: [control, data], task });
        self.tell_dialer(peer, true);
        true
    }

    pub fn is_current(&self, id: LinkId) -> bool {
        self.links.get(&id.peer).is_some_and(|link| link.id == id)
    }

    pub fn remove(&mut self, peer: ServerId) {
        self.links.remove(&peer);
        self.tell_dialer(peer, false);
    }

    fn tell_dialer(&self, peer: ServerId, is_linked: bool) {
        if let Some(dialer) = self.dialers.get(&peer) {
            dialer.is_linked.send_replace(is_linked);
        }
    }

    pub fn send(&mut self, to: ServerId, message: Message) {
        if let Some(link) = self.links.get_mut(&to) {
            link.lanes[message.lane() as usize].unsent.push(message);
        }
    }

    pub fn flush(&mut self) {
        for lane in self
            .links
            .values_mut()
            .flat_map(|link| &mut link.lanes)
            .filter(|lane| !lane.unsent.is_empty())
        {
            // A link whose task has ended is about to be reported down.
            let _ = lane.link.send(std::mem::take(&mut lane.unsent));
        }
    }
}

fn lane() -> (LaneSender, Outgoing) {
    let (link, outgoing) = mpsc::unbounded_channel();
    (LaneSender { unsent: Vec::new(), link }, outgoing)
}

#[derive(Clone)]
struct Greeter {
    config: Arc<ServerConfig>,
    run: u64,
    contacts: watch::Receiver<Arc<Contacts>>,
    events: mpsc::Sender<Event>,
}

impl Greeter {
    async fn accept(self, listener: Box<dyn Listener>) {
        let mut greetings = JoinSet::new();
        let next_warning = Arc::new(Mutex::new(Instant::now()));
        while let Some(handshake) = listener.accept().await {
            while greetings.try_join_next().is_some() {}
            if greetings.len() < MAX_GREETINGS_AT_ONCE {
                let (greeter, next_warning) = (self.clone(), next_warning.clone());
                greetings.spawn(async move {
                    let greeting = async { greeter.greet(handshake.await?, None).await };
                    let Err(error) = greeter.link(greeting).await else { return };
                    match next_warning.lock() {
                        Ok(mut next) if is_refusal(&error) && *next <= Instant::now() => {
                            *next = Instant::now() + REFUSAL_LOG_INTERVAL;
                            tracing::warn!(%error, "refused a caller on the peer port");
                        }
                        _ => tracing::debug!(%error, "refused a caller on the peer port"),
                    }
                });
            }
        }
    }

    async fn dial(
        self,
        transport: Arc<dyn Transport>,
        peer: ServerId,
        addresses: Vec<String>,
        mut is_linked: watch::Receiver<bool>,
    ) {
        let (mut pause, mut last_failures) = (FIRST_REDIAL, BTreeMap::new());
        for address in addresses.iter().cycle() {
            if *is_linked.borrow() {
                (pause, last_failures) = (FIRST_REDIAL, BTreeMap::new());
            }
            if is_linked.wait_for(|is_linked| !is_linked).await.is_err() {
                return;
            }
            let greeting = async {
                let connection = transport.connect(address).await?;
                // A dial begun while the peer was down would replace the link it has made since.
                if *is_linked.borrow() {
                    return Err(io::Error::other("it has called meanwhile"));
                }
                self.greet(connection, Some(peer)).await
            };
            if let Err(error) = self.link(greeting).await
                && !*is_linked.borrow()
                && last_failures.insert(address, error.to_string()) != Some(error.to_string())
            {
                if is_refusal(&error) {
                    tracing::warn!(server = %peer, address, %error, "cannot work with a server");
                } else {
                    tracing::info!(server = %peer, address, %error, "cannot reach a server; still trying");
                }
            }
            tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = (pause * 2).min(MAX_REDIAL);
        }
    }

    async fn greet(
        &self,
        connection: Box<dyn Connection>,
        dialed: Option<ServerId>,
    ) -> io::Result<Greeted> {
        let contacts = self.contacts.borrow().clone();
        greet(connection, (self.config.id, self.run), &contacts, dialed).await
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

fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}
