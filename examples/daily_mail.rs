//! Several workers wake for the daily order mail, and exactly one sends it.
//!
//! The lock makes them take turns, and a node remembers the last day that was done. Run this
//! twice, or in several terminals at once: the mail still goes out once a day.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use zabra_core::{Client, Error, Op};
use zabra_lock::Mutex;

const LAST_DAY: &str = "/examples/daily-mail/last-day";

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".into());
    let today = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / (24 * 3600);
    let mut workers = JoinSet::new();
    for worker in 1..=5 {
        // Each has a session of its own, as separate machines would.
        let client = zabra_quic::connect(&servers).await?;
        workers.spawn(async move {
            let outcome = send_once(&client, worker, today).await;
            client.close().await;
            outcome
        });
    }
    workers.join_all().await.into_iter().collect()
}

async fn send_once(client: &Client, worker: u32, today: u64) -> Result<()> {
    let guard = Mutex::new(client, "/examples/daily-mail/lock").lock().await?;
    let record = match client.get(LAST_DAY).await {
        Ok(last) if str::from_utf8(&last.data)?.parse::<u64>()? >= today => {
            println!("worker {worker}: today's mail has gone out already");
            return Ok(guard.release().await?);
        }
        Ok(_) => Op::set(LAST_DAY, today.to_string()),
        Err(Error::NoNode { .. }) => Op::create(LAST_DAY, today.to_string()),
        Err(error) => return Err(error.into()),
    };
    tokio::select! {
        () = send_mail(worker, today) => {}
        () = guard.lost() => bail!("worker {worker} lost the lock, and leaves the mail to the next"),
    }
    guard.multi([record]).await?;
    Ok(guard.release().await?)
}

/// A worker can die between sending and recording. An id made from the day lets the mail system
/// drop the second copy that the next worker then sends.
async fn send_mail(worker: u32, day: u64) {
    tokio::time::sleep(Duration::from_millis(100)).await;
    println!("worker {worker}: sent the order mail, with the id orders-{day}");
}
