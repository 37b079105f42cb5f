//! Shards rebuild an index in phases. None starts until a migration is over, and none begins a
//! phase until all have finished the one before.

use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use zabra_barrier::{Barrier, DoubleBarrier};
use zabra_core::Client;

const SHARDS: u32 = 3;
const MIGRATION: &str = "/examples/reindex/migration";

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".into());
    let client = zabra_quic::connect(&servers).await?;
    let migration = Barrier::new(&client, MIGRATION);
    migration.raise().await?;

    let mut shards = JoinSet::new();
    for shard in 1..=SHARDS {
        // Each has a session of its own, as separate machines would.
        let client = zabra_quic::connect(&servers).await?;
        shards.spawn(async move {
            let outcome = rebuild(&client, shard).await;
            client.close().await;
            outcome
        });
    }
    println!("the migration is over");
    migration.lower().await?;
    client.close().await;
    shards.join_all().await.into_iter().collect()
}

async fn rebuild(client: &Client, shard: u32) -> Result<()> {
    Barrier::new(client, MIGRATION).wait().await?;
    let phases = DoubleBarrier::new(client, "/examples/reindex/phases", SHARDS);
    for phase in ["scanned", "merged", "switched"] {
        let round = phases.enter().await?;
        tokio::time::sleep(Duration::from_millis(50) * shard).await;
        println!("{phase}: shard {shard}");
        // This fails if another shard died in this phase.
        round.leave().await?;
    }
    Ok(())
}
