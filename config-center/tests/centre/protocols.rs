use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use ring::hmac;
use serde_json::{Value, json};
use zabra_config::{Audience, Draft, Keys, Terms, Token};
use zabra_testkit::eventually;

use crate::support::{Centre, Web, prod, send};

const CONFIGS: &str = "/configs/shop/prod/application";

fn properties(text: &str) -> Draft {
    Draft::new().put("application.properties", text)
}

async fn poll(web: &Web, seen: i64) -> Value {
    let list = json!([{"namespaceName": "application", "notificationId": seen}]).to_string();
    let query = [("appId", "shop"), ("cluster", "prod"), ("notifications", &list)];
    send(web.request(Method::GET, "/notifications/v2").query(&query)).await.1[0]["notificationId"]
        .take()
}

#[tokio::test]
async fn apollo_clients_read_and_are_notified() {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    assert_eq!(web.get(CONFIGS).await.0, 404);
    assert_eq!(web.get("/notifications/v2?appId=shop&cluster=prod&notifications=[]").await.0, 400);
    centre.publish("shop/default", properties("a=1\nb=商店").put("db.json", "{}")).await;
    assert_eq!((poll(&web, -1).await, poll(&web, 0).await), (json!(1), json!(1)));

    let (id, _) = tokio::join!(poll(&web, 1), centre.publish("shop/prod", properties("a=2")));
    let read = web.get("/configs/shop/prod/Application").await.1;
    assert_eq!((id, &read["namespaceName"]), (json!(2), &json!("Application")));
    assert_eq!(read["configurations"], json!({"a": "2", "b": "商店"}));
    assert_eq!(
        web.get(&format!("{CONFIGS}?releaseKey={}", read["releaseKey"].as_str().unwrap())).await.0,
        304
    );
    assert_eq!(web.get("/configfiles/json/shop/prod/db.json").await.1, json!({"content": "{}"}));
    assert_eq!(web.get("/configfiles/shop/prod/application.properties").await.1, "a=2\nb=商店\n");
    assert_eq!(web.get("/services/config").await.1[0]["homepageUrl"], format!("{}/", web.url));
    assert_eq!(poll(&web, 99).await, 2, "a client that outlived a restore is told to read again");

    let audience = Audience::new().label("beta").address("10.0.0.7");
    centre.publish("shop/prod", properties("a=3").canary(audience)).await;
    for (query, a) in [("label=beta", "3"), ("ip=10.0.0.7", "3"), ("ip=10.0.0.8&label=", "2")] {
        assert_eq!(web.get(&format!("{CONFIGS}?{query}")).await.1["configurations"]["a"], a);
    }
    let (scope, terms) = (prod(), Terms::new());
    assert_eq!(tokio::join!(poll(&web, 3), centre.store.abort(&scope, &terms)).0, 4);
    eventually("the clients to be listed", async || {
        let instances = centre.store.rollout(&scope).await.unwrap().instances;
        instances
            .iter()
            .any(|it| it.receipt.protocol == "apollo" && it.receipt.instance.name == "10.0.0.7")
    })
    .await;
}

#[tokio::test]
async fn a_service_that_may_lag_never_says_that_nothing_changed() {
    let centre = Centre::start(1).await;
    let (client, cable) = centre.ensemble.severable_client(zabra_testkit::PATIENCE).await;
    let web = Web::start(&client, Keys::default()).await;
    centre.publish("shop/prod", properties("a=1")).await;
    let again = format!(
        "{CONFIGS}?releaseKey={}",
        web.get(CONFIGS).await.1["releaseKey"].as_str().unwrap()
    );
    cable.cut();
    centre.publish("shop/prod", properties("a=2")).await;
    assert_eq!(web.get(&again).await.0, 503);
    assert_eq!(
        web.get(CONFIGS).await.1["configurations"]["a"],
        "1",
        "a new client can still start"
    );
    cable.mend();
    eventually("the release", async || web.get(&again).await.1["configurations"]["a"] == "2").await;
}

#[tokio::test]
async fn apollo_signatures_are_checked() {
    let (mut centre, keys) = (Centre::start(1).await, Keys::generate());
    centre.lock().await;
    centre.publish("shop/prod", properties("a=1")).await;
    let token = Token::new("java").grant("read:shop/prod".parse().unwrap()).apollo();
    let token = centre.store.clone().keys(keys.clone()).create_token(token).await.unwrap();
    let web = Web::start(&centre.client, keys).await;
    let status = async |secret: &str, age: u128, path: &str| {
        let time = UNIX_EPOCH.elapsed().unwrap().as_millis() - age;
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
        let signature =
            BASE64_STANDARD.encode(hmac::sign(&key, format!("{time}\n{path}").as_bytes()));
        let request = web.request(Method::GET, path).header("timestamp", time.to_string());
        send(request.header("authorization", format!("Apollo shop:{signature}"))).await.0
    };
    assert_eq!(status(&token, 0, &format!("{CONFIGS}?ip=10.0.0.1")).await, 200);
    assert_eq!(status(&token, 120_000, CONFIGS).await, 401);
    assert_eq!(status("java:wrong", 0, CONFIGS).await, 401);
    assert_eq!(status(&token, 0, "/configs/shop/dev/application").await, 403);
}

#[tokio::test]
async fn spring_clients_get_sources_in_springs_order() {
    let mut centre = Centre::start(1).await;
    let root = centre.lock().await;
    let web = Web::start(&centre.client, Keys::default()).await;
    centre.publish("application/default", properties("team=all")).await;
    centre.publish("shop/default", properties("db.pool=5").put("motd", "hello")).await;
    centre
        .publish("shop/prod", Draft::new().put("application.yml", "db: {pool: 20, hosts: [a]}"))
        .await;
    centre.publish("shop/eu", properties("db.pool=30")).await;
    let names = async |token: &str, path| {
        let (name, secret) = token.split_once(':').unwrap();
        let (status, body) =
            send(web.request(Method::GET, path).basic_auth(name, Some(secret))).await;
        let sources = body["propertySources"].as_array().cloned().unwrap_or_default();
        let stem =
            |source: &Value| source["name"].as_str().unwrap().split('/').next().unwrap().to_owned();
        (status, sources.iter().map(stem).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(
        names(&root, "/spring/shop/prod%2Ceu/main").await.1,
        "shop-eu shop-prod shop application"
    );
    assert_eq!(names(&root, "/spring/unknown/default").await, (200, "application".to_owned()));
    let body = web.with(&root).get("/spring/shop/prod").await.1;
    assert_eq!(body["propertySources"][0]["source"], json!({"db.pool": 20, "db.hosts[0]": "a"}));
    assert_eq!(web.with(&root).get("/spring/shop/prod/main/motd").await.1, "hello");

    let narrow = centre.token("web", "read:shop/prod").await;
    assert_eq!(
        names(&narrow, "/spring/shop/prod,metrics").await,
        (200, "shop-prod shop".to_owned())
    );
    assert_eq!(names(&narrow, "/spring/shop/eu").await.0, 403);
    assert_eq!(names(&narrow, "/spring/bank/prod").await.0, 403);
    assert_eq!(web.get("/spring/shop/prod").await.0, 401);
}

#[tokio::test]
async fn apollos_names_ignore_case_and_a_data_centre_stands_in_for_a_cluster() {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    let region = async |path: &str| {
        web.get(&format!("/configs/{path}")).await.1["configurations"]["region"].take()
    };
    for env in ["default", "HK", "eu"] {
        centre.publish(&format!("shop/{env}"), properties(&format!("region={env}"))).await;
    }
    for (path, expected) in [
        ("shop/hk/application", "HK"),
        ("SHOP/Hk/application", "HK"),
        ("Shop/us/application", "default"),
        ("shop/us/application?dataCenter=EU", "eu"),
        ("shop/hk/application?dataCenter=eu", "HK"),
    ] {
        assert_eq!(region(path).await, expected, "{path}");
    }
    centre.publish("shop/hk", properties("region=exact")).await;
    assert_eq!(region("shop/hk/application").await, "exact");
}

#[tokio::test]
async fn a_public_namespace_finds_its_own_cluster() {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    let db = |text: &str| Draft::new().put("db.properties", text);
    for env in ["default", "HK", "dc1"] {
        centre.publish(&format!("infra/{env}"), db(&format!("host={env}"))).await;
    }
    centre.publish("shop/default", Draft::new().put(zabra_config::SHARED_FILE, "infra")).await;
    centre.publish("shop/c1", db("pool=2")).await;
    for (path, expected) in [
        ("hk/db", json!({"host": "HK"})),
        ("HK/db?dataCenter=dc1", json!({"host": "HK"})),
        ("default/db?dataCenter=dc1", json!({"host": "dc1"})),
        ("c1/db?dataCenter=DC1", json!({"host": "dc1", "pool": "2"})),
        ("c1/db", json!({"host": "default", "pool": "2"})),
    ] {
        assert_eq!(web.get(&format!("/configfiles/json/shop/{path}")).await.1, expected, "{path}");
    }
    let poll = async |seen: Value| {
        let list = json!([{"namespaceName": "db", "notificationId": seen}]).to_string();
        let query = [("appId", "shop"), ("cluster", "hk"), ("notifications", &list)];
        send(web.request(Method::GET, "/notifications/v2").query(&query)).await.1[0]["notificationId"].take()
    };
    let first = poll(json!(-1)).await;
    let (next, _) = tokio::join!(poll(first.clone()), centre.publish("infra/HK", db("host=new")));
    assert!(next.as_i64() > first.as_i64());
}

#[tokio::test]
async fn every_running_service_is_listed_for_apollos_clients() {
    let centre = Centre::start(1).await;
    let (client, _cable) = centre.ensemble.severable_client(zabra_testkit::PATIENCE).await;
    let (web, other) = (
        Web::start(&centre.client, Keys::default()).await,
        Web::start(&client, Keys::default()).await,
    );
    let listed = async |request| {
        let body = send(request).await.1;
        Value::from_iter(body.as_array().unwrap().iter().map(|it| it["homepageUrl"].clone()))
    };
    let request = || web.request(Method::GET, "/services/config");
    let [own, other] = [&web, &other].map(|it| format!("{}/", it.url));
    eventually("both", async || listed(request()).await == json!([own, other])).await;
    assert_eq!(listed(request().header("x-forwarded-for", "10.0.0.1")).await, json!([own]));
    client.close().await;
    eventually("one", async || listed(request()).await == json!([own])).await;
}
