//! Values that come from a file or from stdin.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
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

/// Reads a line of stdin. A terminal gets a prompt, and does not show what is typed.
pub fn read_password() -> Result<String> {
    let terminal = tcgetattr(io::stdin()).ok();
    if let Some(mut hidden) = terminal.clone() {
        hidden.local_flags.remove(LocalFlags::ECHO);
        hidden.local_flags.insert(LocalFlags::ECHONL);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &hidden)?;
        let _ = write!(io::stderr(), "Password: ");
    }
    let line = io::stdin().lines().next().transpose();
    if let Some(usual) = terminal {
        tcsetattr(io::stdin(), SetArg::TCSANOW, &usual)?;
    }
    Ok(line?.unwrap_or_default().trim_start_matches('\u{feff}').to_owned())
}
