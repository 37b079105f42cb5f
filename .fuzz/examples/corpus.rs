//! Fills `.fuzz/corpus/` with well-formed inputs, so that fuzzing starts inside each format.

use std::path::Path;
use std::{fs, io};

use fastrand::Rng;
use zabra_fuzz::samples;

fn main() -> io::Result<()> {
    write("frames", samples::frames)?;
    write("log_file", samples::log_file)?;
    write("log_records", samples::entries)?;
    write("snapshot", samples::snapshot)?;
    write("apply", samples::entries)
}

fn write(target: &str, sample: fn(&mut Rng) -> Vec<u8>) -> io::Result<()> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&directory)?;
    (0..64).try_for_each(|seed| {
        fs::write(directory.join(format!("sample-{seed}")), sample(&mut Rng::with_seed(seed)))
    })
}
