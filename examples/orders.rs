//! An order service that needs no database for its IDs. Any number of copies can run.
//!
//! ```text
//! cargo run --example orders -- 127.0.0.1:3000
//! curl 127.0.0.1:3000/orders --json '{"item": "tea"}'
//! ```

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use zabra_id::{Layout, Segment, Snowflake};

/// Generators are cheap to clone, so they go straight into the router's state.
#[derive(Clone)]
struct Ids {
    keys: Snowflake,
    numbers: Segment,
}

#[derive(Deserialize)]
struct NewOrder {
    item: String,
}

#[derive(Serialize)]
struct Order {
    /// The primary key: ordered by time, and small enough for a browser's numbers.
    id: u64,
    /// The short number that a customer reads out on the phone.
    number: u64,
    item: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".to_owned());
    let client = zabra_quic::connect(&servers).await?;
    let ids = Ids {
        keys: Snowflake::new(&client, "orders").layout(Layout::JAVASCRIPT),
        // The database that numbered orders until now stopped short of this.
        numbers: Segment::new(&client, "orders").start_at(100_000),
    };

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("taking orders at http://{}/orders", listener.local_addr()?);
    let router = Router::new().route("/orders", post(place_order)).with_state(ids);
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, router).with_graceful_shutdown(stop).await?;
    client.close().await;
    Ok(())
}

async fn place_order(
    State(ids): State<Ids>,
    Json(new): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), (StatusCode, String)> {
    let unavailable = |error: zabra_id::Error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string());
    let id = ids.keys.next().await.map_err(unavailable)?;
    let number = ids.numbers.next().await.map_err(unavailable)?;
    Ok((StatusCode::CREATED, Json(Order { id, number, item: new.item })))
}
