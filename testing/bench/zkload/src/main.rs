//! A cheap, server-neutral load generator for the ZooKeeper wire protocol.
//!
//! It runs on one thread, prints one JSON line, and exits non-zero if any reply was wrong.
//! Nodes it makes stay under `/zkload`, so point it at a disposable ensemble.

mod cli;
mod link;
mod report;
mod session;
mod setup;
mod wire;
mod workload;

use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = cli::Args::parse();
    let outcome = tokio::time::timeout(args.time_limit, workload::run(&args)).await;
    match outcome.unwrap_or_else(|_| Err(std::io::Error::other("--time-limit reached"))) {
        Ok(report) => {
            println!("{}", report.to_json(&args));
            if report.failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
        }
        Err(error) => {
            eprintln!("zkload: {error}");
            ExitCode::FAILURE
        }
    }
}
