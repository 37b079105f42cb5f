use serde_json::{Value, json};
use zabra_config::{Audience, Draft, Progress, SHARED_FILE, Terms};
use zabra_testkit::{PATIENCE, soon};

use crate::support::{Centre, Limits, prod, rate, scope};

#[tokio::test]
async fn shared_settings_lie_beneath_an_app_and_are_pushed() {
    let (centre, cache) = (Centre::start(1).await, tempfile::tempdir().unwrap());
    centre.publish("common/default", rate(1).put("private", "x")).await;
    centre.publish("shop/prod", Draft::new().put("limits.toml", "# shop's")).await;
    centre
        .publish(
            "shop/default",
            Draft::new().put(SHARED_FILE, "\u{feff}# ours\r\ncommon  limits.toml\r\n"),
        )
        .await;
    let config = centre.config().cache_dir(cache.path());
    let mut limits = config.watch::<Limits>("limits.toml").await.unwrap();
    assert_eq!((limits.get().rate, limits.snapshot().names()), (1, vec!["limits.toml"]));

    let (common, release) = (scope("common/prod"), centre.publish("common/prod", rate(2)).await);
    let rollout = centre.store.wait(&common, &release, PATIENCE).await.unwrap();
    assert_eq!((rollout.instances[0].progress, limits.get().rate), (Progress::Applied, 2));
    assert!(
        centre.store.delete("common", None).await.unwrap_err().to_string().contains("shop/default")
    );

    centre.publish("other/default", rate(3)).await;
    centre.publish("shop/prod", Draft::new().put(SHARED_FILE, "common\nother")).await;
    soon("the other app", async { while limits.changed().await.unwrap().rate != 3 {} }).await;
    centre.publish("other/default", rate(4)).await;
    assert_eq!(soon("its next release", limits.changed()).await.unwrap().rate, 4);

    centre.publish("shop/prod", rate("'bad'")).await;
    let restarted = config.watch::<Limits>("limits.toml").await.unwrap();
    assert!(restarted.is_from_cache() && !restarted.snapshot().names().is_empty());
    let refusal = centre.refusal("shop/prod", Draft::new().put(SHARED_FILE, "\ncommon/prod")).await;
    assert!(refusal.starts_with("zabra.shared, line 2: "), "{refusal}");
}

#[tokio::test]
async fn a_typed_reader_gets_the_keys_in_their_order() {
    #[derive(Debug)]
    struct Keys(Vec<String>);
    impl<'de> serde::de::Visitor<'de> for Keys {
        type Value = Self;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a table")
        }
        fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some((key, _)) = map.next_entry::<String, Value>()? {
                self.0.push(key);
            }
            Ok(self)
        }
    }
    impl<'de> serde::Deserialize<'de> for Keys {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_map(Self(Vec::new()))
        }
    }
    let centre = Centre::start(1).await;
    for (name, base, own) in [
        ("a.yml", "z: 1\nall: 1", "new: 1\nall: 2"),
        ("a.json", r#"{"z": 1, "all": 1}"#, r#"{"new": 1, "all": 2}"#),
        ("a.toml", "z = 1\nall = 1", "new = 1\nall = 2"),
        ("a.properties", "z=1\nall=1", "new=1\nall=2"),
    ] {
        centre.publish("shop/default", Draft::new().put(name, base)).await;
        centre.publish("shop/prod", Draft::new().put(name, own)).await;
        let snapshot = centre.config().snapshot().await.unwrap();
        assert_eq!(snapshot.parse::<Keys>(name).unwrap().0, ["z", "new", "all"], "{name}");
        let text = String::from_utf8(snapshot.content(name).unwrap().to_vec()).unwrap();
        assert!(["z", "new", "all"].map(|key| text.find(key).unwrap()).is_sorted(), "{text}");
    }
}

#[tokio::test]
async fn a_breach_is_blamed_on_the_line_of_the_bad_value() {
    let centre = Centre::start(1).await;
    let port = json!({"properties": {"port": {"type": "integer"}}});
    let schema = json!({"properties": {"port": {"type": "integer"}, "hosts": {"items": port}}});
    for (name, text, line) in [
        ("a.yml", "db:\n  port: 1\nport: x\n", 3),
        ("a.yml", "hosts:\n- port: 1\n- port: 2\n- port: x\n", 4),
        ("a.json", "{\"db\": {\"port\": 1},\r\n\"port\":\r\n\"x\"}", 3),
        ("a.toml", "[[hosts]]\nport = 1\n[[hosts]]\nport = 'x'\n", 4),
        ("a.properties", "\u{feff}db.port=1\nport=x", 2),
    ] {
        let draft =
            Draft::new().put(name, text).put(format!("{name}.schema.json"), schema.to_string());
        let refusal = centre.refusal("shop/prod", draft).await;
        assert!(refusal.starts_with(&format!("{name}, line {line}: it breaks")), "{refusal}");
    }
}

#[tokio::test]
async fn doubtful_files_are_released_with_a_warning() {
    let centre = Centre::start(1).await;
    let warnings = async |to: &str, name: &str, content: &[u8]| {
        let (to, draft) = (scope(to), Draft::new().put(name, content));
        let published = centre.store.publish(&to, &draft, &Terms::new()).await.unwrap();
        published.warnings.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(warnings("shop/HK", "logo.png", b"\x89PNG\0\xff").await, "");
    for (to, name, content, expected) in [
        ("shop/HK", "a.xml", &b"<a>\nCaf\xe9</a>"[..], "line 2: this is not UTF-8"),
        ("shop/HK", "a.properties", b"\nprefix=Order \n", "line 2: the space after"),
        ("shop/HK", "a.yml", b"\npassword: '{cipher}AQB'", "line 2: zabra does not decrypt"),
        ("shop/HK", "a.json", b"{\n// seconds\n\"timeout\": 5}", "line 2: readers of strict JSON"),
        ("shop/HK", "b.yml", b"\npassword: SECRET<x>", "line 2: this looks like a secret's"),
        ("shop/HK", "B.yml", b"", "only by case"),
        ("shop/hk", "c", b"", "only by case"),
        ("shop/hk", "application-dev.yml", b"", "publish it to `default`"),
        ("shop/default", SHARED_FILE, b"comon", "comon/default has none"),
        ("shop/hk", SHARED_FILE, b"comon", "comon/hk has none"),
    ] {
        let said = warnings(to, name, content).await;
        assert!(said.contains(expected), "{name}: {said}");
    }
    let clash = Draft::new().put("nginx", "").put("nginx/site.conf", "");
    assert!(centre.refusal("shop/prod", clash).await.contains("both a file and a folder"));
}

#[tokio::test]
async fn a_search_finds_nested_keys_and_escaped_text() {
    let centre = Centre::start(1).await;
    let draft = Draft::new().put("a.yml", "db:\n  host: a\n  pool: 5\n");
    centre.publish("shop/prod", draft.put("b.properties", "a=1\nname=\\u5546\\u5e97")).await;
    for (text, file, line) in
        [("DB.pool", "a.yml", 3), ("商店", "b.properties", 2), ("db", "a.yml", 1)]
    {
        let hits = centre.store.search(&prod(), text).await.unwrap();
        assert_eq!(Vec::from_iter(hits.iter().map(|it| (&*it.file, it.line))), [(file, line)]);
    }
}

#[tokio::test]
async fn a_request_that_is_made_again_gives_its_own_release() {
    let centre = Centre::start(1).await;
    let (store, terms) = (&centre.store, Terms::new().based_on(0).request_id("one"));
    let draft = rate(1).canary(Audience::new().percent(5));
    let first = store.publish(&prod(), &draft, &terms).await.unwrap().release;
    assert_eq!(store.publish(&prod(), &draft, &terms).await.unwrap().release, first);
    assert!(store.clone().author("bob").publish(&prod(), &draft, &terms).await.is_err());
}

#[tokio::test]
async fn a_schema_tells_an_author_nothing_of_an_app_that_it_may_not_read() {
    let mut centre = Centre::start(1).await;
    centre.lock().await;
    centre.token("ci", "publish:shop/*").await;
    centre.publish("bank/prod", rate(7)).await;
    let schema = r#"{"properties": {"rate": {"maximum": 5}}}"#;
    let probe = Draft::new().put(SHARED_FILE, "bank").put("limits.toml.schema.json", schema);
    for (author, problems) in [("root", 1), ("ci", 0)] {
        let preview = centre.store.clone().author(author).preview(&prod(), &probe).await;
        assert_eq!(preview.unwrap().problems.len(), problems, "{author}");
    }
}
