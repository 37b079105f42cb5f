//! The task that runs a client's session machine over real time and a real transport.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::handle::unroot;
use super::lease::Grantor;
use super::link::{Activity, Link};
use super::machine::{Leftover, Notice, SessionMachine};
use super::session::{ConnectionState, View};
use super::watch::Mailbox;
use crate::protocol::{Heard, Query, Reply, Request, Response, WatchId, WatchKind};
use crate::{Error, Event, EventKind, Result, SessionId};

/// How long a server that owes a frame may be quiet before its port is probed.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
const MAX_CLOSE_WAIT: Duration = Duration::from_secs(5);
const COMMAND_BATCH: usize = 1024;

/// The way back to whoever issued a request.
pub(super) struct Caller {
    pub reply: Option<oneshot::Sender<Result<Reply>>>,
    /// The only session that the request may run in.
    pub pin: Option<SessionId>,
    pub root_len: usize,
    /// What the request counts against the client's queue.
    pub charge: usize,
    pub watch: Option<WatchId>,
}

pub(super) enum Command {
    Submit { request: Request, caller: Caller, mailbox: Option<Arc<Mailbox>> },
    Unwatch { id: WatchId, path: String, kind: WatchKind },
    Close,
}

struct Subscriber {
    mailbox: Arc<Mailbox>,
    is_pinned: bool,
    root_len: usize,
}

pub(super) struct Driver {
    machine: SessionMachine<Caller>,
    link: Link,
    origin: Instant,
    connect_timeout: Duration,
    /// When requests that wait for a session will be failed.
    patience_ends: Option<Duration>,
    /// When to stop waiting for the ensemble to confirm a close.
    close_by: Option<Duration>,
    last_probe: Duration,
    subscribers: HashMap<WatchId, Subscriber>,
    grantor: Grantor,
    view: watch::Sender<View>,
    queued: Arc<AtomicUsize>,
}

impl Driver {
    pub fn new(
        machine: SessionMachine<Caller>,
        link: Link,
        connect_timeout: Duration,
        view: watch::Sender<View>,
        queued: Arc<AtomicUsize>,
    ) -> Self {
        Self {
            machine,
            link,
            origin: Instant::now(),
            connect_timeout,
            patience_ends: None,
            close_by: None,
            last_probe: Duration::ZERO,
            subscribers: HashMap::new(),
            grantor: Grantor::default(),
            view,
            queued,
        }
    }

    /// Runs until the client is closed or every handle on it is dropped.
    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut batch = Vec::new();
        while self.close_by.is_none_or(|by| self.machine.id().is_some() && self.now() < by) {
            let now = self.now();
            if let Some(wire) = self.link.wire() {
                self.machine.transmit(now, |request| wire.writer.push(request));
            }
            // Moving a timer costs more than an early wake-up, so it is never put off.
            let deadline = self.origin + self.deadline(now);
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                count = commands.recv_many(&mut batch, COMMAND_BATCH), if self.close_by.is_none() => {
                    batch.drain(..).for_each(|command| self.obey(command));
                    if count == 0 {
                        self.obey(Command::Close);
                    }
                }
                activity = self.link.next() => self.handle(activity),
                () = &mut timer => self.tick(),
            }
            self.pass_on_notices();
        }
        self.view.send_modify(|view| *view = View::without_session(ConnectionState::Closed));
        self.subscribers.values().for_each(|subscriber| subscriber.mailbox.end(Error::Closed));
    }

    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn probe_due(&self) -> Option<Duration> {
        self.machine.waiting_since().map(|since| since.max(self.last_probe) + PROBE_INTERVAL)
    }

    fn deadline(&self, now: Duration) -> Duration {
        let deadlines =
            [self.machine.deadline(), self.probe_due(), self.patience_ends, self.close_by];
        deadlines.into_iter().flatten().min().unwrap_or(now + self.connect_timeout)
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Submit { caller, .. } if self.close_by.is_some() => {
                self.finish(caller, Err(Error::Closed))
            }
            Command::Submit { caller, .. }
                if caller.pin.is_some_and(|pin| Some(pin) != self.machine.id()) =>
            {
                let cause = "it had ended before this request".to_owned();
                self.finish(caller, Err(Error::SessionExpired { cause }));
            }
            Command::Submit { request, caller, mailbox } => {
                if let (Some(id), Some(mailbox)) = (caller.watch, mailbox) {
                    let (is_pinned, root_len) = (caller.pin.is_some(), caller.root_len);
                    self.subscribers.insert(id, Subscriber { mailbox, is_pinned, root_len });
                }
                self.submit(request, caller);
            }
            Command::Unwatch { id, path, kind } => {
                if self.subscribers.remove(&id).is_some() {
                    self.machine.disarm(id);
                    self.submit_unheeded(Request::read(Query::Unwatch {
                        path,
                        id,
                        kinds: vec![kind],
                        only_look: false,
                    }));
                }
            }
            Command::Close if self.close_by.is_some() => {}
            Command::Close => {
                // Holders must hear of the loss before the ensemble can act on the close.
                self.grantor.revoke();
                self.close_by = Some(self.now() + self.machine.timeout().min(MAX_CLOSE_WAIT));
                self.submit_unheeded(Request::Close);
            }
        }
    }

    fn submit(&mut self, request: Request, caller: Caller) {
        if self.machine.id().is_none() && self.patience_ends.is_none() {
            self.patience_ends = Some(self.now() + self.connect_timeout);
        }
        self.machine.submit(request, caller);
    }

    fn submit_unheeded(&mut self, request: Request) {
        self.submit(
            request,
            Caller { reply: None, pin: None, root_len: 0, charge: 0, watch: None },
        );
    }

    fn handle(&mut self, activity: Activity) {
        let now = self.now();
        let result = match activity {
            Activity::Opened => {
                let hello = self.machine.greet(now);
                self.link.wire().into_iter().for_each(|wire| wire.writer.push(&hello));
                Ok(())
            }
            Activity::Received(first) => self.receive_all(now, first),
            Activity::Failed(error) => Err(error.to_string()),
        };
        result.unwrap_or_else(|cause| self.leave_server(cause));
    }

    fn receive_all(&mut self, now: Duration, first: Response) -> Result<(), String> {
        self.machine.receive(now, first)?;
        while let Some(wire) = self.link.wire()
            && let Some(response) = wire.reader.buffered().map_err(|error| error.to_string())?
        {
            self.machine.receive(now, response)?;
        }
        Ok(())
    }

    fn tick(&mut self) {
        let now = self.now();
        if let Err(cause) = self.machine.tick(now) {
            self.leave_server(cause);
        } else if self.probe_due().is_some_and(|due| due <= now) {
            self.last_probe = now;
            if self.link.wire().is_some_and(|wire| wire.connection.is_refused()) {
                self.leave_server("its port closed".to_owned());
            }
        }
        if self.patience_ends.take_if(|ends| *ends <= now).is_some() {
            self.fail_waiting_requests();
        }
    }

    fn fail_waiting_requests(&mut self) {
        let error = Error::Unavailable { cause: self.link.failures() };
        self.leave_server_quietly();
        for Leftover { token, .. } in self.machine.renew(|_| true) {
            self.finish(token, Err(error.clone()));
        }
    }

    fn leave_server(&mut self, cause: String) {
        // Replies that came before the failure go out first, and so does a welcome.
        self.pass_on_notices();
        self.machine.disconnect();
        self.link.fail(cause);
        // A client with a session keeps trying, since it has that to lose.
        let is_refused = self.machine.id().is_none() && self.link.are_all_full();
        if is_refused && self.patience_ends.take().is_some() {
            self.fail_waiting_requests();
        }
        self.view.send_modify(|view| {
            view.failures = self.link.failures();
            view.refusals += u64::from(is_refused);
            if view.state == ConnectionState::Connected {
                view.state = ConnectionState::Reconnecting;
            }
        });
    }

    /// A renewed machine has greeted nobody, so it cannot use an open connection.
    fn leave_server_quietly(&mut self) {
        if self.link.wire().is_some() {
            self.link.fail("it did not open a session in time".to_owned());
        }
    }

    fn pass_on_notices(&mut self) {
        while let Some(notice) = self.machine.poll_notice() {
            match notice {
                Notice::Answered { token, request, reply, .. } => {
                    let result = interpret(&request, reply, token.root_len);
                    self.finish(token, result);
                }
                Notice::Events(events) => self.deliver(events),
                Notice::Members { cluster, addresses } => {
                    self.link.servers.learn(cluster, addresses)
                }
                Notice::LeaseRenewed { .. } if self.close_by.is_some() => {}
                Notice::LeaseRenewed { until } => {
                    if let Some(lease) = self.grantor.extend(self.origin + until) {
                        self.view.send_modify(|view| {
                            (view.lease, view.session) = (Some(lease), self.machine.id())
                        });
                    }
                }
                Notice::Connected => {
                    self.link.succeed();
                    self.patience_ends = None;
                    self.view.send_modify(|view| {
                        view.state = ConnectionState::Connected;
                        view.session = self.machine.id();
                    });
                }
                Notice::WatchRefused { id, path, code } => {
                    if let Some(subscriber) = self.subscribers.remove(&id) {
                        subscriber
                            .mailbox
                            .end(Error::refused(code, unroot(path, subscriber.root_len)));
                    }
                }
                Notice::Ended { was_abandoned } => self.start_new_session(was_abandoned),
            }
        }
    }

    fn finish(&mut self, caller: Caller, result: Result<Reply>) {
        self.queued.fetch_sub(caller.charge, Ordering::Relaxed);
        if let (Some(id), Err(_)) = (caller.watch, &result) {
            self.subscribers.remove(&id);
        }
        if let Some(reply) = caller.reply {
            // The caller may have dropped its future; the request has taken effect all the same.
            let _ = reply.send(result);
        }
    }

    fn deliver(&mut self, events: Vec<Heard>) {
        let mut batches: HashMap<WatchId, Vec<Event>> = HashMap::new();
        for Heard { watch, event } in events {
            batches.entry(watch).or_default().push(event);
        }
        for (id, mut batch) in batches {
            let Some(subscriber) = self.subscribers.get(&id) else { continue };
            for event in &mut batch {
                event.path = match event.kind {
                    EventKind::Resync => subscriber.mailbox.path.clone(),
                    _ => unroot(std::mem::take(&mut event.path), subscriber.root_len),
                };
            }
            subscriber.mailbox.push(batch);
            if !self.machine.is_armed(id) {
                self.subscribers.remove(&id);
            }
        }
    }

    fn start_new_session(&mut self, was_abandoned: bool) {
        self.grantor.revoke();
        let cause = if was_abandoned {
            format!("no server confirmed it for twice its timeout: {}", self.link.failures())
        } else {
            "the ensemble did not hear from it within its timeout, or an operator closed it"
                .to_owned()
        };
        let error = if self.close_by.is_some() {
            Error::Closed
        } else {
            tracing::warn!(
                session = self.machine.id().map(tracing::field::display),
                cause,
                "the session expired; opening another"
            );
            Error::SessionExpired { cause }
        };
        self.view.send_modify(|view| *view = View::without_session(ConnectionState::Expired));

        let leftovers =
            self.machine.renew(|id| self.subscribers.get(&id).is_some_and(|s| !s.is_pinned));
        let mut earlier_failed = false;
        let mut surviving = HashMap::new();
        for Leftover { token, request, was_sent } in leftovers {
            // What was issued behind a failed request must not overtake it in the next session.
            if was_sent || token.pin.is_some() || earlier_failed {
                earlier_failed |= token.reply.is_some();
                self.finish(token, Err(error.clone()));
            } else {
                surviving.extend(token.watch.and_then(|id| self.subscribers.remove_entry(&id)));
                self.submit(request, token);
            }
        }
        for (id, subscriber) in std::mem::replace(&mut self.subscribers, surviving) {
            if self.machine.is_armed(id) {
                self.subscribers.insert(id, subscriber);
            } else {
                subscriber.mailbox.end(error.clone());
            }
        }
    }
}

/// Turns a refusal into an error that names the path.
fn interpret(request: &Request, reply: Reply, root_len: usize) -> Result<Reply> {
    let Reply::Refused { code, step } = reply else { return Ok(reply) };
    let path = match request {
        Request::Write { changes, .. } => changes.get(step as usize).map(|change| change.path()),
        Request::Read { query, .. } => Some(query.path()),
        _ => None,
    };
    Err(Error::refused(code, unroot(path.unwrap_or_default().to_owned(), root_len)))
}
