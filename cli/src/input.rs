//! Values that come from a file or from stdin.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zabra_core::limits::MAX_VALUE_BYTES;

/// Reads `file`, or stdin if it is `-`, refusing more than a node can hold.
pub fn read_value(file: &Path) -> Result<Vec<u8>> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
        let mut value = Vec::new();
        source.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?;
        Ok(value)
    };
    let value = read().with_context(|| format!("cannot read {file:?}"))?;
    ensure!(
        value.len() <= MAX_VALUE_BYTES,
        "{file:?} is over the limit of {MAX_VALUE_BYTES} bytes for a value; store less"
    );
    Ok(value)
}
