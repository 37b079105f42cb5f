//! The one interface that every front end uses: attach to a session, submit, receive.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, oneshot};

use super::allowance::Permit;
use super::driver::{ClientEvent, Enclosure, Event, WayBack};
use super::intake::{Intake, Window};
use super::timeshare::Timeshare;
use crate::protocol::{Farewell, Hello, MAX_BYTES_IN_FLIGHT, Request, Response, Welcome};
use crate::server::metrics::Metrics;
use crate::server::replica::{
    Caller, ClientInput, ConnectionId, DRAINED_BYTES, Delivery, LARGE_REQUEST_BYTES, PARTING_TIME,
    Survey, charge, weight_of_writes,
};
use crate::{Identity, Status};

/// Requests enter the replica in batches of about this charge.
const BATCH_CHARGE: usize = 1 << 20;
/// Responses leave in batches of about this weight.
const BATCH_WEIGHT: usize = 256 << 10;

/// The connection has ended; [`Responses`] says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server has ended the connection")]
pub struct Gone;

#[derive(Clone)]
pub struct ServerHandle {
    pub(super) events: mpsc::Sender<Event>,
    /// Each connection's window bounds its share of this queue.
    clients: mpsc::UnboundedSender<ClientEvent>,
    last_connection: Arc<AtomicU64>,
    intake: Arc<Intake>,
    timeshare: Arc<Timeshare>,
}

impl ServerHandle {
    pub(super) fn new(
        events: mpsc::Sender<Event>,
        clients: mpsc::UnboundedSender<ClientEvent>,
    ) -> Self {
        let (last_connection, intake, timeshare) = Default::default();
        Self { events, clients, last_connection, intake, timeshare }
    }

    /// Wraps the task of a client's connection, so that no number of them holds up the replica.
    pub fn share_time<F: Future>(&self, connection: F) -> impl Future<Output = F::Output> + use<F> {
        // Unboxed, the task would have room for it twice.
        self.timeshare.clone().run(Box::pin(connection))
    }

    /// `None` once the server has stopped.
    pub async fn status(&self) -> Option<Status> {
        let (reply, status) = oneshot::channel();
        self.events.send(Event::Status(reply)).await.ok()?;
        status.await.ok()
    }

    /// `None` once the server has stopped.
    pub async fn metrics(&self) -> Option<Metrics> {
        let (reply, metrics) = oneshot::channel();
        self.events.send(Event::Metrics(reply)).await.ok()?;
        metrics.await.ok()
    }

    /// Lists up to `limit` watches, sessions and ephemeral nodes. `None` once the server has stopped.
    pub async fn survey(&self, limit: usize) -> Option<Survey> {
        let (reply, survey) = oneshot::channel();
        self.events.send(Event::Survey(limit, reply)).await.ok()?;
        survey.await.ok()
    }

    /// Opens or resumes a session. Dropping the future or the [`Submitter`] ends the connection,
    /// and leaves the session to be resumed or to expire.
    pub async fn attach(
        &self,
        caller: Caller,
        hello: Hello,
    ) -> Result<(Welcome, Submitter, Responses), Farewell> {
        let (resumes, password, timeout_ms) = match hello {
            Hello::Resume { session, password, timeout_ms } => {
                (Some(session), password, timeout_ms)
            }
            Hello::Open { timeout_ms } => {
                let mut password = [0; 16];
                getrandom::fill(&mut password).map_err(|_| Farewell::Busy)?;
                (None, password, timeout_ms)
            }
            Hello::Status => {
                return Err(Farewell::BadFrame("a status request opens no session".to_owned()));
            }
        };
        let id = ConnectionId(self.last_connection.fetch_add(1, Ordering::Relaxed));
        let (way_back, mut deliveries) = mpsc::unbounded_channel();
        let (_open, closed) = oneshot::channel();
        let submitter = Submitter {
            id,
            clients: self.clients.clone(),
            window: Arc::new(Window::new(self.intake.clone())),
        };
        let _ = self.clients.send((
            id,
            ClientInput::Hello { caller, resumes, password, timeout_ms },
            Some(Enclosure::WayBack(WayBack { deliveries: way_back, _open })),
        ));
        let mut first = deliveries.recv().await.ok_or(Farewell::NoQuorum)?;
        let welcome = match first.responses.remove(0) {
            Response::Welcome(welcome) => welcome,
            Response::Farewell(farewell) => return Err(farewell),
            other => unreachable!("a connection began with {other:?}"),
        };
        let first = Some(first).filter(|rest| !rest.responses.is_empty());
        let (clients, window) = (self.clients.clone(), submitter.window.clone());
        Ok((
            welcome,
            submitter,
            Responses { id, clients, window, first, deliveries, closed: Some(closed), taken: 0 },
        ))
    }
}

/// The way in for one connection's requests.
pub struct Submitter {
    id: ConnectionId,
    clients: mpsc::UnboundedSender<ClientEvent>,
    window: Arc<Window>,
}

impl Submitter {
    /// Runs `read`, which takes in a frame of more than [`LARGE_REQUEST_BYTES`], once the server has
    /// room for it. Hold the permit until the frame is submitted. An error ends the connection.
    pub async fn receive_large<T>(
        &self,
        bytes: usize,
        read: impl Future<Output = io::Result<T>>,
    ) -> io::Result<(T, Permit)> {
        // The permit must not be held while this waits for its client to read.
        self.window.wait_for(MAX_BYTES_IN_FLIGHT).await;
        self.window.intake.receive(bytes, read).await
    }

    /// Call this before reading more. If the server has too much unanswered, it waits until this
    /// connection has next to nothing, and returns true: read only a little then.
    pub async fn wait_if_crowded(&self) -> bool {
        self.window.wait_if_crowded().await
    }

    /// Waits while too many requests are unanswered, so [`Responses::next`] must be polled
    /// meanwhile. Not cancel safe: some of the requests may have gone in.
    pub async fn submit(&self, requests: Vec<Request>) -> Result<(), Gone> {
        let total: usize = requests.iter().map(charge).sum();
        if total <= BATCH_CHARGE {
            return self.submit_batch(requests, total).await;
        }
        let (mut batch, mut total) = (Vec::new(), 0);
        for request in requests {
            total += charge(&request);
            batch.push(request);
            if total >= BATCH_CHARGE {
                self.submit_batch(std::mem::take(&mut batch), std::mem::take(&mut total)).await?;
            }
        }
        self.submit_batch(batch, total).await
    }

    /// Adds an identity that the front end has verified, for the requests submitted from now on.
    pub fn prove(&self, identity: Identity, is_super: bool) -> Result<(), Gone> {
        let proved = ClientInput::Proved { identity, is_super };
        self.clients.send((self.id, proved, None)).map_err(|_| Gone)
    }

    /// Says which port the client connects from, for operators to see.
    pub fn note_port(&self, port: u16) {
        let _ = self.clients.send((self.id, ClientInput::Port(port), None));
    }

    async fn submit_batch(&self, requests: Vec<Request>, charge: usize) -> Result<(), Gone> {
        self.window.take(charge).await?;
        let (bytes, mut permit) = (weight_of_writes(&requests), None);
        if bytes > LARGE_REQUEST_BYTES {
            permit = Some(Enclosure::Permit(self.window.intake.replicate(bytes).await));
        }
        self.clients.send((self.id, ClientInput::Requests(requests), permit)).map_err(|_| Gone)
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        let _ = self.clients.send((self.id, ClientInput::Gone, None));
    }
}

/// The way out for one connection's replies and events.
pub struct Responses {
    id: ConnectionId,
    clients: mpsc::UnboundedSender<ClientEvent>,
    window: Arc<Window>,
    first: Option<Delivery>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    closed: Option<oneshot::Receiver<Infallible>>,
    taken: usize,
}

impl Responses {
    /// Ends once the client has had its time to take a farewell, or soon after the server has
    /// stopped. Drop the connection then. Only the first call's future ever ends.
    pub fn cut_off(&mut self) -> impl Future<Output = ()> + use<> {
        let closed = self.closed.take();
        async move {
            let Some(closed) = closed else { return std::future::pending().await };
            let _ = closed.await;
            tokio::time::sleep(PARTING_TIME).await;
        }
    }

    /// The next frames, in order; `None` after a farewell, or if the server stopped. Calling it
    /// again tells the server that the last ones have been written. Cancel safe.
    pub async fn next(&mut self) -> Option<Vec<Response>> {
        if self.taken >= DRAINED_BYTES {
            let _ = self.clients.send((
                self.id,
                ClientInput::Drained(std::mem::take(&mut self.taken)),
                None,
            ));
        }
        let mut all = match self.first.take() {
            Some(first) => first,
            None => self.deliveries.recv().await?,
        };
        while all.weight < BATCH_WEIGHT
            && let Ok(mut more) = self.deliveries.try_recv()
        {
            all.responses.append(&mut more.responses);
            all.settled += more.settled;
            all.weight += more.weight;
        }
        self.window.settle(all.settled);
        self.taken += all.weight;
        Some(all.responses)
    }
}

impl Drop for Responses {
    fn drop(&mut self) {
        self.window.close();
    }
}
