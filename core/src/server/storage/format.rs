//! What all stored files share: a header with a format version, and names.

use crc32c::crc32c;

use crate::protocol::codec::Malformed;
use crate::{Version, Zxid};

pub const HEADER_BYTES: usize = 16;
pub const TEMPORARY_SUFFIX: &str = ".tmp";

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Damaged(String),
    #[error(
        "it is in format {0}, which is newer than this release; install a release of zabra that \
         supports version {0}"
    )]
    TooNew(Version),
}

impl Flaw {
    pub fn damaged(cause: impl Into<String>) -> Self {
        Self::Damaged(cause.into())
    }
}

impl From<Malformed> for Flaw {
    fn from(malformed: Malformed) -> Self {
        Self::Damaged(format!("a record is not {}", malformed.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileKind {
    magic: &'static [u8; 8],
    prefix: &'static str,
}

impl FileKind {
    pub const META: Self = Self { magic: b"zabraMET", prefix: "meta" };
    pub const LOG: Self = Self { magic: b"zabraLOG", prefix: "log" };
    pub const SNAPSHOT: Self = Self { magic: b"zabraSNP", prefix: "snapshot" };

    /// Eight bytes of magic, the version, and a checksum that tells a newer file from a damaged one.
    pub fn header(self, version: Version) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..8].copy_from_slice(self.magic);
        header[8..12].copy_from_slice(&version.0.to_be_bytes());
        let checksum = crc32c(&header[..12]);
        header[12..].copy_from_slice(&checksum.to_be_bytes());
        header
    }

    /// What follows the header.
    pub fn strip_header(self, file: &[u8]) -> Result<&[u8], Flaw> {
        let foreign =
            || Flaw::Damaged(format!("it does not start as a zabra {} file", self.prefix));
        let (header, rest) = file.split_first_chunk::<HEADER_BYTES>().ok_or_else(foreign)?;
        match Version(u32::from_be_bytes([header[8], header[9], header[10], header[11]])) {
            version if *header != self.header(version) => Err(foreign()),
            version if version > Version::NEWEST => Err(Flaw::TooNew(version)),
            _ => Ok(rest),
        }
    }

    pub fn name(self, key: FileKey) -> String {
        format!("{}-{:04}-{:016x}", self.prefix, key.lineage, key.zxid.0)
    }

    /// The keys of this kind's files among `names`, in order.
    pub fn keys(self, names: &[String]) -> Vec<FileKey> {
        let parse = |name: &String| {
            let (lineage, zxid) =
                name.strip_prefix(self.prefix)?.strip_prefix('-')?.split_once('-')?;
            let key = FileKey {
                lineage: lineage.parse().ok()?,
                zxid: Zxid(u64::from_str_radix(zxid, 16).ok()?),
            };
            (self.name(key) == *name).then_some(key)
        };
        let mut keys: Vec<FileKey> = names.iter().filter_map(parse).collect();
        keys.sort();
        keys
    }
}

/// Names a snapshot by its zxid, or a log segment by the zxid before its first entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey {
    /// Rises when a snapshot from a peer replaces all files. The meta file says which lineage
    /// counts, so that one rename switches from the old files to the new.
    pub lineage: u64,
    pub zxid: Zxid,
}
