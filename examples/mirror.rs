//! Feature flags that are read on every request, with no request to the ensemble.
//!
//! Run it, and then `zabra create -p /shop/flags/free-shipping on`.

use std::time::Duration;

use zabra_mirror::Mirror;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".to_owned());
    let client = zabra_quic::connect(&servers).await?;
    let flags = Mirror::new(&client, "/shop/flags").await?;

    let mut updates = flags.updates();
    tokio::spawn(async move {
        while let Some(update) = updates.next().await {
            for change in update.changes {
                println!("{} is now {:?}", change.path, change.new.map(|flag| flag.data));
            }
        }
    });

    for order in 1.. {
        // One view for the whole order, so that flags changed together are seen together.
        let view = flags.view();
        let is_free = view.get("/shop/flags/free-shipping").is_some_and(|flag| flag.data == "on");
        let note = if view.is_stale() { " (by the last known flags)" } else { "" };
        println!("order {order} ships {}{note}", if is_free { "free" } else { "for 4.90" });
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
