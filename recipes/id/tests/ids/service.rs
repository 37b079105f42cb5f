//! The HTTP service.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use zabra_id::service::Service;
use zabra_id::{Error, Layout};
use zabra_testkit::Ensemble;

use crate::assert_distinct;

struct Http(String, reqwest::Client);

impl Http {
    async fn serve(service: Service) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = service.routes(address).unwrap();
        tokio::spawn(routes.serve(listener, None, std::future::pending()));
        Self(format!("http://{address}"), reqwest::Client::builder().no_proxy().build().unwrap())
    }

    fn request(&self, path: &str) -> reqwest::RequestBuilder {
        self.1.get(format!("{}{path}", self.0))
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let response = self.request(path).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path).await;
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

#[tokio::test]
async fn serves_each_kind_singly_and_in_batches() {
    let ensemble = Ensemble::start(1).await;
    let http = Http::serve(Service::new(&ensemble.client().await)).await;
    for kind in ["segment", "sequence"] {
        assert_eq!(http.json(&format!("/v1/ids/{kind}/a")).await, json!({ "id": "1" }));
        let batch = http.json(&format!("/v1/ids/{kind}/a/batch?count=2")).await;
        assert_eq!(batch, json!({ "ids": ["2", "3"] }));
    }
    assert_eq!(http.get("/api/segment/get/a?_=1").await, (200, "4".to_owned()));
    let posted = http.1.post(format!("{}/v1/ids/segment/a", http.0)).send().await.unwrap();
    assert_eq!(posted.headers()["cache-control"], "no-store");

    let batch = http.json("/v1/ids/snowflake/web/batch?count=2&layout=javascript").await;
    let id = batch["ids"][1].as_str().unwrap();
    let parts = Layout::JAVASCRIPT.decode(id.parse().unwrap()).unwrap();
    let other = Http::serve(Service::new(&ensemble.client().await)).await;
    let decoded = other.json(&format!("/v1/ids/snowflake/web/decode/{id}")).await;
    assert_eq!(decoded["time"], humantime::format_rfc3339_millis(parts.time).to_string());
    assert_eq!((&decoded["worker"], &decoded["sequence"]), (&json!(0), &json!(1)));
    assert!(other.get("/api/snowflake/get/web").await.1.parse::<u64>().unwrap() < 1 << 53);
}

#[tokio::test]
async fn a_crowd_of_first_requests_shares_one_worker_id() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let http = Http::serve(Service::new(&client)).await;
    let answers = join_all((0..30).map(|_| http.get("/api/snowflake/get/a"))).await;
    assert_distinct(answers.iter().map(|(_, id)| id.parse().unwrap()).collect());
    assert_eq!(client.children("/zabra/id/snowflake/a/ceilings").await.unwrap(), ["0"]);
}

#[tokio::test]
async fn bad_input_gets_a_4xx_that_names_the_cause() {
    let ensemble = Ensemble::start(1).await;
    let http = Http::serve(Service::new(&ensemble.client().await).max_batch(50)).await;
    http.json("/v1/ids/snowflake/web?layout=javascript").await;
    for (path, status, cause) in [
        ("/v1/ids/segment/a/batch?count=51", 400, "1 to 50"),
        ("/v1/ids/segment/a/batch?count=0", 400, "1 to 50"),
        ("/v1/ids/segment/a/batch?count=-1", 400, "whole number"),
        ("/v1/ids/segment/a/batch", 400, "?count=N"),
        ("/v1/ids/segment/a?count=2", 400, "/batch"),
        ("/v1/ids/segment/a?size=2", 400, "size"),
        ("/v1/ids/segment/a?layout=standard", 400, "only a snowflake"),
        ("/v1/ids/segment/a%2Fb", 400, "must not contain"),
        ("/api/segment/get/%FF", 400, "UTF-8"),
        ("/v1/ids/uuid/a", 404, "segment, snowflake or sequence"),
        ("/v1/ids/snowflake/a?layout=9", 400, "bad layout"),
        ("/v1/ids/snowflake/web?layout=standard", 409, "has the layout 40/6/7"),
        ("/v1/ids/snowflake/web/decode/x", 400, "whole number"),
        ("/v1/ids/snowflake/web/decode/9007199254740992", 400, "up to 9007199254740991"),
        ("/v1/ids/snowflake/a/decode/1", 404, "no snowflake named"),
    ] {
        let (found, body) = http.get(path).await;
        let error = serde_json::from_str::<Value>(&body).unwrap()["error"].to_string();
        assert!(found == status && error.contains(cause), "{path}: {found} {body}");
    }
    assert_eq!(http.json("/v1/ids/segment/a").await["id"], "1", "refusals use up nothing");
}

#[tokio::test]
async fn the_count_of_names_is_bounded_across_services() {
    let ensemble = Ensemble::start(1).await;
    let service = Service::new(&ensemble.client().await).max_names(2);
    let (one, other) = (Http::serve(service.clone()).await, Http::serve(service).await);
    for kind in ["segment", "snowflake", "sequence"] {
        one.json(&format!("/v1/ids/{kind}/a")).await;
        other.json(&format!("/v1/ids/{kind}/b")).await;
        let (status, body) = one.get(&format!("/v1/ids/{kind}/c")).await;
        assert!(status == 409 && body.contains("--max-names"), "{body}");
        one.json(&format!("/v1/ids/{kind}/b")).await;
    }
}

#[tokio::test]
async fn beyond_loopback_it_needs_a_token_or_consent() {
    let ensemble = Ensemble::start(1).await;
    let service = Service::new(&ensemble.client().await);
    let address = "0.0.0.0:1".parse().unwrap();
    let refusal = |service: Service| service.routes(address).err();
    assert_eq!(refusal(service.clone()), Some(Error::Unprotected { address }));
    assert_eq!(refusal(service.clone().token(" ")), Some(Error::BadToken));
    assert_eq!(refusal(service.clone().token("secret")), None);
    assert_eq!(refusal(service.clone().danger_insecure()), None);

    let http = Http::serve(service.token("secret\r\n")).await;
    for path in ["/v1/ids/segment/a", "/api/snowflake/get/a", "/metrics"] {
        let status =
            async |token| http.request(path).bearer_auth(token).send().await.unwrap().status();
        assert_eq!(http.get(path).await.0, 401);
        assert_eq!(status("secre").await, 401);
        assert_eq!(status("secret").await, 200);
    }
    assert_eq!(http.get("/health").await.0, 200);
}

#[tokio::test]
async fn a_web_page_cannot_create_names() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let http = Http::serve(Service::new(&client)).await;
    for (name, value) in [("sec-fetch-site", "cross-site"), ("host", "rebound.example")] {
        let sent = http.request("/v1/ids/segment/a").header(name, value).send();
        assert_eq!(sent.await.unwrap().status(), 403, "{name}");
    }
    assert_eq!(client.exists("/zabra/id/segment/a").await.unwrap(), None);
    let proxied = Http::serve(Service::new(&client).token("secret")).await;
    let request = proxied.request("/v1/ids/segment/a").header("host", "ids.example");
    assert_eq!(request.bearer_auth("secret").send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn reports_health_and_metrics() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let http = Http::serve(Service::new(&client)).await;
    http.json("/v1/ids/snowflake/a%22b/batch?count=7").await;
    http.get("/v1/ids/segment/a/batch").await;
    let (_, metrics) = http.get("/metrics").await;
    for line in [
        r#"zabra_id_issued_total{kind="snowflake",name="a\"b"} 7"#,
        r#"zabra_id_end_timestamp_seconds{kind="snowflake",name="a\"b"} 3934712855"#,
        r#"zabra_id_refused_total{status="400"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    assert_eq!(http.json("/health").await, json!({ "status": "ok" }));
    client.close().await;
    assert_eq!(http.get("/health").await.0, 503);
}
