//! The locks, on real ensembles.

mod cost;
mod faults;
mod mutex;
mod search;
mod shared;

use std::time::Duration;

use zabra_core::Client;
use zabra_lock::Mutex;
use zabra_testkit::eventually;

const PATH: &str = "/locks/orders";
/// For sessions that must outlast any stall of the machine.
const LONG: Duration = Duration::from_secs(30);
/// For sessions that a test lets expire.
const SHORT: Duration = Duration::from_secs(3);

async fn wait_for_line(client: &Client, length: usize) {
    let line = Mutex::new(client, PATH);
    let has_length = async || line.contenders().await.unwrap().len() == length;
    eventually(&format!("a line of {length}"), has_length).await;
}

async fn holders(client: &Client) -> Vec<bool> {
    let line = Mutex::new(client, PATH).contenders().await.unwrap();
    line.iter().map(|contender| contender.is_holder).collect()
}
