//! Workers book invoices from a queue. Each is added to the total exactly once, although one
//! fails at first, and one that can never be booked ends as a dead letter.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use zabra_core::Op;
use zabra_queue::{Item, Queue};

#[derive(Serialize, Deserialize)]
struct Invoice {
    customer: String,
    cents: i64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".into());
    let client = zabra_quic::connect(&servers).await?;
    let total = client.create("/examples/invoices/total-", "").sequential().with_parents();
    let total = total.ephemeral().await?.path;

    let queue = Queue::new(&client, "example-invoices").max_attempts(3);
    let invoice = |customer: &str, cents| Item::json(&Invoice { customer: customer.into(), cents });
    let (urgent, garbled) = (invoice("urgent", 9900)?.priority(10), Item::new("not an invoice"));
    queue.put_all([invoice("usual", 1250)?, invoice("busy", 400)?, garbled, urgent]).await?;

    let mut workers = JoinSet::new();
    for worker in 1..=2 {
        workers.spawn(book(worker, queue.clone(), total.clone()));
    }
    workers.join_all().await.into_iter().collect::<Result<()>>()?;

    println!("total: {} cents", client.add(&total, 0).await?);
    for letter in queue.dead_letters(10).await? {
        println!("dead letter: {:?}", String::from_utf8_lossy(&letter.data));
    }
    queue.purge_dead_letters().await?;
    client.close().await;
    Ok(())
}

/// Works until the queue has been quiet for two seconds.
async fn book(worker: u32, queue: Queue, total: String) -> Result<()> {
    while let Ok(delivery) = tokio::time::timeout(Duration::from_secs(2), queue.take()).await {
        let mut delivery = delivery?;
        match delivery.json::<Invoice>() {
            Err(_) => delivery.reject().await?,
            Ok(invoice) if invoice.customer == "busy" && delivery.attempt() == 1 => {
                println!("worker {worker}: {} is not answering; later", invoice.customer);
                delivery.give_back_after(Duration::from_millis(200)).await?;
            }
            Ok(invoice) => {
                delivery.ack_with([Op::add(&total, invoice.cents)]).await?;
                println!("worker {worker}: booked {} for {}", invoice.cents, invoice.customer);
            }
        }
    }
    Ok(())
}
