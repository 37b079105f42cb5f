//! A log file: a header, records, and the zeros that ZooKeeper allocates ahead.
//!
//! A record is an Adler-32 in eight bytes, a length, a transaction, and the byte `B`.

use adler2::Adler32;

use super::Damage;
use super::txn::header;
use crate::jute::{Malformed, Reader};

const END_OF_RECORD: u8 = b'B';
const PREFIX_BYTES: usize = 8 + 4;

pub(super) struct Log<'a> {
    pub records: Vec<&'a [u8]>,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Clean,
    /// The record at this offset trails off into zeros, as a crash in mid-write leaves it.
    Torn(usize),
    /// The file ends within the record at this offset.
    CutShort(usize),
}

impl<'a> Log<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let mut records = Vec::new();
        let written = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        // A crash can come before even the header is written.
        if bytes.is_empty() {
            return Ok(Self { records, end: End::Clean });
        }
        let mut input = Reader::new(bytes);
        header(&mut input, b"ZKLG")?;
        let end = loop {
            let offset = bytes.len() - input.rest().len();
            if offset >= written {
                break End::Clean;
            }
            match record(&mut input) {
                Ok((checksum, txn, END_OF_RECORD)) if checksum == adler(txn) => records.push(txn),
                Err(Malformed::Truncated) => break End::CutShort(offset),
                Ok((checksum, txn, 0))
                    if offset + PREFIX_BYTES + txn.len() >= written
                        && !holds_whole_record(checksum, txn) =>
                {
                    break End::Torn(offset);
                }
                _ => return Err(Damage::Record(offset)),
            }
        };
        Ok(Self { records, end })
    }
}

fn record<'a>(input: &mut Reader<'a>) -> Result<(i64, &'a [u8], u8), Malformed> {
    Ok((input.long()?, input.buffer()?.unwrap_or_default(), input.take(1)?[0]))
}

fn adler(bytes: &[u8]) -> i64 {
    adler2::adler32_slice(bytes).into()
}

/// A length that has grown reaches into the zeros too, swallowing the records on its way. Unlike
/// a torn record, it has a beginning that matches the checksum.
fn holds_whole_record(checksum: i64, claimed: &[u8]) -> bool {
    let mut sum = Adler32::new();
    let is_whole = |part: &[u8]| {
        let Some((&END_OF_RECORD, before)) = part.split_last() else { return false };
        sum.write_slice(before);
        let matches = i64::from(sum.checksum()) == checksum;
        sum.write_slice(&[END_OF_RECORD]);
        matches
    };
    u32::try_from(checksum).is_err()
        || claimed.split_inclusive(|byte| *byte == END_OF_RECORD).any(is_whole)
}
