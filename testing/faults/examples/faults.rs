//! One fault run. `testing/README.md` says what it needs and what it checks.

use clap::Parser;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    zabra_faults::run(zabra_faults::Plan::parse()).await
}
