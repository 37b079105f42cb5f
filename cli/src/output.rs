//! Results go to stdout, one per line, as text or JSON. Failures go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::ProgressBar;
use serde::Serialize;

/// The status that a shell reports for a program ended by SIGPIPE.
const READER_GONE: u8 = 141;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print each result as one line of JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints one result: `text`, or `value` under `--json`.
    pub fn print(self, text: impl Display, value: impl Serialize) -> Result<()> {
        if self.json { json(value) } else { line(text) }
    }

    /// Prints `value` under `--json`, for a command that otherwise succeeds silently.
    pub fn confirm(self, value: impl Serialize) -> Result<()> {
        if self.json { json(value) } else { Ok(()) }
    }
}

/// Prints one line of text. Unlike `println!`, it does not panic when the reader has gone.
pub fn line(text: impl Display) -> Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

/// Prints one line of JSON.
pub fn json(value: impl Serialize) -> Result<()> {
    line(serde_json::to_string(&value)?)
}

/// Prints bytes as they are, and flushes.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).context("cannot write to stdout")
}

/// Says on stderr that a long step is under way: by a spinner until the result is dropped or,
/// where stderr is not a terminal, by a line of log.
pub fn progress(step: &str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(step.to_owned());
    if spinner.is_hidden() {
        tracing::info!("{step}");
    } else {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

/// Rows under a heading, in columns as wide as their longest cell.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Unix milliseconds in RFC 3339. What that cannot express is shown as its last second.
pub fn time(millis: u64) -> impl Display {
    const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis).min(END_OF_9999))
}

/// A value in JSON, to be flattened into an object: `data` if it is text, else `data_base64`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Data<'a> {
    #[serde(rename = "data")]
    Text(&'a str),
    #[serde(rename = "data_base64")]
    Binary(String),
}

impl<'a> Data<'a> {
    pub fn new(value: &'a [u8]) -> Self {
        str::from_utf8(value)
            .map_or_else(|_| Self::Binary(BASE64_STANDARD.encode(value)), Self::Text)
    }
}

/// Tells the user why a command failed, and gives the status to exit with.
pub fn report(error: &anyhow::Error) -> ExitCode {
    report_by(error, |message| _ = writeln!(io::stderr(), "error: {message}"))
}

/// As [`report`], by a line of log.
pub fn report_in_log(error: &anyhow::Error) -> ExitCode {
    report_by(error, |message| tracing::error!("{message}"))
}

fn report_by(error: &anyhow::Error, tell: impl FnOnce(&str)) -> ExitCode {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if kind == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::from(READER_GONE);
    }
    let mut message = error.to_string();
    // Many errors already quote their source.
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    tell(message.trim_end());
    ExitCode::FAILURE
}
