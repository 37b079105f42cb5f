use reqwest::Method;
use serde_json::{Value, json};
use zabra_config::{Audience, Config, Keys};
use zabra_testkit::{eventually, soon};

use crate::support::{Centre, Limits, PROD, Web, prod, rate, send};

#[tokio::test]
async fn an_editor_previews_publishes_and_is_told_of_a_conflict() {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::generate()).await;
    let (preview, releases) = (format!("{PROD}/preview"), format!("{PROD}/releases"));
    let draft = |text: &str, base: u64| json!({"files": {"db.yaml": text}, "base": base});

    assert_eq!(web.post(&preview, draft("a: 1\nb: c: d", 0)).await.1["problems"][0]["line"], 2);
    assert_eq!(web.post(&releases, draft("a: 1\nb: c: d", 0)).await.0, 422);
    assert_eq!(web.post(&releases, json!({"files": {"a": "b"}, "canery": {}})).await.0, 400);
    assert_eq!(
        web.post(&releases, draft("pool: 5\npassword: SECRET<<hunter2>>\n", 0)).await.0,
        201
    );

    let shown = web.get(PROD).await.1["files"][0]["content"].as_str().unwrap().to_owned();
    assert!(shown.starts_with("pool: 5\npassword: MASKED<<"), "{shown}");
    let edited = shown.replace("pool: 5", "pool: 6");
    assert_eq!(web.post(&releases, draft(&edited, 1)).await.0, 201);
    let revealed = web.get(&format!("{PROD}/values/db.yaml?reveal=true")).await.1;
    assert_eq!(revealed["values"], json!({"pool": 6, "password": "hunter2"}));

    let (status, conflict) = web.post(&releases, draft("pool: 7", 1)).await;
    assert_eq!((status, &conflict["current"]), (409, &json!(2)));
    assert!(conflict["changes"][0]["diff"].as_str().unwrap().contains("-pool: 5\n+pool: 6"));
    assert_eq!(web.post(&format!("{PROD}/rollback"), json!({})).await.1["release"]["source"], 1);

    assert_eq!(web.get("/api/v1/search?q=POOL").await.1["hits"][0]["line"], 1);
    assert_eq!(web.get("/api/v1/search?q=hunter").await.1["hits"], json!([]));
    let views =
        ["", "/releases", "/releases/1", "/diff?from=0", "/files/db.yaml", "/values/db.yaml"];
    let others = ["/api/v1/apps", "/api/v1/audit", "/api/v1/apps/shop/compare?from=dev&to=prod"];
    for path in views.map(|view| format!("{PROD}{view}")).iter().map(String::as_str).chain(others) {
        let (status, body) = web.get(path).await;
        assert!(status == 200 && !body.to_string().contains("hunter2"), "{path}: {body}");
    }
}

#[tokio::test]
async fn releases_and_receipts_are_pushed() {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    centre.publish("shop/prod", rate(1)).await;
    let (status, refusal) = web.get(&format!("{PROD}/events?instance={}", "x".repeat(129))).await;
    assert!(status == 400 && refusal["message"].to_string().contains("at most 128 bytes"));
    let mut rollouts = web.events(&format!("{PROD}/instances/events")).await;
    let mut releases = web.events(&format!("{PROD}/events?instance=a&label=beta")).await;
    let _native = centre.config().instance("b").watch::<Limits>("limits.toml").await.unwrap();
    releases.until(|event| event["files"] == json!({"limits.toml": "rate = 1\n"})).await;

    let canary = json!({"files": {"limits.toml": "rate = 2"}, "canary": {"labels": ["beta"]}});
    web.post(&format!("{PROD}/releases"), canary).await;
    releases.until(|event| event["release"] == 2 && event["is_canary"] == true).await;
    assert_eq!(web.post(&format!("{PROD}/canary/promote"), json!({"base": 2})).await.0, 201);
    let stands = |it: &Value, progress| it["progress"] == progress && it["release"] == 3;
    rollouts
        .until(|it| {
            stands(&it["instances"][0], "fetched") && stands(&it["instances"][1], "applied")
        })
        .await;
}

#[tokio::test]
async fn other_origins_are_refused_on_an_open_service() {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    let foreign = [
        ("origin", "https://elsewhere.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "rebound.example"),
    ];
    let publish = || {
        web.request(Method::POST, &format!("{PROD}/releases")).json(&json!({"files": {"a": "b"}}))
    };
    for (name, value) in foreign {
        assert_eq!(send(publish().header(name, value)).await.0, 403, "{name}: {value}");
        assert_eq!(send(web.request(Method::GET, "/added").header(name, value)).await.0, 403);
    }
    assert_eq!(centre.store.history(&prod()).await.unwrap(), []);
    assert_eq!(send(publish().header("origin", &web.url)).await.0, 201);
}

#[tokio::test]
async fn every_described_route_exists_and_checks_the_token() {
    let mut centre = Centre::start(1).await;
    let root = centre.lock().await;
    let web = Web::start(&centre.client, Keys::default()).await;
    centre.publish("shop/prod", rate(1)).await;
    let outsider = web.with(&centre.token("bank", "publish:bank/*").await);
    let reader = web.with(&centre.token("web", "read:shop/prod").await);

    let paths = web.get("/api/v1/openapi.json").await.1["paths"].take();
    let mut count = 0;
    for (template, item) in paths.as_object().unwrap() {
        let values =
            [("{app}", "shop"), ("{env}", "prod"), ("{number}", "1"), ("{name}", "limits.toml")];
        let path =
            values.iter().fold(template.clone(), |path, (name, value)| path.replace(name, value));
        let query = if path.ends_with("compare") { "from=prod&to=default" } else { "q=rate" };
        for method in item.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let body = match path.rsplit('/').next().unwrap() {
                "preview" | "releases" => json!({"files": {}}),
                "protection" => json!({"is_protected": true}),
                "widen" => json!({"canary": {}}),
                "tokens" => json!({"name": "x"}),
                _ => json!({}),
            };
            let status = async |web: &Web| {
                let request = web.request(
                    method.to_uppercase().parse().unwrap(),
                    &format!("/api/v1{path}?{query}"),
                );
                request.json(&body).send().await.unwrap().status().as_u16()
            };
            let is_for_all = ["/whoami", "/apps", "/search", "/ping"].contains(&&*path);
            let is_for_readers = is_for_all
                || path.ends_with("/preview")
                || (method == "get" && path.starts_with("/apps/"));
            let statuses = [
                status(&web).await,
                status(&web.with("web:wrong")).await,
                status(&outsider).await,
                status(&reader).await,
            ];
            let allowed = |is_allowed| if is_allowed { 200 } else { 403 };
            let as_reader =
                if path.ends_with("/proposals/1") { 404 } else { allowed(is_for_readers) };
            assert_eq!(statuses, [401, 401, allowed(is_for_all), as_reader], "{method} {path}");
            count += 1;
        }
    }
    assert_eq!(count, 33);
    assert_eq!(outsider.get("/api/v1/apps").await.1["apps"], json!([]));
    assert_eq!(outsider.get("/api/v1/search?q=rate").await.1["hits"], json!([]));
    assert_eq!(
        (web.get("/added").await.0, reader.get("/added").await.1),
        (401, json!("Some(\"web\")"))
    );

    let mut stream = reader.events(&format!("{PROD}/events")).await;
    assert_eq!(send(web.with(&root).request(Method::DELETE, "/api/v1/tokens/web")).await.0, 204);
    soon("the stream to end", async { while stream.next().await.is_some() {} }).await;
    assert_eq!(reader.get(PROD).await.0, 401);
}

#[tokio::test]
async fn a_service_without_rights_stops_serving_when_access_control_starts() {
    let mut centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    assert_eq!(web.get("/health").await.0, 200);
    let root = centre.lock().await;
    eventually("the service to notice", async || web.get("/health").await.0 == 503).await;
    assert!(web.with(&root).get(PROD).await.1["message"].as_str().unwrap().contains("ZABRA_LOGIN"));
    let metrics = web.get("/metrics").await.1;
    assert!(metrics.as_str().unwrap().contains("zabra_config_responses_total{status=\"503\"}"));
}

#[tokio::test]
async fn the_service_aborts_for_an_instance_that_may_only_read() {
    let mut centre = Centre::start(1).await;
    centre.lock().await;
    Web::start(&centre.client, Keys::default()).await;
    centre.publish("shop/prod", rate(1)).await;
    let reader = centre.log_in(&centre.token("web", "read:shop/*").await).await;
    let _limits =
        Config::new(&reader, "shop/prod").unwrap().watch::<Limits>("limits.toml").await.unwrap();
    centre
        .publish("shop/prod", rate(-1).canary(Audience::new().percent(100).auto_abort(true)))
        .await;
    let is_over = async || centre.store.environment(&prod()).await.unwrap().canary.is_none();
    eventually("the abort", is_over).await;
}

#[tokio::test]
async fn a_viewer_sees_masks_and_reveals_and_denials_are_audited() {
    let mut centre = Centre::start(1).await;
    let root = centre.lock().await;
    let web = Web::start(&centre.client, Keys::generate()).await;
    let (admin, file) = (web.with(&root), format!("{PROD}/files/conf/db.properties"));
    let files = json!({"files": {"conf/db.properties": "password=SECRET<<hunter2>>"}});
    assert_eq!(admin.post(&format!("{PROD}/releases"), files).await.0, 201);
    let viewer = web.with(&centre.token("viewer", "view:shop/prod").await);
    let reader = web.with(&centre.token("reader", "read:shop/prod").await);

    assert!(viewer.get(&file).await.1.as_str().unwrap().starts_with("password=MASKED<<"));
    let events = format!("{PROD}/events?reveal=true");
    for path in [
        &format!("{file}?reveal=true"),
        &events,
        &format!("{PROD}?sealed=true"),
        "/spring/shop/prod",
    ] {
        assert_eq!(viewer.get(path).await.0, 403, "{path}");
    }
    assert_eq!(reader.get(&format!("{file}?reveal=true")).await.1, "password=hunter2");
    assert_eq!(web.with("reader:mistyped").get(&file).await.0, 401);

    let wanted = [
        ["viewer", "denied", "shop/prod"],
        ["reader", "reveal", "shop/prod"],
        ["anonymous", "denied", "127.0.0.1"],
    ];
    let is_recorded = async || {
        let trail = centre.store.audit(None, 100).await.unwrap();
        wanted.iter().all(|row| trail.iter().any(|it| [&it.actor, &it.action, &it.subject] == *row))
    };
    eventually("the entries", is_recorded).await;
    let trail = admin.get("/api/v1/audit").await.1.to_string();
    assert!(!trail.contains("hunter2") && !trail.contains("mistyped"), "{trail}");
}

#[tokio::test]
async fn a_promotion_to_a_protected_environment_waits_for_a_second_person() {
    let mut centre = Centre::start(1).await;
    let root = centre.lock().await;
    let web = Web::start(&centre.client, Keys::default()).await;
    centre.publish("shop/prod", rate(1)).await;
    centre.publish("shop/stage", rate(2)).await;
    let author = web.with(&centre.token("author", "publish:shop/*").await);
    let reviewer = web.with(&centre.token("reviewer", "publish:shop/prod").await);
    let protect = json!({"is_protected": true});
    assert_eq!(
        web.with(&root).post(&format!("{PROD}/protection"), protect.clone()).await,
        (200, protect)
    );

    let (releases, promotion) = (format!("{PROD}/releases"), json!({"from": {"env": "stage"}}));
    assert_eq!(reviewer.post(&releases, promotion.clone()).await.0, 403, "it may not read stage");
    assert_eq!(author.post(&releases, json!({})).await.0, 400);
    let (status, proposed) = author.post(&releases, promotion).await;
    let proposal = format!("{PROD}/proposals/{}", proposed["proposal"]["number"]);
    assert_eq!(status, 202);
    assert!(
        reviewer.get(&proposal).await.1["changes"][0]["diff"].to_string().contains("+rate = 2")
    );

    let (approve, digest) =
        (format!("{proposal}/approve"), json!({"digest": proposed["proposal"]["digest"]}));
    assert_eq!(author.post(&approve, digest.clone()).await.0, 409);
    assert_eq!(reviewer.post(&approve, json!({"digest": "another"})).await.0, 409);
    assert_eq!(centre.store.environment(&prod()).await.unwrap().latest(), 1);
    assert_eq!(reviewer.post(&approve, digest).await.1["release"]["approver"], "reviewer");
    assert_eq!(send(author.request(Method::DELETE, PROD)).await.1["error"], "review");
}

#[tokio::test]
async fn deleting_what_is_still_read_takes_force() {
    let mut centre = Centre::start(1).await;
    centre.lock().await;
    let web = Web::start(&centre.client, Keys::default()).await;
    centre.publish("shop/prod", rate(1)).await;
    let _limits = centre.config().instance("a").watch::<Limits>("limits.toml").await.unwrap();
    let owner = web.with(&centre.token("owner", "publish:shop/prod").await);
    let delete = async |path: &str| send(owner.request(Method::DELETE, path)).await;
    let is_listed =
        async || owner.get(&format!("{PROD}/readers")).await.1["instances"] != json!([]);
    eventually("the receipt", is_listed).await;

    assert_eq!(delete("/api/v1/apps/shop?force=true").await.0, 403);
    let (status, refusal) = delete(PROD).await;
    assert_eq!((status, &refusal["instances"][0]["instance"]["name"]), (409, &json!("a")));
    assert_eq!(delete(&format!("{PROD}?force=true")).await.1["deleted"], json!(["shop/prod"]));
    assert_eq!(owner.get("/api/v1/apps").await.1["apps"], json!([]));
}
