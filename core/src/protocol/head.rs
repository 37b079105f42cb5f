//! The head of a CBOR item: three bits of type, and a number in the shortest form that holds it.

use super::codec::Malformed;

/// The major types in use, already shifted into place.
pub const POSITIVE: u8 = 0 << 5;
pub const NEGATIVE: u8 = 1 << 5;
pub const BYTES: u8 = 2 << 5;
pub const TEXT: u8 = 3 << 5;
pub const ARRAY: u8 = 4 << 5;
pub const SIMPLE: u8 = 7 << 5;

pub const FALSE: u8 = SIMPLE | 20;
pub const TRUE: u8 = SIMPLE | 21;
pub const NULL: u8 = SIMPLE | 22;

/// Most heads are constants of one byte, which inlining folds away.
#[inline(always)]
pub fn put(major: u8, number: u64, out: &mut Vec<u8>) {
    if number < 24 { out.push(major | number as u8) } else { put_wide(major, number, out) }
}

fn put_wide(major: u8, number: u64, out: &mut Vec<u8>) {
    let [a, b, c, d, e, f, g, h] = number.to_be_bytes();
    match number {
        ..=0xff => out.extend_from_slice(&[major | 24, h]),
        0x100..=0xffff => out.extend_from_slice(&[major | 25, g, h]),
        0x1_0000..=0xffff_ffff => out.extend_from_slice(&[major | 26, e, f, g, h]),
        _ => out.extend_from_slice(&[major | 27, a, b, c, d, e, f, g, h]),
    }
}

/// The next item's major type and number.
#[inline(always)]
pub fn take(input: &mut &[u8]) -> Result<(u8, u64), Malformed> {
    let [first] = take_array(input)?;
    let number = match first & 31 {
        small @ 0..24 => small.into(),
        24 => u8::from_be_bytes(take_array(input)?).into(),
        25 => u16::from_be_bytes(take_array(input)?).into(),
        26 => u32::from_be_bytes(take_array(input)?).into(),
        27 => u64::from_be_bytes(take_array(input)?),
        _ => return Err(Malformed("a definite length")),
    };
    Ok((first & !31, number))
}

#[inline]
fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (bytes, rest) = input.split_first_chunk().ok_or(Malformed("more input"))?;
    *input = rest;
    Ok(*bytes)
}
