//! A hyper client behind tower's balancer, which learns its endpoints from zabra.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::{Router, routing::get};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::balance::p2c::Balance;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::{Service as _, ServiceExt};
use zabra_naming::{Filter, Instance, Registration, Service};

async fn provide(greeter: &Service, name: &'static str) -> Result<Registration> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let instance = Instance::new(listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/name", get(name))).into_future());
    Ok(greeter.register(instance).await?)
}

async fn run(servers: &str) -> Result<()> {
    let client = zabra_quic::connect(servers).await?;
    let greeter = Service::new(&client, "tower-greeter");

    let http = HttpClient::builder(TokioExecutor::new()).build_http();
    let endpoints = greeter.resolve(Filter::new()).await?.discover(move |instance| {
        let origin = format!("http://{}", instance.address);
        http.clone().map_request(move |path: &str| {
            Request::get(format!("{origin}{path}")).body(Body::empty()).expect("a valid URL")
        })
    });
    let endpoints = PendingRequestsDiscover::new(endpoints, CompleteOnResponse::default());
    let mut balance = Balance::new(endpoints);

    // Calls in rounds until one round is answered by just these providers.
    let mut call_until = async |expected: &[&str]| loop {
        let mut names = BTreeSet::new();
        for _ in 0..20 {
            let ready = balance.ready().await.map_err(|error| anyhow!(error))?;
            let reply = ready.call("/name").await.map_err(|error| anyhow!(error))?;
            names.insert(to_bytes(Body::new(reply.into_body()), 100).await?);
        }
        if names.iter().eq(expected) {
            println!("answered by {}", expected.join(" and "));
            return anyhow::Ok(());
        }
    };

    let a = provide(&greeter, "a").await?;
    call_until(&["a"]).await?;
    let b = provide(&greeter, "b").await?;
    call_until(&["a", "b"]).await?;
    a.drain(Duration::from_millis(100)).await?;
    call_until(&["b"]).await?;
    b.deregister().await?;
    client.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run(&std::env::var("ZABRA_SERVER").unwrap_or("127.0.0.1:2181".to_owned())).await
}

#[tokio::test]
async fn calls_follow_the_providers() {
    let ensemble = zabra_testkit::Ensemble::start(1).await;
    zabra_testkit::soon("the example's end", run(&ensemble.addresses())).await.unwrap();
}
