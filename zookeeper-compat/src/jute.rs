//! Jute, the encoding of ZooKeeper's packets and files.
//!
//! Numbers are big-endian. Buffers, strings and vectors follow a 32-bit length, which is -1 for
//! null. Nothing is allocated for a length until the bytes that it promises are known to be there.

use std::borrow::Cow;

use zabra_core::{Acl, Identity, Permissions};

/// Why bytes are not the record that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The input ends inside the record.
    #[error("it ends in the middle of a record")]
    Truncated,
    /// A length is negative, and is not the -1 of null.
    #[error("it holds the impossible length {0}")]
    BadLength(i32),
}

type Result<T> = std::result::Result<T, Malformed>;

/// Reads values from the front of a slice.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next `count` bytes as they are.
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(Malformed::Truncated)
    }

    /// One byte, true unless zero.
    pub fn bool(&mut self) -> Result<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    /// A 32-bit number.
    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// A 64-bit number.
    pub fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// A run of bytes, or `None` for null.
    pub fn buffer(&mut self) -> Result<Option<&'a [u8]>> {
        self.length()?.map(|length| self.take(length)).transpose()
    }

    /// Text, with null read as empty. As in Java, invalid UTF-8 becomes U+FFFD.
    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        let bytes = self.buffer()?.unwrap_or_default();
        // The strict check is several times faster than the lossy one.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
    }

    /// A list, with null read as empty. `element` must read at least one byte.
    pub fn vector<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.length()?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    /// A list of ACL entries.
    pub fn acl(&mut self) -> Result<Vec<Acl>> {
        self.vector(|entry| {
            let permissions = Permissions::from_bits(entry.int()?.cast_unsigned());
            Ok(Acl::new(Identity::new(entry.string()?, entry.string()?), permissions))
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*array)
    }

    fn length(&mut self) -> Result<Option<usize>> {
        match self.int()? {
            -1 => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| Malformed::BadLength(length)),
        }
    }
}

/// Appends values to a buffer.
#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
}

impl<'a> Writer<'a> {
    /// Writes after what `out` holds.
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out }
    }

    /// One byte, 1 or 0.
    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(&[u8::from(value)])
    }

    /// A 32-bit number.
    pub fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    /// A 64-bit number.
    pub fn long(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    /// A run of bytes, or null.
    pub fn buffer(&mut self, value: Option<&[u8]>) -> &mut Self {
        match value {
            Some(bytes) => self.int(length_of(bytes.len())).raw(bytes),
            None => self.int(-1),
        }
    }

    /// Text.
    pub fn string(&mut self, value: &str) -> &mut Self {
        self.buffer(Some(value.as_bytes()))
    }

    /// A list, each item written by `element`.
    pub fn vector<T>(&mut self, items: &[T], mut element: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.int(length_of(items.len()));
        items.iter().for_each(|item| element(self, item));
        self
    }

    /// A list of ACL entries.
    pub fn acl(&mut self, acl: &[Acl]) -> &mut Self {
        self.vector(acl, |out, entry| {
            out.int(entry.permissions.bits().cast_signed());
            out.string(&entry.identity.scheme).string(&entry.identity.id);
        })
    }

    /// Whatever `body` writes, after its length.
    pub fn frame(&mut self, body: impl FnOnce(&mut Self)) -> &mut Self {
        self.int(0);
        let start = self.out.len();
        body(self);
        let length = length_of(self.out.len() - start);
        self.out[start - size_of::<i32>()..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }
}

/// Saturates, so that the reader refuses what is too long to describe.
fn length_of(length: usize) -> i32 {
    i32::try_from(length).unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_was_written() {
        let acl = [Acl::anyone(Permissions::READ), Acl::digest("ann", "pw", Permissions::ALL)];
        let mut bytes = Vec::new();
        Writer::new(&mut bytes).frame(|out| {
            out.bool(true).int(-2).long(1 << 40).buffer(None).buffer(Some(b"")).string("配置");
            out.acl(&acl);
        });
        let mut input = Reader::new(Reader::new(&bytes).buffer().unwrap().unwrap());
        assert_eq!((input.bool(), input.int(), input.long()), (Ok(true), Ok(-2), Ok(1 << 40)));
        assert_eq!((input.buffer(), input.buffer()), (Ok(None), Ok(Some(&b""[..]))));
        assert_eq!(input.string().unwrap(), "配置");
        assert_eq!(input.acl().unwrap(), acl);
        assert_eq!(input.rest(), b"");
    }

    #[test]
    fn refuses_lengths_that_the_input_cannot_honour() {
        let huge = i32::MAX.to_be_bytes();
        assert_eq!(Reader::new(&huge).buffer(), Err(Malformed::Truncated));
        assert_eq!(Reader::new(&huge).acl(), Err(Malformed::Truncated));
        assert_eq!(Reader::new(&(-2i32).to_be_bytes()).string(), Err(Malformed::BadLength(-2)));
    }
}
