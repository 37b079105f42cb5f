//! The keys that seal secrets, and their file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use crate::error::Flaw;
use crate::{Error, Result, layout, replace_file};

const KEY_BYTES: usize = 32;
const VERSION: &str = "v1";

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

    /// The result opens only with the same `context`, so it is of no use in another place.
    pub(crate) fn seal(&self, plain: &[u8], context: &str) -> Result<String> {
        let reason = "there is no key to seal a secret with; make one with \
                      `zabra config key new FILE`, and give that as the key file";
        let key = self.0.last().ok_or_else(|| Error::Key { reason: reason.to_owned() })?;
        let nonce = random::<NONCE_LEN>();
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
        self.seal(&self.open(sealed, context)?, context)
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
