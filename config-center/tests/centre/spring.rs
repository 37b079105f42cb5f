use reqwest::Method;
use serde_json::{Value, json};
use zabra_config::{Draft, Keys, SHARED_FILE};

use crate::support::{Centre, Web};

async fn start() -> (Centre, Web) {
    let centre = Centre::start(1).await;
    let web = Web::start(&centre.client, Keys::default()).await;
    (centre, web)
}

fn files(files: &[(&str, &str)]) -> Draft {
    files.iter().fold(Draft::new(), |draft, (name, text)| draft.put(*name, *text))
}

async fn text(web: &Web, path: &str) -> String {
    web.request(Method::GET, path).send().await.unwrap().text().await.unwrap()
}

/// The value of `key` in each source that has it, the winner first.
async fn ranked(web: &Web, path: &str, key: &str) -> Value {
    let body = web.get(path).await.1;
    let sources = body["propertySources"].as_array().unwrap_or_else(|| panic!("{body}"));
    sources.iter().filter_map(|source| source["source"].get(key).cloned()).collect()
}

#[tokio::test]
async fn sources_rank_as_in_spring() {
    let (centre, web) = start().await;
    let shop = [
        ("application.yml", "k: application.yml"),
        ("application.properties", "k=application.properties"),
        ("shop.yml", "k: shop.yml\nspring.profiles.group.both: a,b"),
        ("application-a.yml", "k: application-a"),
        ("application-dev.yml", "k: dev"),
        ("nested/shop.yml", "k: nested"),
    ];
    centre.publish("shop/default", files(&shop)).await;
    for scope in ["shop/a", "application/b", "application/default", "bank/default"] {
        centre.publish(scope, Draft::new().put("application.yml", format!("k: {scope}"))).await;
    }
    let beneath = ["shop.yml", "application.properties", "application.yml", "application/default"];
    let expected = json!([&["application/b", "shop/a", "application-a"][..], &beneath].concat());
    for path in ["/spring/shop/a,b", "/spring//shop/a,b/main/", "/spring/shop/both"] {
        assert_eq!(ranked(&web, path, "k").await, expected, "{path}");
    }
    assert_eq!(
        ranked(&web, "/spring/shop,bank/prod", "k").await,
        json!([&["bank/default"][..], &beneath].concat())
    );
}

#[tokio::test]
async fn documents_are_chosen_by_profile() {
    let (centre, web) = start().await;
    let yaml = "greeting: hello\n---\nspring:\n  config:\n    activate:\n      on-profile: prod\n\
                greeting: good day\n---\nspring.profiles: '!prod'\ngreeting: hi\n";
    centre.publish("shop/default", files(&[("application.yml", yaml)])).await;
    assert_eq!(ranked(&web, "/spring/shop/prod", "greeting").await, json!(["good day", "hello"]));
    assert_eq!(ranked(&web, "/spring/shop/dev", "greeting").await, json!(["hi", "hello"]));
    assert_eq!(centre.config().snapshot().await.unwrap().content("application.yml").unwrap(), yaml);
}

#[tokio::test]
async fn values_keep_their_order_and_springs_types_however_the_file_is_saved() {
    let (centre, web) = start().await;
    let yaml = "z: no\nlimits:\n  \"[/api/orders]\": 5\n  404: missing\nmode:\t0755\nat: 2024-01-01\n\
                q: 'no'\nl: [{a: ~}]\ntime: 1:30\n";
    let properties = "z=1\n\ta = 2\n";
    for save in [
        |it: &str| it.to_owned(),
        |it: &str| format!("\u{feff}{}", it.trim_end().replace('\n', "\r\n")),
    ] {
        centre
            .publish(
                "shop/prod",
                files(&[("shop.yml", &save(yaml)), ("a.properties", &save(properties))]),
            )
            .await;
        let source = r#"{"z":false,"limits[/api/orders]":5,"limits[404]":"missing","mode":493,"at":"2024-01-01","q":"no","l[0].a":"","time":90}"#;
        let body = text(&web, "/spring/shop/prod").await;
        assert!(body.contains(source) && body.contains(r#"{"z":"1","a":"2"}"#), "{body}");
        assert_eq!(text(&web, "/configfiles/json/shop/prod/a").await, r#"{"z":"1","a":"2"}"#);
        assert_eq!(text(&web, "/configfiles/shop/prod/a").await, "z=1\na=2\n");
        let ordered = text(&web, "/api/v1/apps/shop/envs/prod/values/a.properties").await;
        assert!(ordered.contains(r#"{"z":"1","a":"2"}"#), "{ordered}");
        let values = web.get("/api/v1/apps/shop/envs/prod/values/shop.yml").await.1;
        assert_eq!(
            (&values["values"]["z"], &values["values"]["time"]),
            (&json!("no"), &json!("1:30"))
        );
    }
}

#[tokio::test]
async fn merged_files_and_plain_text_are_served_with_placeholders_filled_in() {
    let (centre, web) = start().await;
    let base = "db:\n  url: ${host}:${port:5432}/${unknown}\nhost: base\nl: [a, b]\nloop: x\n";
    let site = "server ${host}; \\${host}";
    let shared =
        [("nginx/site.conf", site), ("motd.txt", "hello"), ("motd-prod.txt", "hi ${host}")];
    centre.publish("application/default", files(&shared)).await;
    centre.publish("my-shop/default", files(&[("application.yml", base)])).await;
    centre
        .publish("my-shop/prod", files(&[("application.properties", "host=prod\nl[0]=no")]))
        .await;
    for (path, expected) in [
        (
            "main/my-shop-prod.yml",
            "db:\n  url: \"prod:5432/${unknown}\"\nhost: prod\nl:\n  - \"no\"\nloop: x\n",
        ),
        (
            "my-shop-prod.json",
            r#"{"db":{"url":"prod:5432/${unknown}"},"host":"prod","l":["no"],"loop":"x"}"#,
        ),
        ("my-shop-prod.properties", "db.url: prod:5432/${unknown}\nhost: prod\nl[0]: no\nloop: x"),
        ("my-shop/prod/main/nginx/site.conf", "server prod; ${host}"),
        ("my-shop/prod/main/nginx/site.conf?resolvePlaceholders=false", site),
        ("my-shop/prod/motd.txt?useDefaultLabel", "hi prod"),
        ("my-shop/dev/main/motd.txt", "hello"),
    ] {
        assert_eq!(text(&web, &format!("/spring/{path}")).await, expected, "{path}");
    }
    centre
        .publish("list/prod", files(&[("list-x.properties", "l[1]=b\nl[0]=a\ncode[404]=gone")]))
        .await;
    assert_eq!(
        text(&web, "/spring/list-prod.json").await,
        r#"{"l":["a","b"],"code":{"404":"gone"}}"#
    );
    assert_eq!(web.get("/spring/my-shop/prod/main/none").await.0, 404);
    centre.publish("my-shop/dev", files(&[("application.yml", "loop: ${loop}${loop}")])).await;
    assert_eq!(web.get("/spring/my-shop-dev.yml").await.0, 400);
}

#[tokio::test]
async fn shared_settings_reach_spring_and_apollo_if_the_token_may_read_them() {
    let mut centre = Centre::start(1).await;
    let root = centre.lock().await;
    let web = Web::start(&centre.client, Keys::default()).await.with(&root);
    centre.publish("common/default", files(&[("db.properties", "pool=5\nhost=a")])).await;
    centre
        .publish("shop/prod", files(&[(SHARED_FILE, "common"), ("db.properties", "pool=9")]))
        .await;
    assert_eq!(ranked(&web, "/spring/shop/prod", "pool").await, json!(["9", "5"]));
    assert_eq!(
        web.get("/configfiles/json/shop/prod/db").await.1,
        json!({"pool": "9", "host": "a"})
    );

    let poll = async |seen: &Value| {
        let list = json!([{"namespaceName": "db", "notificationId": seen}]).to_string();
        let query = [("appId", "shop"), ("cluster", "prod"), ("notifications", &list)];
        let request = web.request(Method::GET, "/notifications/v2").query(&query);
        crate::support::send(request).await.1[0]["notificationId"].take()
    };
    let first = poll(&json!(-1)).await;
    let change = centre.publish("common/prod", files(&[("db.properties", "host=b")]));
    assert!(tokio::join!(poll(&first), change).0.as_i64() > first.as_i64());
    assert_eq!(web.get("/configfiles/json/shop/prod/db").await.1["host"], "b");

    centre.publish("shop/default", files(&[("db.properties", "host=own")])).await;
    assert_eq!(ranked(&web, "/spring/shop/prod", "host").await, json!(["own", "b", "a"]));

    let narrow = web.with(&centre.token("web", "read:shop/prod").await);
    let viewer = web.with(&centre.token("eve", "view:*/*").await);
    let revealed = "/api/v1/apps/shop/envs/prod/files/db.properties?reveal=true";
    for path in ["/spring/shop/prod", "/configs/shop/prod/db", revealed] {
        assert_eq!((narrow.get(path).await.0, viewer.get(path).await.0), (403, 403), "{path}");
    }
}
