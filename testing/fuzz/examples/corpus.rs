//! Fills a folder with well-formed inputs, so that fuzzing starts inside each format.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use fastrand::Rng;
use zabra_fuzz::samples;

fn main() -> io::Result<()> {
    let corpus = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("name a folder"))?);
    write(&corpus.join("frames"), samples::frames)?;
    write(&corpus.join("log_file"), samples::log_file)?;
    write(&corpus.join("log_records"), samples::entries)?;
    write(&corpus.join("snapshot"), samples::snapshot)?;
    write(&corpus.join("apply"), samples::entries)
}

fn write(directory: &Path, sample: fn(&mut Rng) -> Vec<u8>) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    (0..64).try_for_each(|seed| {
        fs::write(directory.join(format!("sample-{seed}")), sample(&mut Rng::with_seed(seed)))
    })
}
