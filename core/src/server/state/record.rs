//! What every node has, in one allocation: its numbers, its path and its value.
//!
//! A header comes first, and then three numbers that tell of the node's creation. Three more
//! follow only once it has been set, which most nodes never are. This form is only ever in memory.

use crate::Zxid;

/// The header holds two flags, and below them the length of the path.
const HEADER_BYTES: usize = size_of::<u32>();
const WAS_SET: u32 = 1 << 31;
const IS_NULL: u32 = 1 << 30;
pub const MAX_RECORD_PATH_BYTES: usize = IS_NULL as usize - 1;

const TRIPLE_BYTES: usize = 3 * size_of::<u64>();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    /// The node's key among its siblings.
    pub place: u64,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: u64,
    pub mtime: u64,
    pub version: u64,
}

impl Stamps {
    /// Those of a node that is just being created.
    pub fn new(place: u64, zxid: Zxid, time_ms: u64) -> Self {
        Self { place, czxid: zxid, mzxid: zxid, ctime: time_ms, mtime: time_ms, version: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts<'a> {
    /// UTF-8, which most readers need not pay to check.
    pub path: &'a [u8],
    /// `None` is ZooKeeper's null.
    pub data: Option<&'a [u8]>,
    pub stamps: Stamps,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(Box<[u8]>);

impl Record {
    #[inline]
    pub fn pack(Parts { path, data, stamps }: Parts<'_>) -> Self {
        assert!(path.len() <= MAX_RECORD_PATH_BYTES, "no path is that long");
        let Stamps { place, czxid, mzxid, ctime, mtime, version } = stamps;
        let was_set = stamps != Stamps::new(place, czxid, ctime);
        let flags = if was_set { WAS_SET } else { 0 } | if data.is_none() { IS_NULL } else { 0 };
        let (header, value) = (flags | path.len() as u32, data.unwrap_or_default());
        let mut out = Vec::with_capacity(path_start(header) + path.len() + value.len());
        out.extend_from_slice(&header.to_ne_bytes());
        out.extend_from_slice([place, czxid.0, ctime].map(u64::to_ne_bytes).as_flattened());
        if was_set {
            out.extend_from_slice([version, mzxid.0, mtime].map(u64::to_ne_bytes).as_flattened());
        }
        out.extend_from_slice(path);
        out.extend_from_slice(value);
        Self(out.into())
    }

    #[inline]
    pub fn strings(&self) -> (&[u8], Option<&[u8]>) {
        let header = self.header();
        let (path, value) =
            self.0[path_start(header)..].split_at(header as usize & MAX_RECORD_PATH_BYTES);
        (path, (header & IS_NULL == 0).then_some(value))
    }

    #[inline]
    pub fn stamps(&self) -> Stamps {
        let [place, czxid, ctime] = self.triple(HEADER_BYTES);
        let created = Stamps::new(place, Zxid(czxid), ctime);
        if self.header() & WAS_SET == 0 {
            return created;
        }
        let [version, mzxid, mtime] = self.triple(HEADER_BYTES + TRIPLE_BYTES);
        Stamps { version, mzxid: Zxid(mzxid), mtime, ..created }
    }

    #[inline]
    fn header(&self) -> u32 {
        u32::from_ne_bytes(*self.0.first_chunk().expect("a record has a header"))
    }

    #[inline]
    fn triple(&self, start: usize) -> [u64; 3] {
        let (numbers, _) = self.0[start..start + TRIPLE_BYTES].as_chunks();
        [0, 1, 2].map(|index| u64::from_ne_bytes(numbers[index]))
    }
}

#[inline]
fn path_start(header: u32) -> usize {
    HEADER_BYTES + if header & WAS_SET == 0 { TRIPLE_BYTES } else { 2 * TRIPLE_BYTES }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_comes_back_whichever_numbers_differ_from_those_of_the_creation() {
        let fresh = Stamps::new(u64::MAX, Zxid(2), 3);
        let changed = [
            Stamps { mzxid: Zxid(4), ..fresh },
            Stamps { mtime: 0, ..fresh },
            Stamps { version: u64::MAX, ..fresh },
        ];
        for stamps in changed.into_iter().chain([fresh]) {
            for path in [&b"/"[..], &[b'/'; 65_536]] {
                for data in [None, Some(&b""[..]), Some(b"value")] {
                    let record = Record::pack(Parts { path, data, stamps });
                    assert_eq!((record.strings(), record.stamps()), ((path, data), stamps));
                }
            }
        }
    }
}
