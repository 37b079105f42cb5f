//! One file of the transaction log.
//!
//! After the file header and a random salt come records: a length, the CRC-32C of the body, and
//! a CRC-32C of those two with the salt and the record's offset. The body is one entry. A
//! record without a body is a *seal*, written after an fsync returns: it proves that all before
//! it was durable, which is how recovery tells damage from a torn tail.
//!
//! A file may be an older segment that is written over. Its old records had another salt, so
//! none of them passes for a new one.
//!
//! This layout is the same in every version. The meta file tells which entries a log may hold.

use std::io;

use crc32c::{crc32c, crc32c_append};

use super::disk::{Directory, File};
use super::format::{FileKey, FileKind, Flaw, HEADER_BYTES, TEMPORARY_SUFFIX};
use crate::Version;

const RECORD_HEADER_BYTES: usize = 12;
const FIRST_RECORD: usize = HEADER_BYTES + 8;
/// A seal's length field.
const SEAL: u32 = u32::MAX;

/// Small appends go into space already filled with zeros, so that their fsync need not also
/// record a new file size. Large ones gain nothing from writing everything twice.
const SMALL_APPEND_BYTES: usize = 16 << 10;
static ZEROS: [u8; 256 << 10] = [0; _];

fn record_header(salt: u32, offset: usize, length: u32, body: &[u8]) -> [u8; RECORD_HEADER_BYTES] {
    let mut header = [0; RECORD_HEADER_BYTES];
    header[..4].copy_from_slice(&length.to_be_bytes());
    header[4..8].copy_from_slice(&crc32c(body).to_be_bytes());
    let checksum = crc32c_append(salt ^ offset as u32, &header[..8]);
    header[8..].copy_from_slice(&checksum.to_be_bytes());
    header
}

/// Yields the entries of a segment, up to the first record that is not whole.
pub struct SegmentReader<'a> {
    content: &'a [u8],
    salt: u32,
    /// The end of the last good record.
    offset: usize,
    last_seal: usize,
}

impl<'a> SegmentReader<'a> {
    pub fn new(content: &'a [u8]) -> Result<Self, Flaw> {
        match FileKind::LOG.strip_header(content)?.as_chunks::<4>().0 {
            [salt, checksum, ..] if crc32c(salt).to_be_bytes() == *checksum => Ok(Self {
                content,
                salt: u32::from_be_bytes(*salt),
                offset: FIRST_RECORD,
                last_seal: FIRST_RECORD,
            }),
            _ => Err(Flaw::damaged("its header fails its checksum")),
        }
    }

    /// Once the entries have run out: fails if what stopped them had been synced.
    pub fn check_tail(&self) -> Result<(), Flaw> {
        let is_seal = |&offset: &usize| {
            self.content[offset] == 0xff
                && self.content[offset..].starts_with(&record_header(self.salt, offset, SEAL, &[]))
        };
        match (self.offset..self.content.len()).find(is_seal) {
            Some(_) => Err(Flaw::Damaged(format!(
                "the synced record at byte {} fails its checksum",
                self.offset
            ))),
            None => Ok(()),
        }
    }

    /// Once the entries have run out: whether a partly written record follows them.
    pub fn is_torn(&self) -> bool {
        self.content[self.offset..].iter().take(RECORD_HEADER_BYTES).any(|byte| *byte != 0)
    }
}

impl<'a> Iterator for SegmentReader<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let (header, rest) =
                self.content[self.offset..].split_first_chunk::<RECORD_HEADER_BYTES>()?;
            let length = u32::from_be_bytes(*header.first_chunk()?);
            let body = if length == SEAL { &[] } else { rest.get(..length as usize)? };
            if length == 0 || *header != record_header(self.salt, self.offset, length, body) {
                return None;
            }
            let start = self.offset;
            self.offset += RECORD_HEADER_BYTES + body.len();
            if length != SEAL {
                return Some(body);
            }
            self.last_seal = start;
        }
    }
}

/// Appends to the newest segment.
pub struct SegmentWriter {
    file: Box<dyn File>,
    salt: u32,
    /// Where `unwritten` goes.
    offset: usize,
    allocated: usize,
    unwritten: Vec<u8>,
}

impl SegmentWriter {
    /// Writes over the file named `spare`, if there is one.
    pub fn create(
        directory: &(dyn Directory + 'static),
        key: FileKey,
        salt: u32,
        spare: Option<String>,
    ) -> io::Result<Self> {
        let (name, salt_bytes) = (FileKind::LOG.name(key), salt.to_be_bytes());
        let draft = format!("{name}{TEMPORARY_SUFFIX}");
        let file = match &spare {
            Some(spare) => directory.open(spare)?,
            None => directory.create(&draft)?,
        };
        let allocated = file.size()? as usize;
        let mut writer = Self { file, salt, offset: 0, allocated, unwritten: Vec::new() };
        let header = FileKind::LOG.header(Version::FIRST);
        writer.unwritten = [&header[..], &salt_bytes, &crc32c(&salt_bytes).to_be_bytes()].concat();
        writer.write_out()?;
        directory.publish(writer.file, &spare.unwrap_or(draft), &name)?;
        Ok(Self { file: directory.open(&name)?, ..writer })
    }

    /// Goes on after the last entry that `reader` gave, durably dropping the rest.
    pub fn resume(mut file: Box<dyn File>, reader: &SegmentReader<'_>) -> io::Result<Self> {
        let SegmentReader { content, salt, offset, last_seal } = *reader;
        file.truncate(offset as u64)?;
        // After a failed fsync the kernel can serve bytes that the disk never got.
        file.write_at(last_seal as u64, &content[last_seal..offset])?;
        let mut writer = Self { file, salt, offset, allocated: offset, unwritten: Vec::new() };
        writer.sync_and_seal()?;
        Ok(writer)
    }

    pub fn size(&self) -> u64 {
        (self.offset + self.unwritten.len()) as u64
    }

    /// Queues an entry until the next [`sync`](Self::sync).
    pub fn append(&mut self, entry: &[u8]) {
        let header = record_header(self.salt, self.size() as usize, entry.len() as u32, entry);
        self.unwritten.extend_from_slice(&header);
        self.unwritten.extend_from_slice(entry);
    }

    /// Makes the queued entries durable. `segment_bytes` bounds the space filled ahead.
    pub fn sync(&mut self, segment_bytes: u64) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let is_small = self.unwritten.len() < SMALL_APPEND_BYTES;
        self.write_out()?;
        if is_small && self.offset + RECORD_HEADER_BYTES > self.allocated {
            let zeros = &ZEROS[..ZEROS.len().min(segment_bytes as usize / 4)];
            self.file.write_at(self.offset as u64, zeros)?;
            self.allocated = self.offset + zeros.len();
        }
        self.sync_and_seal()
    }

    fn sync_and_seal(&mut self) -> io::Result<()> {
        self.file.sync()?;
        self.unwritten.extend(record_header(self.salt, self.offset, SEAL, &[]));
        self.write_out()
    }

    /// Zeros follow where the file goes on, or old records would look like a torn one.
    fn write_out(&mut self) -> io::Result<()> {
        let start = self.offset;
        self.offset += self.unwritten.len();
        let zeros = self.allocated.saturating_sub(self.offset).min(RECORD_HEADER_BYTES);
        self.unwritten.extend_from_slice(&ZEROS[..zeros]);
        self.file.write_at(start as u64, &self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::disk::Directories;
    use super::*;
    use crate::Zxid;

    #[test]
    fn a_file_that_is_written_over_shows_only_new_entries_even_before_their_seal() {
        let home = tempfile::tempdir().unwrap();
        let directory = Directories::lock(home.path(), home.path()).unwrap().log;
        let [old, new] = [1, 2].map(|zxid| FileKey { lineage: 1, zxid: Zxid(zxid) });
        let mut writer = SegmentWriter::create(&*directory, old, 1, None).unwrap();
        (0..10).for_each(|_| writer.append(b"old"));
        writer.sync(1 << 20).unwrap();

        let spare = Some(FileKind::LOG.name(old));
        let mut writer = SegmentWriter::create(&*directory, new, 2, spare).unwrap();
        for count in 0..3 {
            let content = directory.open(&FileKind::LOG.name(new)).unwrap().read_all().unwrap();
            let mut reader = SegmentReader::new(&content).unwrap();
            assert_eq!(reader.by_ref().collect::<Vec<_>>(), vec![b"new"; count]);
            assert!(!reader.is_torn() && reader.check_tail().is_ok());
            writer.append(b"new");
            writer.write_out().unwrap();
        }
    }
}
