//! `zabra completions`.

use anyhow::Result;
use clap::CommandFactory;

use crate::output;

/// Print the completion script for a shell
#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete for
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub async fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "zabra", &mut script);
        output::bytes(&script)
    }
}
