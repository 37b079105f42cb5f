//! The keys that seal secrets, and their file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use crate::error::Flaw;
use crate::{Error, Result, Scope, layout, replace_file};

const KEY_BYTES: usize = 32;
const VERSION: &str = "v1";
const MASK_ID_BYTES: usize = 6;
/// Follows the id of a mask in a nonce that carries one.
const CARRIES_ID: &[u8] = b"id";

/// The keys that secrets are sealed under, with ChaCha20-Poly1305. The newest seals, and each
/// opens what it sealed. The default has none, and serves files without secrets.
///
/// A key file has one key to a line, 32 bytes in base64, the newest last.
#[derive(Clone, Default)]
pub struct Keys(Arc<[Key]>);

struct Key {
    id: String,
    cipher: LessSafeKey,
}

impl Key {
    fn new(bytes: &[u8]) -> Option<Self> {
        let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, bytes).ok()?);
        Some(Self { id: layout::digest(bytes)[..8].to_owned(), cipher })
    }
}

impl Keys {
    /// One new random key, which is kept nowhere.
    pub fn generate() -> Self {
        Self(Key::new(&random::<KEY_BYTES>()).into_iter().collect())
    }

    /// Reads a key file.
    ///
    /// # Errors
    /// [`Error::Io`]; [`Error::Invalid`] for a line that is not a key.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(path, &std::fs::read_to_string(path).map_err(Error::io(path))?)
    }

    /// Adds a new random key to a key file, creating it if need be. Only its owner can read the
    /// file afterwards.
    ///
    /// # Errors
    /// As for [`load`](Self::load). The file is then unchanged.
    pub fn add_to(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let old = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                "# The keys of zabra's configuration secrets, the newest last.".to_owned()
            }
            text => text.map_err(Error::io(path))?,
        };
        let text =
            format!("{}\n{}\n", old.trim_end(), BASE64_STANDARD.encode(random::<KEY_BYTES>()));
        let keys = Self::parse(path, &text)?;
        replace_file(path, text.as_bytes(), true)?;
        Ok(keys)
    }

    /// The public name of the key that seals, if there is one.
    pub fn newest_id(&self) -> Option<&str> {
        self.0.last().map(|key| key.id.as_str())
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let key = |(number, line): (usize, &str)| {
            let key = BASE64_STANDARD.decode(line).ok().and_then(|bytes| Key::new(&bytes));
            let message = "this is not 32 bytes in base64; make keys with `zabra config key new`";
            key.ok_or_else(|| Flaw::new(number, message).into_error(&path.display().to_string()))
        };
        let keys = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(key);
        Ok(Self(keys.collect::<Result<_>>()?))
    }

    /// `value` as `SEALED<<ciphertext>>`, which a file of `scope` can hold in its place, in git too.
    ///
    /// # Errors
    /// [`Error::Key`] if there is no key.
    pub fn marker(&self, value: &[u8], scope: &Scope) -> Result<String> {
        Ok(super::marker::sealed(&self.seal(value, &scope.to_string())?))
    }

    /// The result opens only with the same `context`, so it is of no use in another place.
    pub(crate) fn seal(&self, plain: &[u8], context: &str) -> Result<String> {
        self.seal_with(random(), plain, context)
    }

    fn seal_with(&self, nonce: [u8; NONCE_LEN], plain: &[u8], context: &str) -> Result<String> {
        let reason = "there is no key to seal a secret with; make one with \
                      `zabra config key new FILE`, and give that as the key file";
        let key = self.0.last().ok_or_else(|| Error::Key { reason: reason.to_owned() })?;
        let mut body = plain.to_vec();
        key.cipher
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(context),
                &mut body,
            )
            .map_err(|_| Error::Key { reason: "the secret is too long; shorten it".to_owned() })?;
        let body = BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &body].concat());
        Ok(format!("{VERSION}.{}.{body}", key.id))
    }

    pub(crate) fn open(&self, sealed: &str, context: &str) -> Result<Vec<u8>> {
        let damaged = || Error::Key {
            reason: format!(
                "a secret is damaged, or was not sealed for {context}; publish it again"
            ),
        };
        let (id, body) = parts(sealed).ok_or_else(damaged)?;
        let key = self.0.iter().find(|key| key.id == id).ok_or_else(|| Error::Key {
            reason: format!(
                "a secret of {context} needs key {id:?}; give the key file that has it"
            ),
        })?;
        let mut body = BASE64_URL_SAFE_NO_PAD.decode(body).map_err(|_| damaged())?;
        let (nonce, body) = body.split_first_chunk_mut::<NONCE_LEN>().ok_or_else(damaged)?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = key.cipher.open_in_place(nonce, Aad::from(context), body);
        Ok(plain.map_err(|_| damaged())?.to_vec())
    }

    pub(crate) fn reseal(&self, sealed: &str, context: &str) -> Result<String> {
        if self.is_newest(sealed) {
            return Ok(sealed.to_owned());
        }
        // The mask must outlive the key, and older readers take no new field, so the nonce carries
        // it. The id is as random as the bytes that it replaces, and stands for one plain text.
        let id = u64::from_str_radix(&mask_id(sealed), 16).unwrap_or_default().to_be_bytes();
        let (mut nonce, start) = (random(), [&id[8 - MASK_ID_BYTES..], CARRIES_ID].concat());
        nonce[..start.len()].copy_from_slice(&start);
        self.seal_with(nonce, &self.open(sealed, context)?, context)
    }

    pub(crate) fn is_newest(&self, sealed: &str) -> bool {
        parts(sealed).is_some_and(|(id, _)| Some(id) == self.newest_id())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|key| &key.id)).finish()
    }
}

/// Made from the secret's first ciphertext, so it says that a secret changed and nothing of its
/// value.
pub(super) fn mask_id(sealed: &str) -> String {
    let body = parts(sealed).and_then(|(_, body)| BASE64_URL_SAFE_NO_PAD.decode(body).ok());
    match body.as_ref().and_then(|body| body.split_at_checked(MASK_ID_BYTES)) {
        Some((id, rest)) if rest.starts_with(CARRIES_ID) => {
            id.iter().map(|byte| format!("{byte:02x}")).collect()
        }
        _ => first_mask_id(sealed),
    }
}

/// The id of a secret that was never sealed again, which is also all that version 0.1.0 shows.
pub(super) fn first_mask_id(sealed: &str) -> String {
    layout::digest(sealed.as_bytes())[..2 * MASK_ID_BYTES].to_owned()
}

fn parts(sealed: &str) -> Option<(&str, &str)> {
    sealed.strip_prefix(VERSION)?.strip_prefix('.')?.split_once('.')
}

/// 256 random bits that are safe in a URL and a header.
pub(crate) fn random_text() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random bytes");
    bytes
}
