//! Fills a folder with well-formed inputs, so that fuzzing starts inside each format.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use fastrand::Rng;
// A build with coverage calls hooks that only libFuzzer defines.
#[cfg(feature = "libfuzzer")]
use libfuzzer_sys as _;
use zabra_fuzz::samples;

const KEY_STORES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../transport-quic/tests/quic/stores");
const SASL: [&str; 3] = [
    r#"Server { a.B required user_ann="s\101"; };"#,
    "RULE:[2:$1@$0](.*@X)s/@.*//g DEFAULT",
    r#"username="ann",realm="zk-sasl-md5",nonce="n",nc=00000001,cnonce="c",digest-uri="zookeeper/zk-sasl-md5",response=00"#,
];
/// In the form that the target takes: the format's number, a file, a zero and its overlay.
const CONFIG_FILES: [&str; 4] = [
    "\0a.b[0]=${c:d}\nc = \\u0041\\\n  e\n#---\nspring.profiles=a & !(b)\n\0c: 1\n",
    "\x01a: &x {b: [1, 0x1f, no]} # c\nd: *x\ne: |\n  ${a.b[0]}\n\0a:\n  b: !!str 'f'\ng: ~\n",
    "\x02a = 1 # b\n[c.d]\ne = { f = [1.5, \"g\"] }\n[[h]]\n\0c.d.e.f = 1979-05-27\n[i]\n",
    "\x03{\"a\": {\"b\": [1e3, null],}, // c\n \"d\": \"${a}\"}\0{\"a\": {\"e\": true}}",
];
const SECRETS: [&str; 5] = [
    "a=SECRET<<b>>\nc=secret<<<d>>e>>>\n",
    "SEALED<<a>> MASKED<<b>>",
    "\u{feff}# keys\n\n AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=\r\n",
    "00000000000000000000000000000000\nv1 []",
    r#"v1 [{"scope":"shop/default","release":1,"is_canary":false,"files":{"a.properties":"YT0x"}},
        {"scope":"shop/prod","release":2,"is_canary":true,"files":{"a.properties":"Yj0y"}}]"#,
];
const WORDS: [&str; 25] = [
    "digest:ann:aGFzaA==:rw",
    "shop/prod",
    "read:shop/*",
    "41/10/12@1288834974657",
    "3MiB",
    "4=[::1]:2888/b:2181/observer",
    "permit-of-3-0000000007",
    "/a/b",
    "0x1f",
    "shop/prod/app.yaml",
    "x509:CN=ann",
    "Orders-1.example.com.:80",
    "[fd00::7]:8080",
    "0a000007",
    "fd000000000000000000000000000007",
    "\x01\x02\x01\0\0\x01\x02",
    "-3-returned",
    "/zabra/queue/mail/dead",
    "/zabra/config/heads/shop/prod",
    "10.1.0.0/16",
    "Basic YW5uOnM=",
    "Apollo shop:c2lnbg==",
    // The values of the headers that `words` names, one to a line.
    "localhost:80\nhttp://localhost:80",
    "[::ffff:127.0.0.1]:80\n\nsame-origin",
    "127.0.0.1\nhttps://a.example\ncross-site\ndocument",
];

fn main() -> io::Result<()> {
    let corpus = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("name a folder"))?);
    write(&corpus.join("frames"), seeded(samples::frames))?;
    write(&corpus.join("log_file"), seeded(samples::log_file))?;
    write(&corpus.join("log_records"), seeded(samples::entries))?;
    write(&corpus.join("snapshot"), seeded(samples::snapshot))?;
    write(&corpus.join("apply"), seeded(samples::entries))?;
    write(&corpus.join("sasl"), SASL.map(Vec::from))?;
    write(&corpus.join("config_files"), CONFIG_FILES.map(Vec::from))?;
    write(&corpus.join("secrets"), SECRETS.map(Vec::from))?;
    write(&corpus.join("words"), WORDS.map(Vec::from))?;
    let stores = fs::read_dir(KEY_STORES)?.map(|file| fs::read(file?.path()));
    write(&corpus.join("key_store"), stores.collect::<io::Result<Vec<_>>>()?)
}

fn seeded(sample: fn(&mut Rng) -> Vec<u8>) -> impl Iterator<Item = Vec<u8>> {
    (0..64).map(move |seed| sample(&mut Rng::with_seed(seed)))
}

fn write(directory: &Path, inputs: impl IntoIterator<Item = Vec<u8>>) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut numbered = inputs.into_iter().enumerate();
    numbered.try_for_each(|(at, input)| fs::write(directory.join(format!("sample-{at}")), input))
}
