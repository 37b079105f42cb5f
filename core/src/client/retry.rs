//! Carrying on through outages and expired sessions.

use std::fmt::Display;
use std::time::Duration;

use super::handle::Client;
use super::session::{ConnectionState, View};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Paces the attempts at work that must outlive a session, such as keeping a node in place.
///
/// # Guarantee
/// The pause doubles from 50 ms to 2 s, less a random part of up to half, so that clients that
/// failed together do not return together. It gives up once no attempt can succeed: when the
/// client is closed, or is tied to a [`Session`](crate::Session) that has ended.
///
/// # Cancel safety
/// Dropping a pause only shortens it.
#[derive(Debug)]
pub struct Retry {
    client: Client,
    work: String,
    failures: u32,
    max_retries: Option<u32>,
}

impl Retry {
    /// `work` completes "cannot ..." in the warning that the first failure of a series draws.
    pub fn new(client: &Client, work: impl Into<String>) -> Self {
        Self { client: client.clone(), work: work.into(), failures: 0, max_retries: None }
    }

    /// Also gives up when this many retries in a row have failed.
    #[must_use]
    pub fn at_most(self, retries: u32) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    /// Notes a success, so that the next pause is short again.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Waits until the attempt that failed with `error` should be made again. The future does
    /// not borrow this value.
    ///
    /// # Errors
    /// `error` itself, on giving up.
    pub fn after<E: Display>(&mut self, error: E) -> impl Future<Output = Result<(), E>> + use<E> {
        let (mut view, pin) = (self.client.shared.view.clone(), self.client.pin);
        let (work, failures) = (self.work.clone(), self.failures);
        let is_spent = self.max_retries.is_some_and(|max| failures >= max);
        self.failures = failures.saturating_add(1);
        async move {
            let is_hopeless = |view: &View| {
                view.state == ConnectionState::Closed || pin.is_some() && view.session != pin
            };
            if is_spent || is_hopeless(&view.borrow()) {
                return Err(error);
            }
            match failures {
                0 => tracing::warn!(%error, "cannot {work}; trying again"),
                _ => tracing::debug!(%error, "still cannot {work}"),
            }
            let hopeless = tokio::time::timeout(pause(failures), view.wait_for(is_hopeless));
            if hopeless.await.is_ok() { Err(error) } else { Ok(()) }
        }
    }

    /// Calls `attempt` until it succeeds.
    ///
    /// # Errors
    /// The first error that is not `is_curable`, or the last one on giving up.
    pub async fn run<T, E: Display, F: Future<Output = Result<T, E>>>(
        mut self,
        is_curable: impl Fn(&E) -> bool,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, E> {
        loop {
            let pause = match attempt().await {
                Err(error) if is_curable(&error) => self.after(error),
                result => return result,
            };
            pause.await?;
        }
    }
}

fn pause(failures: u32) -> Duration {
    let longest = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(MAX_PAUSE);
    longest.mul_f64(1.0 - fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_are_spread() {
        fastrand::seed(1);
        for (failures, longest) in [(0, 50), (1, 100), (5, 1600), (6, 2000), (u32::MAX, 2000)] {
            let millis: Vec<_> = (0..200).map(|_| pause(failures).as_millis()).collect();
            let (least, most) = (*millis.iter().min().unwrap(), *millis.iter().max().unwrap());
            assert!((longest / 2..longest * 6 / 10).contains(&least), "{failures}: {least}");
            assert!((longest * 9 / 10..=longest).contains(&most), "{failures}: {most}");
        }
    }
}
