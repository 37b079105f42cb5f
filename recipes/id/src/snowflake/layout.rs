//! How the bits of a snowflake ID are divided.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// 2025-01-01T00:00:00Z.
const DEFAULT_EPOCH_MS: u64 = 1_735_689_600_000;
/// 9999-01-01T00:00:00Z. Later times cannot be written as dates.
const LATEST_MS: u64 = 253_370_764_800_000;
const FORMAT: u32 = 1;

/// The fields of a snowflake ID, from the high bits down: milliseconds since an epoch, a worker
/// id, and a sequence number within the millisecond.
///
/// As text it is `standard`, `javascript`, or the three widths with an optional epoch in Unix
/// milliseconds, as in `41/10/12@1288834974657`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    epoch_ms: u64,
    time_bits: u32,
    pub(super) worker_bits: u32,
    pub(super) sequence_bits: u32,
}

/// What a snowflake ID says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parts {
    /// When it was given, to the millisecond. See [`Snowflake`](crate::Snowflake) for when that
    /// is later than the clock showed.
    pub time: SystemTime,
    /// The worker id that its generator had leased.
    pub worker: u64,
    /// Its place within that worker's millisecond.
    pub sequence: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    layout: String,
}

impl Layout {
    /// 63 bits: 1,024 workers, each with 4,096 IDs a millisecond, from 2025 to 2094.
    pub const STANDARD: Self =
        Self { epoch_ms: DEFAULT_EPOCH_MS, time_bits: 41, worker_bits: 10, sequence_bits: 12 };

    /// 53 bits, which a JavaScript number holds exactly: 64 workers, each with 128 IDs a
    /// millisecond, from 2025 to 2059.
    pub const JAVASCRIPT: Self =
        Self { epoch_ms: DEFAULT_EPOCH_MS, time_bits: 40, worker_bits: 6, sequence_bits: 7 };

    /// That of Meituan's Leaf and of Twitter: the standard widths, from 2010 to 2080.
    pub const LEAF: Self = Self { epoch_ms: 1_288_834_974_657, ..Self::STANDARD };

    /// A layout whose time counts from `epoch_ms`, in Unix milliseconds.
    ///
    /// # Errors
    /// [`Error::BadLayout`] unless it has 20 to 47 bits of time that end before the year 9999, at
    /// most 12 of worker id, and at most 63 in all.
    pub fn new(
        epoch_ms: u64,
        time_bits: u32,
        worker_bits: u32,
        sequence_bits: u32,
    ) -> Result<Self> {
        let layout = Self { epoch_ms, time_bits, worker_bits, sequence_bits };
        let reason = if !(20..=47).contains(&time_bits) {
            "give the time 20 to 47 bits"
        } else if worker_bits > 12 {
            "give the worker id at most 12 bits"
        } else if sequence_bits > 63 - time_bits - worker_bits {
            "use at most 63 bits in all"
        } else if epoch_ms > LATEST_MS - layout.ticks() {
            "it ends after the year 9998; give the epoch in Unix milliseconds"
        } else {
            return Ok(layout);
        };
        Err(Error::BadLayout { layout: layout.to_string(), reason })
    }

    /// The first moment that does not fit the time bits.
    pub fn end(&self) -> SystemTime {
        self.time_of(self.ticks())
    }

    /// Takes an ID of this layout apart.
    ///
    /// # Errors
    /// [`Error::BadId`] if it has too many bits.
    pub fn decode(&self, id: u64) -> Result<Parts> {
        let max = (1 << (self.time_bits + self.worker_bits + self.sequence_bits)) - 1;
        if id > max {
            return Err(Error::BadId { id, max });
        }
        Ok(Parts {
            time: self.time_of(id >> (self.worker_bits + self.sequence_bits)),
            worker: (id >> self.sequence_bits) % self.workers(),
            sequence: id % self.per_tick(),
        })
    }

    pub(super) fn encode(&self, tick: u64, worker: u64, sequence: u64) -> u64 {
        (tick << self.worker_bits | worker) << self.sequence_bits | sequence
    }

    /// How many milliseconds fit. A tick is one of them, counted from the epoch.
    pub(super) fn ticks(&self) -> u64 {
        1 << self.time_bits
    }

    pub(super) fn workers(&self) -> u64 {
        1 << self.worker_bits
    }

    pub(super) fn per_tick(&self) -> u64 {
        1 << self.sequence_bits
    }

    /// The tick at `time`: zero before the epoch, and [`ticks`](Self::ticks) from the end on.
    pub(super) fn tick_at(&self, time: SystemTime) -> u64 {
        let unix_ms = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        unix_ms.saturating_sub(self.epoch_ms.into()).min(self.ticks().into()) as u64
    }

    /// Whether nine tenths of the time have passed at `tick`.
    pub(super) fn is_ending(&self, tick: u64) -> bool {
        tick >= self.ticks() / 10 * 9
    }

    pub(super) fn to_stored(self) -> Vec<u8> {
        let stored = Stored { format: FORMAT, layout: self.to_string() };
        serde_json::to_vec(&stored).expect("a number and a string always encode")
    }

    pub(super) fn from_stored(path: &str, data: &[u8]) -> Result<Self> {
        let layout = match serde_json::from_slice(data) {
            Ok(Stored { format: FORMAT, layout }) => layout.parse().map_err(|e| format!("{e}")),
            Ok(Stored { format, .. }) => Err(format!("it is in format {format}")),
            Err(error) => Err(error.to_string()),
        };
        layout.map_err(|reason| Error::Unreadable { path: path.to_owned(), reason })
    }

    fn time_of(&self, tick: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.epoch_ms + tick)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { epoch_ms, time_bits, worker_bits, sequence_bits } = self;
        write!(f, "{time_bits}/{worker_bits}/{sequence_bits}@{epoch_ms}")
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lowercase = text.trim().to_ascii_lowercase();
        let (widths, epoch_ms) = match lowercase.split_once('@') {
            Some((widths, epoch)) => (widths, epoch.trim().parse().ok()),
            None if lowercase == "standard" => return Ok(Self::STANDARD),
            None if lowercase == "javascript" => return Ok(Self::JAVASCRIPT),
            None => (lowercase.as_str(), Some(DEFAULT_EPOCH_MS)),
        };
        let widths: Option<Vec<u32>> = widths.split('/').map(|w| w.trim().parse().ok()).collect();
        match (widths.as_deref(), epoch_ms) {
            (Some(&[time, worker, sequence]), Some(epoch)) => {
                Self::new(epoch, time, worker, sequence)
            }
            _ => Err(Error::BadLayout {
                layout: text.to_owned(),
                reason: "write `standard`, `javascript`, or the bits of time, worker and sequence \
                         with an epoch in Unix milliseconds, as in 41/10/12@1288834974657",
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_what_it_encodes() {
        let layout: Layout = "41/10/12@1288834974657".parse().unwrap();
        let id = layout.encode(5, 1023, 7);
        assert_eq!(id, 5 << 22 | 1023 << 12 | 7);
        let time = UNIX_EPOCH + Duration::from_millis(1_288_834_974_662);
        assert_eq!(layout.decode(id), Ok(Parts { time, worker: 1023, sequence: 7 }));
    }

    #[test]
    fn the_javascript_preset_has_53_bits() {
        assert!(Layout::JAVASCRIPT.decode((1 << 53) - 1).is_ok());
        assert!(matches!(Layout::JAVASCRIPT.decode(1 << 53), Err(Error::BadId { .. })));
    }

    #[test]
    fn reads_layouts_as_people_type_them() {
        assert_eq!(" JavaScript ".parse(), Ok(Layout::JAVASCRIPT));
        assert_eq!("41 / 10 / 12".parse(), Ok(Layout::STANDARD));
        let max = u64::MAX;
        let huge = ["41/10/4294967295".to_owned(), format!("41/10/12@{max}")];
        let bad = ["", "41/10", "41/10/13", "64/0/0", "30/13/1", "41/10/12@", &huge[0], &huge[1]];
        for text in bad {
            assert!(matches!(text.parse::<Layout>(), Err(Error::BadLayout { .. })), "{text}");
        }
    }

    #[test]
    fn the_stored_form_is_fixed_and_versioned() {
        let stored = br#"{"format":1,"layout":"41/10/12@1735689600000"}"#;
        assert_eq!(Layout::STANDARD.to_stored(), stored);
        assert_eq!(Layout::from_stored("/a", stored), Ok(Layout::STANDARD));
        let later = Layout::from_stored("/a", br#"{"format":2,"layout":"41/10/12"}"#);
        assert!(later.unwrap_err().to_string().contains("format 2"));
    }
}
