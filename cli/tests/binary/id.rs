//! `zabra id`.

use serde_json::Value;

use crate::support::{Ensemble, Run, Signal, free_ports, zabra};

async fn get(url: &str, token: &str) -> (u16, String) {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = http.get(url).bearer_auth(token).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[test]
fn prints_advances_and_decodes_ids() {
    let ensemble = Ensemble::start(1);
    let id =
        |line: &str| ensemble.zabra(&["id"].into_iter().chain(line.split(' ')).collect::<Vec<_>>());
    assert_eq!(id("next orders --count 2").ok(), "1\n2\n");
    assert_eq!(id("next orders --json").ok(), "{\"id\":\"3\"}\n");
    assert_eq!(id("advance orders 500 --kind sequence").ok(), "");
    assert_eq!(id("next orders --kind Sequence").ok(), "500\n");

    let web = id("next web --kind snowflake --layout javascript --count 2").ok();
    let second = web.lines().nth(1).unwrap();
    assert!(id(&format!("decode web {second}")).ok().ends_with("Z worker 0 sequence 1\n"));
    assert!(id("next web --kind snowflake --layout standard").fails().contains("has the layout"));
    assert!(id("next web --layout standard").fails().contains("--kind snowflake"));
    assert!(id("decode none 1").fails().contains("no snowflake named"));
    assert!(id("next a/b").fails().contains("bad name"));
}

#[test]
fn warns_when_a_tenth_of_the_time_bits_is_left() {
    let ensemble = Ensemble::start(1);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let next = |name: &str, percent_used: u128| {
        let layout = format!("30/2/2@{}", now - (1 << 30) * percent_used / 100);
        let arguments = ["id", "next", name, "--kind", "snowflake", "--layout", &layout];
        let mut process = ensemble.zabra(&arguments).start();
        (process.finish().success(), process.stderr().contains("the time bits of"))
    };
    assert_eq!(next("young", 85), (true, false));
    assert_eq!(next("old", 95), (true, true));
    assert_eq!(next("over", 101), (false, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn serves_with_a_token_and_gives_its_worker_id_back() {
    let ensemble = Ensemble::start(1);
    let exposed = ensemble.zabra(&["id", "serve", "--listen", "0.0.0.0:0"]).fails();
    assert!(exposed.contains("set a token"), "{exposed}");

    let mut serve = ensemble.zabra(&["id", "serve", "--listen", "127.0.0.1:0", "--json"]);
    let mut service = serve.env("ZABRA_ID_TOKEN", "secret").start();
    let ready: Value = serde_json::from_str(&service.next_line()).unwrap();
    let url = format!("{}/api/snowflake/get/events", ready["url"].as_str().unwrap());
    assert_eq!(get(&url, "wrong").await.0, 401);
    let served: u64 = get(&url, "secret").await.1.parse().unwrap();
    service.signal(Signal::SIGTERM);
    service.ok();

    let later = ensemble.zabra(&["id", "next", "events", "--kind", "snowflake"]).ok();
    assert!(later.trim().parse::<u64>().unwrap() > served);
    assert!(ensemble.zabra(&["id", "decode", "events", later.trim()]).ok().contains("worker 0"));
}

#[tokio::test(flavor = "multi_thread")]
async fn dev_serves_ids() {
    let (port, http) = (free_ports(1).to_string(), format!("127.0.0.1:{}", free_ports(1)));
    let mut dev = zabra(&["dev", "--servers", "1", "--port", &port, "--http", &http]).start();
    dev.wait_for_stdout("ready");
    let get = async |path: &str| get(&format!("http://{http}{path}"), "").await;
    assert_eq!(get("/api/segment/get/orders").await, (200, "1".to_owned()));
    assert_eq!(get("/v1/ids/segment/orders").await, (200, r#"{"id":"2"}"#.to_owned()));
    assert!(get("/ids/metrics").await.1.contains("zabra_id_issued_total"));
    dev.signal(Signal::SIGTERM);
    dev.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn serves_as_leaf_does() {
    let ensemble = Ensemble::start(1);
    let mut service =
        ensemble.zabra(&["id", "serve", "--leaf", "--listen", "127.0.0.1:0", "--json"]).start();
    let ready: Value = serde_json::from_str(&service.next_line()).unwrap();
    let get =
        async |path: &str| get(&format!("{}{path}", ready["url"].as_str().unwrap()), "").await;
    for path in ["/v1/ids/segment/orders", "/api/segment/get/orders"] {
        let (status, body) = get(path).await;
        assert!(status == 404 && body.contains("zabra id advance"), "{status} {body}");
    }
    ensemble.zabra(&["id", "advance", "orders", "2001"]).ok();
    assert_eq!(get("/api/segment/get/orders").await, (200, "2001".to_owned()));

    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let mut ids = vec![(now - 1 - 1_288_834_974_657) << 22];
    for key in ["a", "b"].iter().cycle().take(200) {
        ids.push(get(&format!("/api/snowflake/get/{key}")).await.1.parse().unwrap());
    }
    assert!(ids.is_sorted_by(|a, b| a < b), "one series, above what Leaf has given");
    let shards: std::collections::HashSet<_> = ids.iter().map(|id| id % 16).collect();
    assert!(shards.len() > 8, "{shards:?}");
    assert_eq!(ensemble.zabra(&["ls", "/zabra/id/snowflake"]).ok(), "leaf\n");
}

#[test]
fn a_deleted_name_gives_no_more_ids() {
    let ensemble = Ensemble::start(1);
    assert!(ensemble.zabra(&["id", "delete", "orders"]).fails().contains("no segment named"));
    ensemble.zabra(&["id", "next", "orders"]).ok();
    ensemble.zabra(&["id", "delete", "orders"]).ok();
    assert!(ensemble.zabra(&["id", "next", "orders"]).fails().contains("deleted"));
}
