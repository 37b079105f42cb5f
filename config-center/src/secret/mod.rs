//! Secrets: marked in a file's text, sealed before they leave the publisher, masked for people.
//!
//! All three forms replace text in place, so they work in any format, and a revealed file is
//! byte for byte what its author wrote, less the markers.

mod keys;
mod marker;

use std::borrow::Cow;

pub use keys::Keys;
pub(crate) use keys::random_text;
use marker::Piece;

use crate::error::Flaw;
use crate::{Result, Scope, layout};

/// The shortest part of a secret that is looked for in other text.
const MIN_SCRUBBED_BYTES: usize = 4;

/// Turns a draft into what is stored. `previous` are the stored files that masks may refer to.
pub(crate) fn seal(
    name: &str,
    draft: &[u8],
    previous: &[&[u8]],
    keys: &Keys,
    scope: &Scope,
) -> Result<Vec<u8>> {
    let context = scope.to_string();
    let known: Vec<&str> = previous.iter().flat_map(|stored| sealed_in(stored)).collect();
    let mut stored = Vec::with_capacity(draft.len());
    for (offset, piece) in marker::split(draft).map_err(|flaw| flaw.into_error(name))? {
        let refuse = |message: &str| Flaw::at_offset(draft, offset, message).into_error(name);
        let sealed = match piece {
            Piece::Text(text) => {
                stored.extend(text);
                continue;
            }
            Piece::Secret(plain) => {
                // Keeping the old ciphertext makes publishing the same file again no change.
                let is_same = |sealed: &&&str| {
                    keys.is_newest(sealed) && keys.open(sealed, &context).is_ok_and(|p| p == plain)
                };
                match known.iter().find(is_same) {
                    Some(sealed) => (*sealed).to_owned(),
                    None => keys.seal(plain, &context)?,
                }
            }
            Piece::Masked(id) => match known.iter().find(|sealed| mask_id(sealed) == id) {
                Some(sealed) => (*sealed).to_owned(),
                None => {
                    return Err(refuse(
                        "this mask stands for no current secret of this environment; \
                         write the value again as SECRET<<value>>",
                    ));
                }
            },
            Piece::Sealed(sealed) if known.contains(&sealed) => sealed.to_owned(),
            Piece::Sealed(sealed) => match keys.open(sealed, &context) {
                Ok(_) => sealed.to_owned(),
                Err(error) => return Err(refuse(&error.to_string())),
            },
        };
        stored.extend(marker::sealed(&sealed).bytes());
    }
    Ok(stored)
}

/// Refuses a draft in which a secret has lost its marker, as in a revealed copy: the value is
/// marked less often than before, and stands in the open more often.
///
/// `sealed` is what the draft would be stored as, and `sources` are the stored files that a reader
/// of `name` gets now. Each comes with its environment.
pub(crate) fn refuse_revealed(
    name: &str,
    draft: &[u8],
    sealed: (&Scope, &[u8]),
    sources: &[(&Scope, &[u8])],
    keys: &Keys,
) -> Result<()> {
    let secrets_of = |(scope, stored): (&Scope, &[u8])| -> Vec<Vec<u8>> {
        let context = scope.to_string();
        sealed_in(stored).into_iter().filter_map(|it| keys.open(it, &context).ok()).collect()
    };
    let mut unmarked: Vec<Vec<u8>> = sources.iter().copied().flat_map(secrets_of).collect();
    for kept in secrets_of(sealed) {
        if let Some(place) = unmarked.iter().position(|plain| *plain == kept) {
            unmarked.swap_remove(place);
        }
    }
    for plain in unmarked.iter().filter(|plain| plain.len() >= MIN_SCRUBBED_BYTES) {
        let before = sources.iter().map(|(_, stored)| in_the_open(stored, plain).len()).sum();
        if let Some(offset) = in_the_open(draft, plain).into_iter().nth(before) {
            let message = "this value is a secret, and has lost its marker; write it as \
                           SECRET<<value>>, or to make it public, first release the file that \
                           has the secret without it";
            return Err(Flaw::at_offset(draft, offset, message).into_error(name));
        }
    }
    Ok(())
}

/// The offsets at which `value` stands outside any marker, and not within a longer word.
fn in_the_open(file: &[u8], value: &[u8]) -> Vec<usize> {
    let mut offsets = Vec::new();
    for (start, piece) in marker::split(file).unwrap_or_default() {
        let Piece::Text(text) = piece else { continue };
        let is_word = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
        for (at, part) in text.windows(value.len()).enumerate() {
            if part == value && !is_word(text[..at].last()) && !is_word(text.get(at + part.len())) {
                offsets.push(start + at);
            }
        }
    }
    offsets
}

pub(crate) fn reveal<'a>(stored: &'a [u8], keys: &Keys, scope: &Scope) -> Result<Cow<'a, [u8]>> {
    replace_sealed(stored, |sealed| keys.open(sealed, &scope.to_string()))
}

pub(crate) fn mask(stored: &[u8]) -> Cow<'_, [u8]> {
    let masked = replace_sealed(stored, |sealed| Ok(marker::masked(&mask_id(sealed)).into()));
    masked.unwrap_or(Cow::Borrowed(stored))
}

/// Seals again whatever is not under the newest key.
pub(crate) fn reseal<'a>(stored: &'a [u8], keys: &Keys, scope: &Scope) -> Result<Cow<'a, [u8]>> {
    replace_sealed(stored, |sealed| {
        Ok(marker::sealed(&keys.reseal(sealed, &scope.to_string())?).into())
    })
}

pub(crate) fn sealed_in(stored: &[u8]) -> Vec<&str> {
    let pieces = marker::split(stored).unwrap_or_default().into_iter();
    let sealed = |(_, piece)| if let Piece::Sealed(sealed) = piece { Some(sealed) } else { None };
    pieces.filter_map(sealed).collect()
}

/// Each secret of a stored file that the keys open: its mask, and its value.
pub(crate) fn behind_masks(stored: &[u8], keys: &Keys, scope: &Scope) -> Vec<(String, String)> {
    let pair = |sealed: &str| {
        let plain = keys.open(sealed, &scope.to_string()).ok()?;
        Some((marker::masked(&mask_id(sealed)), String::from_utf8(plain).ok()?))
    };
    sealed_in(stored).into_iter().filter_map(pair).collect()
}

/// Takes the secrets of a stored file out of a message. Parsers quote values with escapes of
/// their own, so each word of a secret goes as well.
pub(crate) fn scrub(mut message: String, stored: &[u8], keys: &Keys, scope: &Scope) -> String {
    for sealed in sealed_in(stored) {
        let Ok(plain) = keys.open(sealed, &scope.to_string()) else { continue };
        let plain = String::from_utf8_lossy(&plain);
        let words = plain.split(|c: char| !c.is_alphanumeric());
        let words = words.filter(|word| word.len() >= MIN_SCRUBBED_BYTES);
        for part in [&*plain].into_iter().chain(words).filter(|part| !part.is_empty()) {
            message = message.replace(part, "*");
        }
    }
    message
}

/// Made from the ciphertext, so it says that a secret changed and nothing of its value.
fn mask_id(sealed: &str) -> String {
    layout::digest(sealed.as_bytes())[..12].to_owned()
}

fn replace_sealed(
    stored: &[u8],
    replace: impl Fn(&str) -> Result<Vec<u8>>,
) -> Result<Cow<'_, [u8]>> {
    let pieces = marker::split(stored).unwrap_or_default();
    if pieces.iter().all(|(_, piece)| matches!(piece, Piece::Text(_))) {
        return Ok(Cow::Borrowed(stored));
    }
    let mut replaced = Vec::with_capacity(stored.len());
    for (_, piece) in pieces {
        match piece {
            Piece::Text(text) => replaced.extend(text),
            Piece::Sealed(sealed) => replaced.extend(replace(sealed)?),
            // Sealing leaves neither of these in a stored file.
            Piece::Secret(_) | Piece::Masked(_) => {}
        }
    }
    Ok(Cow::Owned(replaced))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAFT: &[u8] = b"a=SECRET<<hunter2>>>\r\nb=secret<<<x>>y>>> \xff\n";

    fn sealed_draft() -> (Vec<u8>, Keys, Scope) {
        let (keys, scope) = (Keys::generate(), "shop/prod".parse().unwrap());
        (seal("f", DRAFT, &[], &keys, &scope).unwrap(), keys, scope)
    }

    #[test]
    fn revealing_gives_the_draft_without_its_markers() {
        let (stored, keys, scope) = sealed_draft();
        assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));
        assert_eq!(&*reveal(&stored, &keys, &scope).unwrap(), b"a=hunter2>\r\nb=x>>y \xff\n");
    }

    #[test]
    fn masks_and_unchanged_secrets_keep_their_ciphertext() {
        let (stored, keys, scope) = sealed_draft();
        assert_eq!(
            seal("f", &mask(&stored), &[&stored], &Keys::default(), &scope).unwrap(),
            stored
        );
        assert_eq!(seal("f", DRAFT, &[&stored], &keys, &scope).unwrap(), stored);
        assert!(seal("f", &mask(&stored), &[], &keys, &scope).is_err());
    }

    #[test]
    fn a_secret_cannot_be_moved_to_another_environment() {
        let (stored, keys, _) = sealed_draft();
        let other = "shop/dev".parse().unwrap();
        assert!(reveal(&stored, &keys, &other).is_err());
        assert!(seal("f", &stored, &[], &keys, &other).is_err());
    }

    #[test]
    fn doubtful_markers_are_refused_at_their_line() {
        let (_, keys, scope) = sealed_draft();
        for draft in ["\na=SECRET<<x", "\na=SECRET<<x>>y>>", "\na=SECRET<<x>\nb=SECRET<<y>>"] {
            let error = seal("f", draft.as_bytes(), &[], &keys, &scope).unwrap_err();
            assert!(error.to_string().starts_with("f, line 2: "), "{error}");
        }
    }
}
