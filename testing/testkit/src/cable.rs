//! A link that a test can cut, mend and measure.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

/// The link between a client and the ensemble. Clones are the same cable.
///
/// A cut is silent, like a real partition: nothing arrives, nothing is refused, and neither side
/// hears of a close. What was held up arrives after the mend, if its connection still exists.
#[derive(Clone, Debug, Default)]
pub struct Cable(Arc<Mutex<State>>);

/// What has crossed a [`Cable`], before encryption.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Reads and writes sent, counting resends but not pings.
    pub requests: u64,
    /// Bytes from the client.
    pub bytes_sent: u64,
    /// Bytes to the client.
    pub bytes_received: u64,
}

#[derive(Debug, Default)]
struct State {
    blocks_sending: bool,
    blocks_receiving: bool,
    waiting: Vec<Waker>,
    traffic: Traffic,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Out,
    In,
    Both,
}

impl Cable {
    /// Lets nothing through.
    pub fn cut(&self) {
        self.block(true, true);
    }

    /// Lets requests through on open connections, but no replies and no new connections.
    pub fn cut_replies(&self) {
        self.block(false, true);
    }

    /// Lets everything through again.
    pub fn mend(&self) {
        self.block(false, false);
    }

    /// The totals so far.
    pub fn traffic(&self) -> Traffic {
        self.lock().traffic
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Traffic)) {
        change(&mut self.lock().traffic);
    }

    pub(crate) fn is_open(&self, direction: Direction) -> bool {
        self.lock().is_open(direction)
    }

    pub(crate) fn poll_open(&self, direction: Direction, context: &Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.is_open(direction) {
            return Poll::Ready(());
        }
        if !state.waiting.iter().any(|waker| waker.will_wake(context.waker())) {
            state.waiting.push(context.waker().clone());
        }
        Poll::Pending
    }

    pub(crate) async fn opened(&self, direction: Direction) {
        std::future::poll_fn(|context| self.poll_open(direction, context)).await;
    }

    fn block(&self, sending: bool, receiving: bool) {
        let mut state = self.lock();
        (state.blocks_sending, state.blocks_receiving) = (sending, receiving);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn is_open(&self, direction: Direction) -> bool {
        match direction {
            Direction::Out => !self.blocks_sending,
            Direction::In => !self.blocks_receiving,
            Direction::Both => !self.blocks_sending && !self.blocks_receiving,
        }
    }
}
