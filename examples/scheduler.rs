//! A scheduler that runs on several machines, of which only the master hands out work.
//!
//! Run it in several terminals, each with a name of its own, and stop the master to see another
//! take over: `cargo run --example scheduler -- alpha`.

use std::time::Duration;

use anyhow::Result;
use zabra_core::Client;
use zabra_election::{Election, Group, Term};

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".into());
    let name = std::env::args().nth(1).unwrap_or(format!("process-{}", std::process::id()));
    let client = zabra_quic::connect(&servers).await?;
    let outcome = tokio::select! {
        outcome = serve(&client, &name) => outcome,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    };
    // Closing hands over at once, rather than after the session timeout.
    client.close().await;
    outcome
}

async fn serve(client: &Client, name: &str) -> Result<()> {
    let workers = Group::new(client, "/examples/scheduler/workers");
    let _membership = workers.join(name).await?;
    let election = Election::new(client, "/examples/scheduler/master").value(name);
    tokio::select! {
        outcome = election.run(async |term| hand_out_work(term, &workers).await) => outcome?,
        outcome = report_masters(&election) => outcome,
    }
}

async fn hand_out_work(term: &Term, workers: &Group) -> Result<()> {
    let mut rosters = workers.observe().await?;
    while let Some(roster) = rosters.next().await {
        let names: Vec<_> =
            roster.members.iter().map(|member| String::from_utf8_lossy(&member.value)).collect();
        println!("term {}: sharing the jobs among {names:?}", term.token());
        // Workers that come or go meanwhile are dealt with together.
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

async fn report_masters(election: &Election) -> Result<()> {
    let mut standings = election.observe().await?;
    while let Some(standing) = standings.next().await {
        if let Some(master) = standing.master.filter(|_| !standing.is_stale) {
            println!("the master is {:?}", String::from_utf8_lossy(&master.value));
        }
    }
    Ok(())
}
