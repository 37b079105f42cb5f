//! The server's side of DIGEST-MD5, as RFC 2831 has it, for authentication alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::{SUPER_USER, Step};

/// ZooKeeper's servers and clients have these built in.
const REALM: &str = "zk-sasl-md5";
const SERVICE: &str = "zookeeper/zk-sasl-md5";
/// The RFC's bound.
const MAX_RESPONSE_BYTES: usize = 4096;
const MALFORMED: &str = "its DIGEST-MD5 response is malformed";

/// One client's login.
pub struct Exchange {
    users: Arc<BTreeMap<String, String>>,
    realm: &'static str,
    service: &'static str,
    nonce: String,
    has_challenged: bool,
}

impl Exchange {
    /// A login as one of `users`, which maps names to passwords.
    ///
    /// # Errors
    /// If the system gives no randomness.
    pub fn new(users: Arc<BTreeMap<String, String>>) -> Result<Self, String> {
        let mut nonce = [0; 30];
        getrandom::fill(&mut nonce).map_err(|error| format!("no randomness: {error}"))?;
        let nonce = BASE64_STANDARD.encode(nonce);
        Ok(Self { users, realm: REALM, service: SERVICE, nonce, has_challenged: false })
    }

    /// Answers the client's next token.
    ///
    /// # Errors
    /// The cause of a refusal, which holds no secret.
    pub fn step(&mut self, token: &[u8]) -> Result<Step, String> {
        if std::mem::replace(&mut self.has_challenged, true) {
            return self.verify(token);
        }
        if !token.is_empty() {
            return Err("it began another mechanism than DIGEST-MD5, such as Kerberos".to_owned());
        }
        let Self { realm, nonce, .. } = self;
        let challenge = format!(
            r#"realm="{realm}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#
        );
        Ok(Step::Challenge(challenge.into()))
    }

    fn verify(&self, token: &[u8]) -> Result<Step, String> {
        let fields = Some(token).filter(|token| token.len() <= MAX_RESPONSE_BYTES);
        let fields = fields.and_then(directives).ok_or(MALFORMED)?;
        let field = |name: &str| fields.get(name).map(Vec::as_slice).ok_or(MALFORMED);
        let (realm, service) = (field("realm").unwrap_or_default(), field("digest-uri")?);
        if field("nonce")? != self.nonce.as_bytes()
            || field("nc")? != b"00000001"
            || field("qop").is_ok_and(|protection| protection != b"auth")
            || realm != self.realm.as_bytes()
            || !service.eq_ignore_ascii_case(self.service.as_bytes())
        {
            return Err(
                "its DIGEST-MD5 response does not answer this server's challenge".to_owned()
            );
        }
        let user = field("username")?;
        // Some clients send UTF-8 without saying so.
        let latin1 = |_| user.iter().copied().map(char::from).collect();
        let name = String::from_utf8(user.to_vec()).unwrap_or_else(latin1);
        // An unknown name is not logged, since it may be a password in the wrong place.
        let password = self.users.get(&name).ok_or("its user is not in the JAAS file")?;
        let (client_nonce, given) = (field("cnonce")?, field("response")?);

        // The RFC hashes text as Latin-1 where it can, and some clients hash it as UTF-8.
        let spellings: [fn(&str) -> Vec<u8>; 2] = [latin1_if_possible, |text| text.into()];
        for spell in spellings {
            let (secret, nonce) =
                (hash(&[&spell(&name), realm, &spell(password)]), self.nonce.as_bytes());
            let mut session = vec![&secret[..], nonce, client_nonce];
            session.extend(field("authzid"));
            let key = hex(hash(&session));
            let proof = |method: &[u8]| {
                let request = hex(hash(&[method, service]));
                hex(hash(&[&key, nonce, b"00000001", client_nonce, b"auth", &request]))
            };
            if proof(b"AUTHENTICATE").ct_eq(given).into() {
                let token = Some([b"rspauth=", &proof(b"")[..]].concat());
                return Ok(Step::Proved { is_super: name == SUPER_USER, name, token });
            }
        }
        Err(format!("the password for {name:?} is wrong"))
    }
}

fn latin1_if_possible(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

fn hash(parts: &[&[u8]]) -> [u8; 16] {
    Md5::digest(parts.join(&b':')).into()
}

fn hex(hash: [u8; 16]) -> Vec<u8> {
    format!("{:032x}", u128::from_be_bytes(hash)).into()
}

/// Reads `key=value` and `key="value"`, with commas between. No key may come twice.
fn directives(mut rest: &[u8]) -> Option<BTreeMap<String, Vec<u8>>> {
    let mut fields = BTreeMap::new();
    loop {
        while let [b',' | b' ' | b'\t' | b'\r' | b'\n', later @ ..] = rest {
            rest = later;
        }
        if rest.is_empty() {
            return Some(fields);
        }
        let (key, value) = rest.split_at(rest.iter().position(|&byte| byte == b'=')?);
        let key = str::from_utf8(key.trim_ascii()).ok()?.to_ascii_lowercase();
        let (value, later) = value_of(value[1..].trim_ascii_start())?;
        if fields.insert(key, value).is_some() {
            return None;
        }
        rest = later;
    }
}

fn value_of(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let Some(quoted) = text.strip_prefix(b"\"") else {
        let end = text.iter().position(|&byte| byte == b',').unwrap_or(text.len());
        return Some((text[..end].trim_ascii().to_vec(), &text[end..]));
    };
    let (mut bytes, mut value) = (quoted.iter(), Vec::new());
    loop {
        match bytes.next()? {
            b'"' => return Some((value, bytes.as_slice())),
            b'\\' => value.push(*bytes.next()?),
            &byte => value.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The example in section 4 of RFC 2831.
    const RESPONSE: &str = r#"charset=utf-8,username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",nc=00000001,cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com",response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;

    fn answer(password: &str, response: &[u8]) -> Result<Step, String> {
        let mut exchange = Exchange {
            users: Arc::new([("chris".to_owned(), password.to_owned())].into()),
            realm: "elwood.innosoft.com",
            service: "imap/elwood.innosoft.com",
            nonce: "OA6MG9tEQGm2hh".to_owned(),
            has_challenged: true,
        };
        exchange.step(response)
    }

    #[test]
    fn the_example_of_the_rfc_logs_in() {
        let token = Some(b"rspauth=ea40f60335c427b5527b84dbabcdfffd".to_vec());
        let proved = Step::Proved { name: "chris".to_owned(), is_super: false, token };
        assert_eq!(answer("secret", RESPONSE.as_bytes()).unwrap(), proved);
    }

    #[test]
    fn a_refusal_names_its_cause() {
        assert!(answer("other", RESPONSE.as_bytes()).unwrap_err().contains("is wrong"));
        for (from, to, cause) in [
            ("chris", "mallory", "not in the JAAS file"),
            ("OA6MG9", "replay", "does not answer"),
            ("qop=auth", "qop=auth-conf", "does not answer"),
            ("qop=auth", "username=super", "malformed"),
            ("qop=auth", &format!("x={}", "y".repeat(4096)), "malformed"),
            ("d388dad90d4bbd760a152321f2143af7", "", "is wrong"),
        ] {
            let error = answer("secret", RESPONSE.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn no_two_challenges_are_alike() {
        let challenge = || Exchange::new(Arc::default()).unwrap().step(b"").unwrap();
        assert_ne!(challenge(), challenge());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_mangled_response_passes_for_another_password(
            edits in prop::collection::vec(
                (0..RESPONSE.len(), prop::sample::select(&b"\\\",= 0\xff"[..])),
                1..4,
            ),
            length in 0..2 * RESPONSE.len(),
        ) {
            let mut response = RESPONSE.as_bytes().to_vec();
            edits.into_iter().for_each(|(at, byte)| response[at] = byte);
            response.truncate(length);
            prop_assert!(answer("other", &response).is_err());
        }
    }
}
