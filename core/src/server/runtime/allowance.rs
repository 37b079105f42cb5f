//! A number of bytes that many connections share, and the line of those that wait for some.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::oneshot;

pub struct Allowance {
    total: usize,
    line: Mutex<Line>,
}

struct Line {
    free: usize,
    waiters: VecDeque<(usize, oneshot::Sender<Permit>)>,
    takes_last: bool,
}

/// A share of an allowance, until it is dropped.
pub struct Permit {
    allowance: Arc<Allowance>,
    bytes: usize,
}

impl Allowance {
    pub fn new(total: usize) -> Arc<Self> {
        let line = Line { free: total, waiters: VecDeque::new(), takes_last: false };
        Arc::new(Self { total, line: Mutex::new(line) })
    }

    /// Waits for `bytes`, or for the whole allowance if that is less. Cancel safe.
    pub async fn take(self: &Arc<Self>, bytes: usize) -> Permit {
        // A waiter that gives up may have been in the way of smaller ones.
        let _moves_line_when_dropped = Permit { allowance: self.clone(), bytes: 0 };
        let (sender, permit) = oneshot::channel();
        self.line().waiters.push_back((bytes.min(self.total), sender));
        self.move_line(0);
        permit.await.expect("a waiter leaves the line only with its permit")
    }

    pub fn is_wanted(&self) -> bool {
        self.line().waiters.iter().any(|(_, waiter)| !waiter.is_closed())
    }

    fn move_line(self: &Arc<Self>, freed: usize) {
        let mut line = self.line();
        line.free += freed;
        let served: Vec<_> = std::iter::from_fn(|| line.next()).collect();
        // A permit that its waiter no longer wants comes straight back here.
        drop(line);
        for (bytes, waiter) in served {
            let _ = waiter.send(Permit { allowance: self.clone(), bytes });
        }
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().expect("nothing panics with the line locked")
    }
}

impl Line {
    /// The line may be a crowd that will never finish, so it moves at both ends: a newcomer need
    /// not outwait them all, and nobody is passed for ever.
    fn next(&mut self) -> Option<(usize, oneshot::Sender<Permit>)> {
        while self.waiters.pop_front_if(|(_, waiter)| waiter.is_closed()).is_some() {}
        while self.waiters.pop_back_if(|(_, waiter)| waiter.is_closed()).is_some() {}
        let fits = |(bytes, _): &mut (usize, _)| *bytes <= self.free;
        let served = match self.takes_last {
            true => self.waiters.pop_back_if(fits),
            false => self.waiters.pop_front_if(fits),
        }?;
        self.free -= served.0;
        self.takes_last = !self.takes_last;
        Some(served)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.allowance.move_line(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    type Taking<'a> = Pin<Box<dyn Future<Output = Permit> + 'a>>;

    fn poll(taking: &mut Taking<'_>) -> Option<Permit> {
        match taking.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(permit) => Some(permit),
            Poll::Pending => None,
        }
    }

    fn waiting(allowance: &Arc<Allowance>, bytes: usize) -> Taking<'_> {
        let mut taking: Taking<'_> = Box::pin(allowance.take(bytes));
        assert!(poll(&mut taking).is_none());
        taking
    }

    #[tokio::test]
    async fn a_crowd_is_served_from_both_ends() {
        let allowance = Allowance::new(10);
        let mut permit = allowance.take(10).await;
        let mut crowd: Vec<_> = (0..5).map(|_| waiting(&allowance, 10)).collect();
        for next in [4, 0, 3, 1, 2] {
            assert!(allowance.is_wanted());
            drop(permit);
            permit = poll(&mut crowd[next]).expect("it is this one's turn");
        }
        assert!(!allowance.is_wanted());
    }

    #[tokio::test]
    async fn small_newcomers_do_not_starve_a_large_waiter() {
        let allowance = Allowance::new(10);
        let first = allowance.take(1).await;
        let mut large = waiting(&allowance, 99);
        let second = allowance.take(1).await;
        let mut third = waiting(&allowance, 1);
        drop((first, second));
        let whole = poll(&mut large).expect("all is free");
        assert!(poll(&mut third).is_none());
        drop(whole);
        assert!(poll(&mut third).is_some());
    }

    #[tokio::test]
    async fn a_waiter_that_gives_up_makes_way() {
        let allowance = Allowance::new(10);
        let _held = (allowance.take(1).await, allowance.take(1).await);
        let large = waiting(&allowance, 10);
        let mut small = waiting(&allowance, 1);
        drop(large);
        assert!(poll(&mut small).is_some());
    }

    #[tokio::test]
    async fn a_waiter_that_gives_up_takes_nothing_with_it() {
        let allowance = Allowance::new(10);
        let permit = allowance.take(10).await;
        let (served, unserved) = (waiting(&allowance, 10), waiting(&allowance, 10));
        drop(unserved);
        drop(permit);
        assert!(!allowance.is_wanted());
        drop(served);
        assert_eq!(allowance.line().free, 10);
    }
}
