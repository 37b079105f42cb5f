//! Dense numbers, handed out from ranges that were reserved ahead.

use std::future::poll_fn;
use std::ops::{Range, RangeInclusive};
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use zabra_core::{Acl, Client, Retry};

use crate::counter::Counter;
use crate::name::Name;
use crate::reservation::{Attempts, gather};
use crate::{Error, Result};

const DEFAULT_SIZES: RangeInclusive<u64> = 1000..=1 << 32;
/// A range is sized to last this long, which is many times a failover.
const RANGE_LIFE: Duration = Duration::from_secs(30);

/// Gives dense numbers from 1 up, out of ranges that it reserves ahead. Clones are cheap, and
/// share one range; each option makes a new generator, so set them before cloning.
///
/// # Guarantee
/// No two generators of one name give the same number, because a range is durable on a majority
/// before any of it is used. One generator's numbers rise. What is left of its ranges when it is
/// dropped stays unused, and a thread that races a change of range can skip its draw.
///
/// # Errors
/// A call that has to wait for a range can fail with [`Error::BadName`], [`Error::OutOfNumbers`],
/// [`Error::WentBack`], [`Error::Deleted`] or [`Error::Client`].
///
/// # Cancel safety
/// Dropping a future can lose its numbers, and nothing else.
#[derive(Clone, Debug)]
#[must_use]
pub struct Segment(Arc<Shared>);

impl Segment {
    /// The segment generator called `name`, which is created on first use.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(client: &Client, name: impl Into<String>) -> Self {
        let counter = Counter(Name::new(client, "segment", name.into()));
        Self::with(Settings { counter, first: 0, sizes: DEFAULT_SIZES, runtime: Handle::current() })
    }

    /// Advances the name to `first` before reserving anything. A name that is past it stays where
    /// it is, so every process can say this at every start.
    pub fn start_at(self, first: u64) -> Self {
        self.changed(|settings| settings.first = first)
    }

    /// Bounds the size of a range, which starts at the least and follows demand. Small ranges
    /// leave small gaps; large ones outlast long outages. Default: 1,000 to 2^32.
    pub fn range_sizes(self, sizes: RangeInclusive<u64>) -> Self {
        let least = (*sizes.start()).max(1);
        self.changed(|settings| settings.sizes = least..=least.max(*sizes.end()))
    }

    /// Fails with [`Error::NotPrepared`] where it would create the name and give 1. Use it for
    /// names that continue another system's numbers, so that a forgotten one repeats nothing.
    /// [`start_at`](Self::start_at) and [`advance_to`](Self::advance_to) still create the name.
    pub fn existing(self) -> Self {
        self.changed(|settings| settings.counter.0.is_made_by_use = false)
    }

    /// Gives the name this ACL, if this generator is the one to create it.
    pub fn acl(self, acl: impl Into<Vec<Acl>>) -> Self {
        self.changed(|settings| settings.counter.0.acl = Some(acl.into()))
    }

    #[cfg(feature = "service")]
    pub(crate) fn max_names(self, limit: u64) -> Self {
        self.changed(|settings| settings.counter.0.max_names = Some(limit))
    }

    /// The next number. It waits only when no range is at hand, as at first use.
    #[inline]
    pub fn next(&self) -> impl Future<Output = Result<u64>> + Send + '_ {
        // The body of an `async fn` is not inlined into other crates, which triples the cost.
        let mut waiting = None;
        poll_fn(
            #[inline(always)]
            move |context| {
                if waiting.is_none()
                    && let Some(id) = self.try_next()
                {
                    return Poll::Ready(Ok(id));
                }
                waiting.get_or_insert_with(|| self.wait_for_next()).as_mut().poll(context)
            },
        )
    }

    /// The next number if one is at hand, from any thread. If not, a range is on its way, and
    /// [`next`](Self::next) waits for it or tells why it cannot come.
    #[inline]
    pub fn try_next(&self) -> Option<u64> {
        self.0.take(1).map(|ids| ids.start)
    }

    /// The next `count` numbers, rising but not always consecutive.
    ///
    /// # Errors
    /// [`Error::BadCount`] unless `count` is 1 to 2^20.
    pub async fn next_batch(&self, count: usize) -> Result<Vec<u64>> {
        gather(count, |most| self.0.take_or_wait(most)).await
    }

    /// Reserves exactly `count` consecutive numbers by one write, apart from this generator's own
    /// ranges. A short-lived program leaves no gap this way.
    ///
    /// # Errors
    /// [`Error::BadCount`] unless `count` is 1 to 2^40.
    pub async fn reserve(&self, count: u64) -> Result<Range<u64>> {
        self.0.settings.reserve(count).await
    }

    /// Makes this generator's later numbers, and every range reserved later, at least `first`.
    /// Other generators still use up the ranges they hold. It never moves the name back.
    ///
    /// # Errors
    /// [`Error::BadId`] if `first` does not fit a signed 64-bit integer.
    pub async fn advance_to(&self, first: u64) -> Result<()> {
        self.0.settings.counter.advance_to(first).await?;
        let mut ranges = self.0.ranges();
        ranges.floor = ranges.floor.max(first);
        self.0.next.fetch_max(first.min(ranges.current.end), Relaxed);
        Ok(())
    }

    /// Deletes the name, and gives `false` if there is none. Generators first use up their ranges.
    ///
    /// # Guarantee
    /// No number repeats: the name is not created again, and fails with `Deleted`.
    /// [`advance_to`](Self::advance_to) brings it back, above all that it had reserved.
    pub async fn delete(&self) -> Result<bool> {
        self.0.settings.counter.delete().await
    }

    #[cold]
    fn wait_for_next(&self) -> Pin<Box<dyn Future<Output = Result<u64>> + Send + '_>> {
        Box::pin(async { Ok(self.0.take_or_wait(1).await?.start) })
    }

    fn changed(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings.clone();
        change(&mut settings);
        Self::with(settings)
    }

    fn with(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            next: AtomicU64::new(0),
            limit: AtomicU64::new(0),
            ranges: Mutex::default(),
            attempts: Attempts::default(),
            settings,
        }))
    }
}

#[derive(Clone, Debug)]
struct Settings {
    counter: Counter,
    first: u64,
    sizes: RangeInclusive<u64>,
    runtime: Handle,
}

impl Settings {
    async fn reserve(&self, count: u64) -> Result<Range<u64>> {
        if self.first > 1 {
            self.counter.start_at(self.first).await?;
        }
        self.counter.reserve(count).await
    }
}

/// A taker reads `limit`, then adds to `next`, and owns what it drew below the limit it read.
/// `next` moves to a new range before `limit` does, and ranges only rise, so a number drawn outside
/// the range that a limit belongs to is never below that limit.
#[derive(Debug)]
struct Shared {
    next: AtomicU64,
    /// At first a quarter of the way into the range, so that reaching it starts the next fetch
    /// and takers need no test of their own for that.
    limit: AtomicU64,
    ranges: Mutex<Ranges>,
    attempts: Attempts,
    settings: Settings,
}

#[derive(Debug, Default)]
struct Ranges {
    current: Range<u64>,
    spare: Option<Range<u64>>,
    /// Numbers below this are skipped.
    floor: u64,
    is_fetching: bool,
    last_fetch: Option<(Instant, u64)>,
    /// Kept for good: further fetches would only carry the counter into others' old ranges.
    went_back: Option<Error>,
}

impl Shared {
    #[inline]
    fn take(self: &Arc<Self>, most: u64) -> Option<Range<u64>> {
        let limit = self.limit.load(Acquire);
        let first = self.next.fetch_add(most, Relaxed);
        let drawn = first..first + most;
        if drawn.end <= limit { Some(drawn) } else { self.take_past(limit, drawn) }
    }

    async fn take_or_wait(self: &Arc<Self>, most: u64) -> Result<Range<u64>> {
        self.attempts.wait_for(|| self.take(most)).await
    }

    /// Keeps what is reserved of `drawn`, which passes `limit`, or else draws from the next range.
    #[cold]
    fn take_past(self: &Arc<Self>, limit: u64, mut drawn: Range<u64>) -> Option<Range<u64>> {
        let most = drawn.end - drawn.start;
        let mut ranges = self.ranges();
        // If the range has changed since the limit was read, the draw may belong to either one.
        if limit <= ranges.current.start {
            drawn.start = self.next.fetch_add(most, Relaxed);
        }
        while drawn.start >= ranges.current.end {
            let Some(Range { start, end }) = ranges.spare.take() else {
                self.start_fetch(&mut ranges);
                return None;
            };
            drawn.start = ranges.floor.clamp(start, end);
            ranges.current = drawn.start..end;
            self.next.store(drawn.start + most, Relaxed);
            self.limit.store(drawn.start + (end - drawn.start).div_ceil(4), Release);
        }
        drawn.end = drawn.start + most;
        if drawn.end >= self.limit.load(Relaxed) {
            self.limit.store(ranges.current.end, Release);
            self.start_fetch(&mut ranges);
        }
        Some(drawn.start..drawn.end.min(ranges.current.end))
    }

    fn start_fetch(self: &Arc<Self>, ranges: &mut Ranges) {
        if let Some(error) = &ranges.went_back {
            return self.attempts.report(&Err(error.clone()));
        }
        if ranges.is_fetching || ranges.spare.is_some() {
            return;
        }
        let wanted = ranges.last_fetch.map_or(0, |(time, size)| next_size(size, time.elapsed()));
        let size = wanted.clamp(*self.settings.sizes.start(), *self.settings.sizes.end());
        ranges.is_fetching = true;
        ranges.last_fetch = Some((Instant::now(), size));
        let retry = self.settings.counter.0.retry();
        self.settings.runtime.spawn(fetch(Arc::downgrade(self), size, retry));
    }

    /// Keeps a fetched range, and gives the error if the fetch must be tried again.
    fn receive(&self, fetched: Result<Range<u64>>) -> Option<Error> {
        let mut ranges = self.ranges();
        let result = fetched.and_then(|range| {
            if range.start < ranges.current.end {
                let name = self.settings.counter.0.text.clone();
                let error = Error::WentBack { name, seen: ranges.current.end - 1 };
                return Err(ranges.went_back.insert(error).clone());
            }
            ranges.spare = Some(range);
            Ok(())
        });
        ranges.is_fetching = result.as_ref().is_err_and(Error::is_transient);
        if result.is_err() && !ranges.is_fetching {
            // A refusal is no sign of demand.
            ranges.last_fetch = None;
        }
        self.attempts.report(&result);
        result.err().filter(|_| ranges.is_fetching)
    }

    fn ranges(&self) -> MutexGuard<'_, Ranges> {
        self.ranges.lock().expect("nothing panics under this lock")
    }
}

/// Reserves the spare range, trying through an outage for as long as the generator lives.
async fn fetch(generator: Weak<Shared>, size: u64, mut retry: Retry) {
    while let Some(shared) = generator.upgrade() {
        let Some(error) = shared.receive(shared.settings.reserve(size).await) else { return };
        drop(shared);
        // Its session is over for good, and callers must hear so at each attempt of their own.
        if let (Err(error), Some(shared)) = (retry.after(error).await, generator.upgrade()) {
            shared.ranges().is_fetching = false;
            return shared.attempts.report(&Err(error));
        }
    }
}

/// The size that would last [`RANGE_LIFE`], given that `size` lasted `life`. It at most doubles,
/// so a short burst cannot waste much more than it used.
fn next_size(size: u64, life: Duration) -> u64 {
    (size as f64 * RANGE_LIFE.div_duration_f64(life).min(2.0)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_demand() {
        assert_eq!(next_size(1000, Duration::ZERO), 2000);
        assert_eq!(next_size(1000, RANGE_LIFE), 1000);
        assert_eq!(next_size(1000, RANGE_LIFE * 4), 250);
    }
}
