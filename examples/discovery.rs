//! A client calls three HTTP providers without pause, while one drains and leaves, one joins, and
//! the ensemble's leader is killed. No request is retried, and none may fail.
//!
//! It starts an ensemble of its own, so as to have a leader to kill.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use axum::{Router, routing::get};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use zabra_naming::{Balancer, Filter, Instance, Registration, Service, Strategy};
use zabra_testkit::Ensemble;

/// How many calls each provider has answered.
type Tally = HashMap<String, u32>;

struct Provider {
    registration: Registration,
    /// Dropping it closes the port.
    _serving: oneshot::Sender<()>,
}

async fn provide(ensemble: &Ensemble, name: &'static str) -> Result<Provider> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let instance = Instance::new(listener.local_addr()?);
    let (serving, stopped) = oneshot::channel();
    let server = axum::serve(listener, Router::new().route("/", get(name)));
    tokio::spawn(server.with_graceful_shutdown(async { drop(stopped.await) }).into_future());

    let registration = Service::new(&ensemble.client().await, "greeter").register(instance).await?;
    Ok(Provider { registration, _serving: serving })
}

/// Returns only if a call fails.
async fn call_without_pause(balancer: &Balancer, tally: &watch::Sender<Tally>) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    loop {
        let pick = balancer.pick()?;
        let reply = http.get(format!("http://{}/", pick.address)).send().await?;
        let name = reply.error_for_status()?.text().await?;
        tally.send_modify(|tally| *tally.entry(name).or_default() += 1);
    }
}

/// Waits until each of `names` has answered another 50 calls.
async fn keep_answering(tally: &watch::Sender<Tally>, names: &[&str]) -> Result<()> {
    let count = |tally: &Tally, name: &str| tally.get(name).copied().unwrap_or(0);
    let before = tally.borrow().clone();
    let have_answered =
        |now: &Tally| names.iter().all(|name| count(now, name) >= count(&before, name) + 50);
    tally.subscribe().wait_for(have_answered).await?;
    println!("  {} answer", names.join(", "));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let ensemble = Ensemble::start(3).await;
    let a = provide(&ensemble, "a").await?;
    let _others = [provide(&ensemble, "b").await?, provide(&ensemble, "c").await?];

    let resolver = Service::new(&ensemble.client().await, "greeter").resolve(Filter::new()).await?;
    let balancer = Balancer::new(&resolver, Strategy::RoundRobin);
    let tally = watch::Sender::default();

    let upheaval = async {
        println!("three providers are up");
        keep_answering(&tally, &["a", "b", "c"]).await?;

        println!("a drains and leaves");
        a.registration.drain(Duration::from_secs(3)).await?;
        drop(a._serving);
        keep_answering(&tally, &["b", "c"]).await?;

        println!("the leader is killed, and d joins");
        ensemble.stop(ensemble.leader().await).await;
        let d = provide(&ensemble, "d").await?;
        keep_answering(&tally, &["b", "c", "d"]).await?;
        anyhow::Ok(d)
    };
    tokio::select! {
        failure = call_without_pause(&balancer, &tally) => failure?,
        done = upheaval => drop(done?),
    }
    println!("{} requests, and none failed", tally.borrow().values().sum::<u32>());
    Ok(())
}

#[test]
fn no_request_fails() {
    main().unwrap();
}
