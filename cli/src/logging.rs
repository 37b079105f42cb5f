//! Logs, which go to stderr as text or JSON.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const HEADING: &str = "Logging";

#[derive(clap::Args)]
pub struct LogArgs {
    /// What to log: a level, or a list such as `warn,zabra_core=debug`
    #[arg(long, env = "ZABRA_LOG", global = true, help_heading = HEADING)]
    #[arg(value_name = "FILTER")]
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

impl LogArgs {
    /// `core_level` is the default for what servers and sessions log.
    pub fn install(self, core_level: Level) {
        let filter = self.log.unwrap_or_else(|| {
            let levels =
                [("zabra", Level::INFO), ("zabra_core", core_level), ("quinn", Level::ERROR)];
            Targets::new().with_default(Level::WARN).with_targets(levels)
        });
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
