//! Secrets: marked in a file's text, sealed before they leave the publisher, masked for people.
//!
//! All three forms replace text in place, so they work in any format, and a revealed file is
//! byte for byte what its author wrote, less the markers.

mod keys;
mod marker;
mod scrub;

use std::borrow::Cow;
use std::collections::HashMap;

pub use keys::Keys;
pub(crate) use keys::random_text;
use keys::{first_mask_id, mask_id};
use marker::Piece;
pub(crate) use marker::near_misses;
pub(crate) use scrub::scrub;

use crate::error::Flaw;
use crate::{Result, Scope};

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
    let with_id = |id: &str| known.iter().find(|it| mask_id(it) == id || first_mask_id(it) == id);
    let mut stored = Vec::with_capacity(draft.len());
    for (offset, piece) in marker::split(draft).map_err(|flaw| flaw.into_error(name))? {
        let refuse = |message: &str| Flaw::at_offset(draft, offset, message).into_error(name);
        let sealed = match piece {
            Piece::Text(text) => {
                stored.extend(text);
                continue;
            }
            Piece::Secret(plain) => seal_once(plain, &known, keys, &context)?,
            Piece::Masked(id) => match with_id(id) {
                Some(sealed) => (*sealed).to_owned(),
                None => {
                    return Err(refuse(
                        "this mask stands for no current secret of this environment; \
                         write the value again as SECRET<<value>>",
                    ));
                }
            },
            Piece::Sealed(sealed) if known.contains(&sealed) => sealed.to_owned(),
            // A copy in git outlives the key that it was sealed under.
            Piece::Sealed(sealed) => match with_id(&mask_id(sealed)) {
                Some(current) => (*current).to_owned(),
                None => keys
                    .open(sealed, &context)
                    .and_then(|_| keys.reseal(sealed, &context))
                    .map_err(|error| refuse(&error.to_string()))?,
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

pub(crate) fn mask_by_ciphertext(stored: &[u8]) -> Cow<'_, [u8]> {
    let masked = replace_sealed(stored, |sealed| Ok(marker::masked(&first_mask_id(sealed)).into()));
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
        Some((marker::masked(&mask_id(sealed)), String::from_utf8_lossy(&plain).into_owned()))
    };
    sealed_in(stored).into_iter().filter_map(pair).collect()
}

/// The same file for the environment `to`. A secret that `known` has keeps its ciphertext.
pub(crate) fn transfer(
    stored: &[u8],
    (from, to): (&Scope, &Scope),
    known: &[&str],
    keys: &Keys,
) -> Result<Vec<u8>> {
    let moved = replace_sealed(stored, |sealed| {
        let plain = keys.open(sealed, &from.to_string())?;
        Ok(marker::sealed(&seal_once(&plain, known, keys, &to.to_string())?).into())
    });
    Ok(moved?.into_owned())
}

/// Keeping the old ciphertext makes publishing the same file again no change.
fn seal_once(plain: &[u8], known: &[&str], keys: &Keys, context: &str) -> Result<String> {
    let is_same = |sealed: &&&str| keys.open(sealed, context).is_ok_and(|it| it == plain);
    match known.iter().find(is_same) {
        Some(sealed) => keys.reseal(sealed, context),
        None => keys.seal(plain, context),
    }
}

/// Masks so that two secrets look alike if the keys show them to be equal. `seen` has the mask
/// of each value so far.
pub(crate) fn mask_by_value(
    stored: &[u8],
    keys: &Keys,
    scope: &Scope,
    seen: &mut HashMap<Vec<u8>, String>,
) -> Vec<u8> {
    let masked = replace_sealed(stored, |sealed| {
        let id = match keys.open(sealed, &scope.to_string()) {
            Ok(plain) => seen.entry(plain).or_insert_with(|| mask_id(sealed)).clone(),
            Err(_) => mask_id(sealed),
        };
        Ok(marker::masked(&id).into())
    });
    masked.unwrap_or(Cow::Borrowed(stored)).into_owned()
}

fn replace_sealed(
    stored: &[u8],
    mut replace: impl FnMut(&str) -> Result<Vec<u8>>,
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
    fn a_mask_and_a_sealed_copy_outlive_their_key() {
        let (directory, scope) = (tempfile::tempdir().unwrap(), "shop/prod".parse().unwrap());
        let rotate = || Keys::add_to(directory.path().join("keys")).unwrap();
        let first = seal("f", DRAFT, &[], &rotate(), &scope).unwrap();
        let mut current = first.clone();
        for _ in 0..2 {
            current = reseal(&current, &rotate(), &scope).unwrap().into_owned();
            assert!(current != first && mask(&current) == mask(&first));
            for copy in [&*mask(&first), &first] {
                assert_eq!(
                    seal("f", copy, &[&current], &Keys::default(), &scope).unwrap(),
                    current
                );
            }
        }
    }

    #[test]
    fn markers_that_are_nearly_right_are_found() {
        for text in ["SECRET<a>", "secret <<a>>", "MASKED<1f>>", "SECRET《a》"] {
            assert_eq!(near_misses(format!("a=1\nb={text}").as_bytes()), [6], "{text}");
        }
        assert_eq!(near_misses(b"SECRET<<a>> <SECRET>TOP SECRET</SECRET> Secret<T>"), [0; 0]);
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
