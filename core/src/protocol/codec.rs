//! The two encodings, both CBOR.
//!
//! What is sent or stored for every request is positional, and written here: a struct is an array
//! of its fields, and an enum an array that starts with its variant's number. Readers skip fields
//! at the end that they do not know, and give defaults to later ones that are missing.
//!
//! Everything else goes through serde and ciborium, with named fields. It travels inside a byte
//! string, which every positional reader can skip.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::head::{ARRAY, BYTES, FALSE, NEGATIVE, NULL, POSITIVE, SIMPLE, TEXT, TRUE, put, take};

const MAX_NAMED_DEPTH: usize = 16;

/// The input is not the expected value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: expected {0}")]
pub struct Malformed(pub &'static str);

/// A value with a CBOR form.
pub trait Cbor: Sized {
    /// Appends the value to `out`.
    fn encode(&self, out: &mut Vec<u8>);

    /// Takes one value from the front of `input`.
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed>;

    /// The value's encoding.
    fn to_cbor(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        self.encode(&mut out);
        out
    }

    /// Reads a value that fills `input`.
    fn from_cbor(mut input: &[u8]) -> Result<Self, Malformed> {
        let value = Self::decode(&mut input)?;
        input.is_empty().then_some(value).ok_or(Malformed("nothing after the value"))
    }
}

#[inline]
fn take_exactly<'a>(len: u64, input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let bytes = usize::try_from(len).ok().and_then(|len| input.split_off(..len));
    bytes.ok_or(Malformed("as many bytes as announced"))
}

/// Starts an array of `len` items.
#[inline]
pub fn put_array(len: usize, out: &mut Vec<u8>) {
    put(ARRAY, len as u64, out);
}

/// Appends a text string.
#[inline]
pub fn put_text(text: &str, out: &mut Vec<u8>) {
    put(TEXT, text.len() as u64, out);
    out.extend_from_slice(text.as_bytes());
}

/// Takes a text string without copying it.
#[inline]
pub fn take_text<'a>(input: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    let (TEXT, len) = take(input)? else { return Err(Malformed("text")) };
    str::from_utf8(take_exactly(len, input)?).map_err(|_| Malformed("UTF-8"))
}

#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put(BYTES, bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let (BYTES, len) = take(input)? else { return Err(Malformed("a byte string")) };
    take_exactly(len, input)
}

/// Appends a byte string or null.
#[inline]
pub fn put_bytes_or_null(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    match bytes {
        Some(bytes) => put_bytes(bytes, out),
        None => out.push(NULL),
    }
}

/// Takes a byte string or null without copying it.
#[inline]
pub fn take_bytes_or_null<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    if take_null(input) { Ok(None) } else { take_bytes(input).map(Some) }
}

/// Returns whether null was next.
#[inline]
fn take_null(input: &mut &[u8]) -> bool {
    input.strip_prefix(&[NULL]).map(|rest| *input = rest).is_some()
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Appends a value with named fields.
pub fn put_named(value: &impl Serialize, out: &mut Vec<u8>) {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("plain data can be written to memory");
    put_bytes(&bytes, out);
}

/// Takes a value with named fields.
pub fn take_named<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, Malformed> {
    ciborium::de::from_reader_with_recursion_limit(take_bytes(input)?, MAX_NAMED_DEPTH)
        .map_err(|_| Malformed("a known value with named fields"))
}

/// The items of an array that are still to be read.
pub struct Fields(u64);

impl Fields {
    /// Starts reading an array.
    #[inline]
    pub fn begin(input: &mut &[u8]) -> Result<Self, Malformed> {
        match take(input)? {
            (ARRAY, len) if len <= input.len() as u64 => Ok(Self(len)),
            _ => Err(Malformed("an array")),
        }
    }

    /// Reads the next item. Out of line, this would move each value once more.
    #[inline(always)]
    pub fn next<T: Cbor>(&mut self, input: &mut &[u8]) -> Result<T, Malformed> {
        self.count_one()?;
        T::decode(input)
    }

    /// Reads the next item with `take`, which may borrow it.
    #[inline(always)]
    pub fn next_by<'a, T>(
        &mut self,
        input: &mut &'a [u8],
        take: impl FnOnce(&mut &'a [u8]) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        self.count_one()?;
        take(input)
    }

    #[inline(always)]
    fn count_one(&mut self) -> Result<(), Malformed> {
        self.0 = self.0.checked_sub(1).ok_or(Malformed("another field"))?;
        Ok(())
    }

    /// Reads the next item, which an earlier version did not write.
    #[inline]
    pub fn next_or_default<T: Cbor + Default>(
        &mut self,
        input: &mut &[u8],
    ) -> Result<T, Malformed> {
        if self.0 == 0 { Ok(T::default()) } else { self.next(input) }
    }

    /// Skips the items that a later version added.
    #[inline]
    pub fn end(self, input: &mut &[u8]) -> Result<(), Malformed> {
        if self.0 == 0 { Ok(()) } else { self.skip(input) }
    }

    #[cold]
    fn skip(mut self, input: &mut &[u8]) -> Result<(), Malformed> {
        while self.0 > 0 {
            self.0 -= 1;
            match take(input)? {
                (ARRAY, len) => self.0 = self.0.saturating_add(len),
                (BYTES | TEXT, len) => _ = take_exactly(len, input)?,
                (POSITIVE | NEGATIVE | SIMPLE, _) => {}
                _ => return Err(Malformed("an array, string, integer or simple value")),
            }
        }
        Ok(())
    }
}

macro_rules! unsigned {
    ($($type:ty),*) => {$(
        impl Cbor for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                put(POSITIVE, (*self).into(), out);
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
                match take(input)? {
                    (POSITIVE, n) => n.try_into().map_err(|_| Malformed("a smaller number")),
                    _ => Err(Malformed("a number")),
                }
            }
        }
    )*};
}
unsigned!(u32, u64);

impl Cbor for i64 {
    fn encode(&self, out: &mut Vec<u8>) {
        if *self < 0 { put(NEGATIVE, !*self as u64, out) } else { put(POSITIVE, *self as u64, out) }
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let number = match take(input)? {
            (POSITIVE, n) => i64::try_from(n).ok(),
            (NEGATIVE, n) => i64::try_from(n).ok().map(|n| !n),
            _ => None,
        };
        number.ok_or(Malformed("a signed 64-bit number"))
    }
}

impl Cbor for bool {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(if *self { TRUE } else { FALSE });
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        match input.split_off_first() {
            Some(&TRUE) => Ok(true),
            Some(&FALSE) => Ok(false),
            _ => Err(Malformed("true or false")),
        }
    }
}

impl Cbor for String {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        put_text(self, out);
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_text(input).map(str::to_owned)
    }
}

impl Cbor for Bytes {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    /// Copies, so that a value kept in the tree does not pin a whole network buffer.
    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_bytes(input).map(Bytes::copy_from_slice)
    }
}

impl<const N: usize> Cbor for [u8; N] {
    fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_bytes(input)?.try_into().map_err(|_| Malformed("a byte string of fixed length"))
    }
}

impl<T: Cbor> Cbor for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => out.push(NULL),
        }
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        if take_null(input) { Ok(None) } else { T::decode(input).map(Some) }
    }
}

fn put_items<T: Cbor>(items: &[T], out: &mut Vec<u8>) {
    put_array(items.len(), out);
    items.iter().for_each(|item| item.encode(out));
}

impl<T: Cbor> Cbor for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_items(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let Fields(len) = Fields::begin(input)?;
        // The announced length is unchecked, so only items that really decode take memory.
        let mut items = Vec::with_capacity(len.min(64) as usize);
        for _ in 0..len {
            items.push(T::decode(input)?);
        }
        Ok(items)
    }
}

impl<T: Cbor> Cbor for Arc<[T]> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_items(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Vec::decode(input).map(Self::from)
    }
}

impl<T: Cbor> Cbor for Box<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        T::decode(input).map(Box::new)
    }
}

impl<T: Cbor> Cbor for Arc<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        T::decode(input).map(Arc::new)
    }
}

/// Encodes each listed type through serde, with named fields.
macro_rules! cbor_named {
    ($($name:ident),*) => {$(
        impl $crate::protocol::codec::Cbor for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                $crate::protocol::codec::put_named(self, out);
            }

            fn decode(input: &mut &[u8]) -> Result<Self, $crate::protocol::codec::Malformed> {
                $crate::protocol::codec::take_named(input)
            }
        }
    )*};
}

/// Encodes each listed one-field tuple struct as its field.
macro_rules! cbor_newtype {
    ($($name:ident),*) => {$(
        impl $crate::protocol::codec::Cbor for $name {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $crate::protocol::codec::Cbor::encode(&self.0, out);
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, $crate::protocol::codec::Malformed> {
                $crate::protocol::codec::Cbor::decode(input).map(Self)
            }
        }
    )*};
}

/// Encodes a struct as an array of the listed fields. The order is part of the format. Those
/// after a semicolon came later, and are left out while they all have their defaults.
macro_rules! cbor_struct {
    ($name:ident { $($field:ident),* $(,)? $(; $($later:ident),* $(,)?)? }) => {
        impl $crate::protocol::codec::Cbor for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                use $crate::protocol::codec::Cbor;
                let is_extended = false $($(|| !$crate::protocol::codec::is_default(&self.$later))*)?;
                let later: &[&str] = if is_extended { &[$($(stringify!($later)),*)?] } else { &[] };
                $crate::protocol::codec::put_array([$(stringify!($field)),*].len() + later.len(), out);
                $(Cbor::encode(&self.$field, out);)*
                $(if is_extended {
                    $(Cbor::encode(&self.$later, out);)*
                })?
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, $crate::protocol::codec::Malformed> {
                let mut fields = $crate::protocol::codec::Fields::begin(input)?;
                let value = Self {
                    $($field: fields.next(input)?,)*
                    $($($later: fields.next_or_default(input)?,)*)?
                };
                fields.end(input)?;
                Ok(value)
            }
        }
    };
}

/// Encodes an enum as an array of the variant's number and its listed fields.
macro_rules! cbor_enum {
    ($name:ident {
        $($tag:literal => $variant:ident
            $(($($item:ident),*))? $({ $($field:ident),* $(; $later:ident)? })?),* $(,)?
    }) => {
        impl $crate::protocol::codec::Cbor for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                use $crate::protocol::codec::{Cbor, put_array};
                match self {$(
                    Self::$variant $(($($item),*))? $({ $($field,)* $($later)? })? => {
                        let names = ["tag" $($(, stringify!($item))*)? $($(, stringify!($field))*)?];
                        let is_extended = false $($(|| !$crate::protocol::codec::is_default($later))?)?;
                        put_array(names.len() + usize::from(is_extended), out);
                        <u32 as Cbor>::encode(&$tag, out);
                        $($(Cbor::encode($item, out);)*)?
                        $(
                            $(Cbor::encode($field, out);)*
                            $(if is_extended { Cbor::encode($later, out) })?
                        )?
                    }
                )*}
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, $crate::protocol::codec::Malformed> {
                use $crate::protocol::codec::{Fields, Malformed};
                let mut fields = Fields::begin(input)?;
                let value = match fields.next::<u32>(input)? {
                    $($tag => {
                        $($(let $item = fields.next(input)?;)*)?
                        $(
                            $(let $field = fields.next(input)?;)*
                            $(let $later = fields.next_or_default(input)?;)?
                        )?
                        Self::$variant $(($($item),*))? $({ $($field,)* $($later)? })?
                    })*
                    _ => return Err(Malformed(concat!("a known kind of ", stringify!($name)))),
                };
                fields.end(input)?;
                Ok(value)
            }
        }
    };
}

pub(crate) use {cbor_enum, cbor_named, cbor_newtype, cbor_struct};

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    struct Old {
        first: i64,
    }
    struct New {
        first: i64,
        added: Vec<Option<String>>,
    }
    cbor_struct!(Old { first });
    cbor_struct!(New { first; added });

    #[test]
    fn an_old_reader_skips_new_fields() {
        let new = New { first: i64::MIN, added: vec![Some("x".into()), None] };
        assert_eq!(Old::from_cbor(&new.to_cbor()), Ok(Old { first: i64::MIN }));
    }

    #[test]
    fn a_new_reader_gives_missing_fields_their_defaults() {
        let new = New::from_cbor(&Old { first: 3 }.to_cbor()).unwrap();
        assert_eq!((new.first, new.added), (3, Vec::new()));
    }

    #[test]
    fn agrees_with_ciborium_at_every_width() {
        fn check<T: Cbor + PartialEq + std::fmt::Debug + serde::Serialize>(value: T) {
            let mut theirs = Vec::new();
            ciborium::into_writer(&value, &mut theirs).unwrap();
            assert_eq!(value.to_cbor(), theirs, "{value:?}");
            assert_eq!(T::from_cbor(&theirs), Ok(value));
        }
        for edge in [0, 24, 1 << 8, 1 << 16, 1 << 32, i64::MAX] {
            check(vec![edge, edge - 1, -edge, -edge - 1]);
        }
        check(u64::MAX);
        check(vec![Some(true), Some(false), None]);
        check(vec!["配置".to_owned(), "x".repeat(70_000)]);
    }

    #[test]
    fn a_length_beyond_the_input_is_refused() {
        let huge = [0xff; 8];
        assert!(Vec::<u64>::from_cbor(&[&[0x9b][..], &huge].concat()).is_err());
        assert!(Bytes::from_cbor(&[&[0x5b][..], &huge].concat()).is_err());
    }
}
