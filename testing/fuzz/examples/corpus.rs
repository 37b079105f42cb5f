//! Fills a folder with well-formed inputs, so that fuzzing starts inside each format.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use fastrand::Rng;
use zabra_fuzz::samples;

const KEY_STORES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../transport-quic/tests/quic/stores");
const SASL: [&str; 3] = [
    r#"Server { a.B required user_ann="s\101"; };"#,
    "RULE:[2:$1@$0](.*@X)s/@.*//g DEFAULT",
    r#"username="ann",realm="zk-sasl-md5",nonce="n",nc=00000001,cnonce="c",digest-uri="zookeeper/zk-sasl-md5",response=00"#,
];

fn main() -> io::Result<()> {
    let corpus = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("name a folder"))?);
    write(&corpus.join("frames"), seeded(samples::frames))?;
    write(&corpus.join("log_file"), seeded(samples::log_file))?;
    write(&corpus.join("log_records"), seeded(samples::entries))?;
    write(&corpus.join("snapshot"), seeded(samples::snapshot))?;
    write(&corpus.join("apply"), seeded(samples::entries))?;
    write(&corpus.join("sasl"), SASL.map(Vec::from))?;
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
