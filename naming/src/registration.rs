//! A provider's handle on its place in a service.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use zabra_core::Error as ClientError;

use crate::registrar::{Order, Registrar};
use crate::{Error, Instance, Result, Service};

const MAX_QUEUED_ORDERS: usize = 16;
/// A check is given this long even when checks are more frequent.
const MIN_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// A registration that is yet to be made. Await it.
#[must_use = "nothing is registered until this is awaited"]
pub struct Register {
    service: Service,
    instance: Instance,
    verdicts: BoxStream<'static, bool>,
}

impl Register {
    pub(crate) fn new(service: Service, instance: Instance) -> Self {
        Self { service, instance, verdicts: stream::iter([true]).chain(stream::pending()).boxed() }
    }

    /// Runs `check` before registering and then every `interval`. While its last answer was
    /// `false`, the instance is [`Unhealthy`](crate::State::Unhealthy) and gets no calls. A check
    /// that outlasts both `interval` and one second, or panics, counts as `false`.
    pub fn health_check<C, F>(self, interval: Duration, check: C) -> Self
    where
        C: FnMut() -> F + Send + 'static,
        F: Future<Output = bool> + Send + 'static,
    {
        Self { verdicts: verdicts(interval, check), ..self }
    }
}

/// Each check is a task of its own. The registrar does not poll this stream while it waits for the
/// ensemble, so an outage would otherwise time out the check of a healthy instance.
fn verdicts<C, F>(interval: Duration, check: C) -> BoxStream<'static, bool>
where
    C: FnMut() -> F + Send + 'static,
    F: Future<Output = bool> + Send + 'static,
{
    stream::unfold((check, Duration::ZERO), move |(mut check, pause)| async move {
        tokio::time::sleep(pause).await;
        let mut running = JoinSet::new();
        if let Ok(checking) = catch_unwind(AssertUnwindSafe(&mut check)) {
            running.spawn(tokio::time::timeout(interval.max(MIN_CHECK_TIMEOUT), checking));
        }
        let is_healthy = matches!(running.join_next().await, Some(Ok(Ok(true))));
        Some((is_healthy, (check, interval)))
    })
    .boxed()
}

impl IntoFuture for Register {
    type Output = Result<Registration>;
    type IntoFuture = BoxFuture<'static, Result<Registration>>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let instance = self.instance.checked()?;
            let address = instance.address.clone();
            let registrar = Registrar::register(self.service, instance, self.verdicts).await?;
            let (orders, inbox) = mpsc::channel(MAX_QUEUED_ORDERS);
            tokio::spawn(registrar.run(inbox));
            Ok(Registration { address, orders })
        }
        .boxed()
    }
}

/// Keeps an instance registered. Dropping it deregisters the instance in the background.
///
/// # Guarantee
/// The instance is listed at most once. If its session expires, or its node is deleted or
/// overwritten, it is put back as soon as the ensemble can be reached. If a later registration
/// takes its address, it stands by until that one has gone.
#[derive(Debug)]
#[must_use = "dropping this deregisters the instance"]
pub struct Registration {
    address: String,
    orders: mpsc::Sender<(Order, oneshot::Sender<Result<()>>)>,
}

impl Registration {
    /// The instance's address, as consumers see it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Replaces the instance's weight, zone, version and metadata in place.
    ///
    /// # Errors
    /// [`Error::BadInstance`], also for another address, and then nothing changes.
    /// After [`Error::Client`] the update is still made as soon as it can be.
    ///
    /// # Cancel safety
    /// The update may still be made.
    pub async fn update(&self, instance: Instance) -> Result<()> {
        let instance = instance.checked()?;
        if instance.address != self.address {
            let reason = "an update cannot change the address; register the new one instead";
            return Err(Error::BadInstance { address: instance.address, reason });
        }
        self.order(Order::Update(instance)).await
    }

    /// Has consumers stop picking the instance, waits for `period` while their calls finish, and
    /// deregisters it. Keep serving until this returns.
    ///
    /// # Errors
    /// [`Error::Client`]. The period is still waited out, and the instance goes with its session.
    ///
    /// # Cancel safety
    /// Dropping the future deregisters the instance at once.
    pub async fn drain(self, period: Duration) -> Result<()> {
        let marked = self.order(Order::Drain).await;
        tokio::time::sleep(period).await;
        marked.and(self.deregister().await)
    }

    /// Deregisters the instance, and waits until that is done.
    ///
    /// # Errors
    /// [`Error::Client`]; the instance then goes with its session.
    ///
    /// # Cancel safety
    /// The instance is deregistered all the same.
    pub async fn deregister(self) -> Result<()> {
        self.order(Order::Leave).await
    }

    async fn order(&self, order: Order) -> Result<()> {
        let (done, result) = oneshot::channel();
        self.orders.send((order, done)).await.map_err(|_| ClientError::Closed)?;
        result.await.map_err(|_| ClientError::Closed)?
    }
}

#[cfg(test)]
mod tests {
    use zabra_testkit::{PATIENCE, soon};

    use super::*;

    #[tokio::test]
    async fn a_check_goes_on_while_nobody_waits_for_its_verdict() {
        let (step, mut steps) = mpsc::channel(1);
        let mut verdicts = verdicts(PATIENCE, move || {
            let step = step.clone();
            async move { step.send(1).await.and(step.send(2).await).is_ok() }
        });
        tokio::select! {
            _ = verdicts.next() => panic!("the check ended before its first step was taken"),
            first = steps.recv() => assert_eq!(first, Some(1)),
        }
        assert_eq!(soon("the second step", steps.recv()).await, Some(2));
        assert_eq!(verdicts.next().await, Some(true));
    }

    #[tokio::test]
    async fn a_check_that_panics_fails_and_is_run_again() {
        let mut calls = 0;
        let verdicts = verdicts(Duration::ZERO, move || {
            calls += 1;
            assert_ne!(calls, 1, "before its future is made");
            async move {
                assert_ne!(calls, 2, "in its future");
                true
            }
        });
        assert_eq!(verdicts.take(3).collect::<Vec<_>>().await, [false, false, true]);
    }
}
