//! Finding `SECRET<<value>>`, `SEALED<<ciphertext>>` and `MASKED<<id>>` in a file.

use crate::error::Flaw;

const TAG_BYTES: usize = 6;

pub enum Piece<'a> {
    Text(&'a [u8]),
    Secret(&'a [u8]),
    Sealed(&'a str),
    Masked(&'a str),
}

pub fn sealed(ciphertext: &str) -> String {
    format!("SEALED<<{ciphertext}>>")
}

pub fn masked(id: &str) -> String {
    format!("MASKED<<{id}>>")
}

/// The pieces of `text`, each with its offset. A marker that could be read in two ways is
/// refused, because the wrong reading would publish a part of the secret.
pub fn split(text: &[u8]) -> Result<Vec<(usize, Piece<'_>)>, Flaw> {
    let mut pieces = Vec::new();
    let mut done = 0;
    while let Some(start) = next_marker(text, done) {
        let flaw = |message: &str| Flaw::at_offset(text, start, message);
        let tag = &text[start..start + TAG_BYTES];
        let is_secret = tag.eq_ignore_ascii_case(b"SECRET");
        let fence = vec![b'>'; run_of(b'<', &text[start + TAG_BYTES..])];
        let opened = start + TAG_BYTES + fence.len();
        let rest = &text[opened..next_marker(text, opened).unwrap_or(text.len())];
        let mut length = find(rest, &fence).ok_or_else(|| {
            flaw("this marker is not closed; end it with as many `>` as it has `<`")
        })?;
        if is_secret {
            length += run_of(b'>', &rest[length..]) - fence.len();
            let mut line = rest[length + fence.len()..].split(|byte| *byte == b'\n');
            if line.next().is_some_and(|line| find(line, &fence).is_some()) {
                return Err(flaw(
                    "it is unclear where this secret ends; put one more `<` and `>` around it, \
                     as in SECRET<<<a>>b>>>",
                ));
            }
        }
        let inner = &rest[..length];
        let as_text = || str::from_utf8(inner).map_err(|_| flaw("this marker is damaged"));
        let piece = match tag {
            b"SEALED" => Piece::Sealed(as_text()?),
            b"MASKED" => Piece::Masked(as_text()?),
            _ => Piece::Secret(inner),
        };
        pieces.extend([(done, Piece::Text(&text[done..start])), (start, piece)]);
        done = opened + length + fence.len();
    }
    pieces.push((done, Piece::Text(&text[done..])));
    Ok(pieces)
}

fn next_marker(text: &[u8], from: usize) -> Option<usize> {
    let is_marker = |window: &[u8]| {
        let (tag, fence) = window.split_at(TAG_BYTES);
        fence == b"<<"
            && (tag.eq_ignore_ascii_case(b"SECRET") || tag == b"SEALED" || tag == b"MASKED")
    };
    text[from..].windows(TAG_BYTES + 2).position(is_marker).map(|offset| from + offset)
}

fn run_of(byte: u8, text: &[u8]) -> usize {
    text.iter().take_while(|found| **found == byte).count()
}

/// The offset of a run of `>` that is at least as long as `fence`.
fn find(text: &[u8], fence: &[u8]) -> Option<usize> {
    let mut run = 0;
    let last = text.iter().position(|byte| {
        run = if *byte == b'>' { run + 1 } else { 0 };
        run == fence.len()
    })?;
    Some(last + 1 - fence.len())
}

/// The offsets of what was probably meant as a marker, and is plain text.
pub fn near_misses(file: &[u8]) -> Vec<usize> {
    let mut offsets = Vec::new();
    for (start, piece) in split(file).unwrap_or_default() {
        let Piece::Text(text) = piece else { continue };
        for (at, tag) in text.windows(TAG_BYTES).enumerate() {
            if ![b"SECRET", b"SEALED", b"MASKED"].iter().any(|it| tag.eq_ignore_ascii_case(*it)) {
                continue;
            }
            let rest = text[at + TAG_BYTES..].trim_ascii_start();
            let is_upper = tag.iter().all(u8::is_ascii_uppercase);
            let is_single = rest.starts_with(b"<") && !rest.starts_with(b"</");
            let is_fence = ["<<", "《", "＜", "«"].iter().any(|it| rest.starts_with(it.as_bytes()));
            offsets.extend((is_fence || (is_upper && is_single)).then_some(start + at));
        }
    }
    offsets
}
