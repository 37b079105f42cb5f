//! Logs, which go to stderr as text or JSON.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const HEADING: &str = "Logging";

#[derive(clap::Args)]
pub struct LogArgs {
    /// What to log: a level, or a list such as `warn,zabra_core=debug`
    #[arg(long, env = "ZABRA_LOG", global = true, help_heading = HEADING)]
    #[arg(value_name = "FILTER", value_parser = filter)]
    log: Option<Targets>,
    /// How to write logs
    #[arg(long, env = "ZABRA_LOG_FORMAT", global = true, help_heading = HEADING)]
    #[arg(value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// [`Targets`] would take a misspelt level for a module's name, and then log nothing at all.
fn filter(text: &str) -> Result<Targets> {
    let parts: Vec<_> = text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    ensure!(
        parts.iter().all(|part| part.contains('=') || part.parse::<LevelFilter>().is_ok()),
        "write off, error, warn, info, debug or trace, or MODULE=LEVEL"
    );
    Ok(if parts.is_empty() { Targets::new() } else { parts.join(",").parse()? })
}

impl LogArgs {
    pub fn is_json(&self) -> bool {
        matches!(self.log_format, Format::Json)
    }

    /// `is_core_quiet` leaves out, by default, what servers and sessions say below a warning.
    pub fn install(&self, is_core_quiet: bool) {
        let mut filter = self.log.clone().unwrap_or_default();
        if filter.default_level().is_none() {
            filter = Targets::new()
                .with_default(Level::WARN)
                .with_targets([("zabra", Level::INFO), ("quinn", Level::ERROR)])
                .with_targets(is_core_quiet.then_some(("zabra_core", Level::WARN)))
                .with_targets(filter);
        }
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        // A closed stderr must not stop a server.
        let lines = lines.log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
    }
}
