//! What a producer puts.

use std::time::Duration;

use serde::Serialize;
use zabra_core::Bytes;

use crate::{Error, Result};

/// An item that is yet to be put. Text and bytes convert into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Item {
    pub(crate) data: Bytes,
    pub(crate) priority: i8,
    pub(crate) delay: Duration,
}

impl Item {
    /// An item of up to a mebibyte, of priority 0, to be delivered at once.
    pub fn new(data: impl AsRef<[u8]>) -> Self {
        Self { data: Bytes::copy_from_slice(data.as_ref()), priority: 0, delay: Duration::ZERO }
    }

    /// An item that holds `value` as JSON, for [`Delivery::json`](crate::Delivery::json) to read.
    ///
    /// # Errors
    /// [`Error::Json`].
    pub fn json(value: &impl Serialize) -> Result<Self> {
        serde_json::to_vec(value).map(Self::new).map_err(Error::json)
    }

    /// Items of a higher priority are delivered first.
    pub fn priority(mut self, priority: i8) -> Self {
        self.priority = priority;
        self
    }

    /// Holds the item back for `delay`, at most [`MAX_DELAY`](crate::MAX_DELAY). It then joins
    /// the back of its priority. The producer's wall clock sets the time, and a consumer's reads it.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }
}

impl<T: AsRef<[u8]>> From<T> for Item {
    fn from(data: T) -> Self {
        Self::new(data)
    }
}
