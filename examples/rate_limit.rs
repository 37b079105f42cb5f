//! An HTTP service whose rate limit changes while it runs.
//!
//! ```sh
//! echo 'per_second = 2' | zabra config publish shop/prod/limits.toml -
//! cargo run --example rate_limit
//! echo 'per_second = 500' | zabra config publish shop/prod/limits.toml - --wait   # applied
//! echo 'per_second = 0' | zabra config publish shop/prod/limits.toml - --wait     # rejected
//! ```
//! Thanks to its cache it also starts while the ensemble is down.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use axum::http::StatusCode;
use axum::{Router, routing::get};
use serde::Deserialize;
use tokio::net::TcpListener;
use zabra_config::{Config, Watch};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    per_second: u32,
}

async fn watch_limits(config: Config) -> Result<Watch<Limits>> {
    let check = |limits: &Limits| match limits.per_second {
        0 => Err("per_second = 0 would refuse every request"),
        _ => Ok(()),
    };
    Ok(config.watch_checked("limits.toml", check).await?)
}

/// Counts the requests of the current second.
#[derive(Default)]
struct Window {
    second: u64,
    count: u32,
}

impl Window {
    fn admits(&mut self, second: u64, limits: &Limits) -> bool {
        if second != self.second {
            *self = Self { second, count: 0 };
        }
        let is_admitted = self.count < limits.per_second;
        self.count += u32::from(is_admitted);
        is_admitted
    }
}

fn shop(limits: Watch<Limits>, clock: impl Fn() -> u64 + Clone + Send + Sync + 'static) -> Router {
    let window = Arc::new(Mutex::new(Window::default()));
    let greet = move || async move {
        // `get` is a read from memory, so every request can ask.
        match window.lock().unwrap().admits(clock(), &limits.get()) {
            true => (StatusCode::OK, "welcome\n"),
            false => (StatusCode::TOO_MANY_REQUESTS, "slow down\n"),
        }
    };
    Router::new().route("/", get(greet))
}

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::var("ZABRA_SERVER").unwrap_or_else(|_| "127.0.0.1:2181".to_owned());
    let client = zabra_quic::Quic::from_env()?.client(&servers).connect_lazily()?;
    let cache = std::env::temp_dir().join("zabra-rate-limit");
    let mut limits = watch_limits(Config::new(&client, "shop/prod")?.cache_dir(cache)).await?;

    let (listener, start) = (TcpListener::bind("127.0.0.1:0").await?, Instant::now());
    println!(
        "serving http://{}/ at {} per second",
        listener.local_addr()?,
        limits.get().per_second
    );
    let shop = shop(limits.clone(), move || start.elapsed().as_secs());
    tokio::spawn(axum::serve(listener, shop).into_future());
    loop {
        tokio::select! {
            Some(limits) = limits.changed() => println!("now {} per second", limits.per_second),
            _ = tokio::signal::ctrl_c() => break,
        }
    }
    client.close().await;
    Ok(())
}

#[tokio::test]
async fn the_limit_follows_good_releases_only() -> Result<()> {
    use zabra_config::{Draft, Store, Terms};

    let ensemble = zabra_testkit::Ensemble::start(1).await;
    let (client, scope) = (ensemble.client().await, "shop/prod".parse()?);
    let publish = async |limit: u32| {
        let draft = Draft::new().put("limits.toml", format!("per_second = {limit}"));
        let store = Store::new(&client);
        let release = store.publish(&scope, &draft, &Terms::new()).await?.release;
        anyhow::Ok(
            store.wait(&scope, &release, zabra_testkit::PATIENCE).await?.has_applied(&release),
        )
    };
    publish(1).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let shop = shop(watch_limits(Config::new(&client, "shop/prod")?).await?, || 0);
    tokio::spawn(axum::serve(listener, shop).into_future());
    let http = reqwest::Client::builder().no_proxy().build()?;
    let status = async || http.get(&url).send().await.unwrap().status().as_u16();

    assert_eq!([status().await, status().await], [200, 429]);
    assert!(publish(2).await? && !publish(0).await?);
    assert_eq!([status().await, status().await], [200, 429]);
    Ok(())
}
