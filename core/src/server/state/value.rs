//! A node's value as the tree stores it, in half the room of a [`Bytes`].

use bytes::Bytes;

use crate::protocol::codec::{Cbor, Malformed, put_bytes};

/// Up to this size, copying a value for a reader costs about as much as sharing it.
const MAX_COPIED_BYTES: usize = 256;

/// Null belongs to the second variant, because with a third the type would grow by a word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Copied(Box<[u8]>),
    SharedOrNull(Option<Box<Bytes>>),
}

const _: () = assert!(size_of::<Value>() == 2 * size_of::<usize>());

impl Value {
    /// `None` is ZooKeeper's null.
    pub fn get(&self) -> Option<&[u8]> {
        match self {
            Self::Copied(bytes) => Some(bytes),
            Self::SharedOrNull(bytes) => bytes.as_deref().map(|bytes| &bytes[..]),
        }
    }

    /// Null reads as empty.
    pub fn to_bytes(&self) -> Bytes {
        match self {
            Self::Copied(bytes) => Bytes::copy_from_slice(bytes),
            Self::SharedOrNull(bytes) => bytes.as_deref().cloned().unwrap_or_default(),
        }
    }
}

impl From<Option<Bytes>> for Value {
    fn from(data: Option<Bytes>) -> Self {
        match data {
            Some(bytes) if bytes.len() <= MAX_COPIED_BYTES => Self::Copied(Vec::from(bytes).into()),
            data => Self::SharedOrNull(data.map(Box::new)),
        }
    }
}

impl Cbor for Value {
    fn encode(&self, out: &mut Vec<u8>) {
        match self.get() {
            Some(bytes) => put_bytes(bytes, out),
            None => None::<Bytes>.encode(out),
        }
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Option::<Bytes>::decode(input).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_and_null_is_kept_and_encoded_as_plain_bytes_are() {
        let sizes = [0, 1, MAX_COPIED_BYTES, MAX_COPIED_BYTES + 1];
        for data in sizes.map(|size| Some(Bytes::from(vec![7; size]))).into_iter().chain([None]) {
            let value = Value::from(data.clone());
            assert_eq!(value.get(), data.as_deref());
            assert_eq!(value.to_bytes(), data.clone().unwrap_or_default());
            assert_eq!(value.to_cbor(), data.to_cbor());
            assert_eq!(Value::from_cbor(&data.to_cbor()).unwrap(), value);
        }
    }
}
