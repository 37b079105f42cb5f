//! Bounds the memory of large bodies that are on their way, over all connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::ready;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Failure, Reply};

const MAX_HELD_BYTES: usize = 128 << 20;
/// Less than a connection's own buffers, so not worth counting.
const SMALL_BYTES: usize = 16 << 10;
/// While memory is short, a connection that has held a body for this long is closed.
const STALL: Duration = Duration::from_secs(3);
const STREAM_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Ledger {
    bytes: usize,
    count: u64,
    /// Oldest first: each body's size, since when it is held, and what closes its connection.
    bodies: BTreeMap<u64, (usize, Instant, CancellationToken)>,
}

/// One connection's use of the server's memory.
#[derive(Clone)]
pub struct Budget {
    pub ledger: Arc<Mutex<Ledger>>,
    pub close: CancellationToken,
}

/// Counts in the ledger until it is dropped.
pub struct Held(Budget, u64, Bytes);

impl Budget {
    /// Makes room for a request's body, or refuses it.
    pub fn admit(&self, bytes: usize) -> Reply<Option<Held>> {
        match bytes {
            ..=SMALL_BYTES => Ok(None),
            _ if self.has_room() => Ok(Some(self.hold(bytes, Bytes::new()))),
            _ => Err(busy()),
        }
    }

    /// Counts an answer until it is written. While there is no room a stream waits, and an
    /// answer that is made already is refused, unless it tells of something created.
    pub async fn meter(&self, response: Response) -> Reply<Response> {
        let size = response.body().size_hint().exact();
        if size.is_some_and(|size| size <= SMALL_BYTES as u64) {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        if size.is_none() {
            return Ok(Response::from_parts(head, self.clone().pace(body)));
        }
        if head.status != StatusCode::CREATED && !self.has_room() {
            return Err(busy());
        }
        let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(Failure::unavailable)?;
        Ok(Response::from_parts(head, self.count(bytes).into()))
    }

    fn pace(self, body: Body) -> Body {
        let (mut chunks, mut pause) = (body.into_data_stream(), None);
        Body::from_stream(stream::poll_fn(move |context| {
            while !self.has_room() {
                let wait = pause.get_or_insert_with(|| Box::pin(sleep(STREAM_PAUSE)));
                ready!(wait.as_mut().poll(context));
                pause = None;
            }
            chunks.poll_next_unpin(context).map_ok(|chunk| self.count(chunk))
        }))
    }

    fn count(&self, bytes: Bytes) -> Bytes {
        match bytes.len() {
            ..=SMALL_BYTES => bytes,
            size => Bytes::from_owner(self.hold(size, bytes)),
        }
    }

    fn has_room(&self) -> bool {
        let ledger = &mut *self.ledger();
        while ledger.bytes >= MAX_HELD_BYTES
            && let Some(oldest) = ledger.bodies.first_entry()
            && oldest.get().1.elapsed() >= STALL
        {
            let (size, _, close) = oldest.remove();
            ledger.bytes -= size;
            close.cancel();
        }
        ledger.bytes < MAX_HELD_BYTES
    }

    fn hold(&self, size: usize, bytes: Bytes) -> Held {
        let ledger = &mut *self.ledger();
        ledger.bytes += size;
        ledger.count += 1;
        ledger.bodies.insert(ledger.count, (size, Instant::now(), self.close.clone()));
        Held(self.clone(), ledger.count, bytes)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.2
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let ledger = &mut *self.0.ledger();
        ledger.bytes -= ledger.bodies.remove(&self.1).map_or(0, |(size, ..)| size);
    }
}

fn busy() -> Failure {
    Failure::unavailable("too many large transfers are under way; try again in a few seconds")
}
