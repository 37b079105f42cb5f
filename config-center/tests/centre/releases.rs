use futures_util::future::join_all;
use zabra_config::limits::{KEPT_RELEASES, MAX_FILE_BYTES};
use zabra_config::{Draft, Error, Kind, Terms};

use crate::support::{Centre, prod, rate, scope};

#[tokio::test]
async fn content_is_kept_byte_for_byte_and_overlays_default() {
    let centre = Centre::start(1).await;
    let untidy = "\u{feff}# 注释\r\nname = 商店\r\n";
    let base = Draft::new().put("db.yaml", "db: {host: a, pool: 5}").put("motd", "hello");
    centre.publish("shop/default", base.put("only.json", "[1]")).await;
    let own = Draft::new().put("a.properties", untidy).put("motd", *b"\xff\x00");
    centre.publish("shop/prod", own.put("db.yaml", "db:\n  pool: 20")).await;

    let snapshot = centre.config().snapshot().await.unwrap();
    assert_eq!(snapshot.content("a.properties").unwrap(), untidy);
    assert_eq!(snapshot.content("motd").unwrap(), &b"\xff\x00"[..]);
    assert_eq!(snapshot.content("only.json").unwrap(), "[1]");
    assert_eq!(snapshot.content("db.yaml").unwrap(), "db: {host: a, pool: 20}");
    assert!(matches!(snapshot.content("other"), Err(Error::NoFile { .. })));
}

#[tokio::test]
async fn a_refused_release_names_each_line_and_changes_nothing() {
    let centre = Centre::start(1).await;
    let first = centre.publish("shop/prod", rate(1)).await;
    let draft = rate(2).put("a.json", "{\n\"a\": }").put("b.yaml", "a: 1\n\nb: [");
    let refusal = centre.refusal("shop/prod", draft).await;
    assert!(
        refusal.starts_with("a.json, line 2: expected value")
            && refusal.contains("\nb.yaml, line 3: "),
        "{refusal}"
    );
    let large = Draft::new().put("large", vec![b'x'; MAX_FILE_BYTES + 1]);
    assert!(centre.refusal("shop/prod", large).await.contains("the limit is 524288"));
    assert_eq!(centre.store.history(&prod()).await.unwrap(), [first]);
}

#[tokio::test]
async fn the_largest_environment_fits_in_one_release() {
    let centre = Centre::start(1).await;
    let file = |draft: Draft, n: u8| draft.put(format!("{n:x>128}"), vec![n; 8 << 10]);
    centre.publish("shop/prod", (0..128).fold(Draft::new(), file)).await;
    assert_eq!(centre.config().snapshot().await.unwrap().names().len(), 128);
    assert!(centre.refusal("shop/prod", rate(1)).await.contains("the limits are 128"));
}

#[tokio::test]
async fn a_schema_holds_for_the_merged_value_in_every_environment() {
    let centre = Centre::start(1).await;
    let schema =
        r#"{"required": ["host"], "properties": {"pool": {"type": "integer", "maximum": 50}}}"#;
    let base = Draft::new().put("db.properties.schema.json", schema);
    centre.publish("shop/default", base.put("db.properties", "pool=5")).await;
    let db = |text: &str| Draft::new().put("db.properties", text);

    assert!(centre.refusal("shop/prod", db("pool=9")).await.contains("\"host\" is a required"));
    let refusal = centre.refusal("shop/prod", db("# pool=1\nhost=a\npool=99")).await;
    assert!(refusal.starts_with("db.properties, line 3: ") && refusal.contains("50"), "{refusal}");
    centre.publish("shop/prod", db("host=a\npool=40")).await;

    let stricter = Draft::new().put("db.properties.schema.json", schema.replace("50", "30"));
    assert!(centre.refusal("shop/default", stricter).await.contains("as merged for shop/prod"));
    let misnamed = Draft::new().put("db.schema.json", "{}");
    assert!(centre.refusal("shop/prod", misnamed).await.contains("db.properties.schema.json"));
}

#[tokio::test]
async fn a_schema_reaches_nothing_outside_itself_and_may_be_circular() {
    let centre = Centre::start(1).await;
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "{}").unwrap();
    let with = |schema: String| rate(1).put("limits.toml.schema.json", schema);
    let reference = format!(r#"{{"$ref": "file://{}"}}"#, outside.path().display());
    assert!(
        centre.refusal("shop/prod", with(reference)).await.contains("not a usable JSON Schema")
    );
    let circle = r##"{"$defs": {"a": {"allOf": [{"$ref": "#"}]}}, "$ref": "#/$defs/a"}"##;
    let outcome = centre.store.publish(&prod(), &with(circle.into()), &Terms::new()).await;
    assert!(matches!(outcome, Ok(_) | Err(Error::Invalid { .. })));
}

#[tokio::test]
async fn of_editors_with_one_base_exactly_one_wins() {
    let centre = Centre::start(1).await;
    let (scope, on_nothing, freely) = (prod(), Terms::new().based_on(0), Terms::new());
    let drafts: Vec<Draft> = (0..8).map(|n| Draft::new().put(format!("{n}.txt"), "x")).collect();
    let publish_all =
        |terms| join_all(drafts.iter().map(|it| centre.store.publish(&scope, it, terms)));

    let outcomes = publish_all(&on_nothing).await;
    let conflicts = outcomes.iter().filter(|outcome| {
        matches!(outcome, Err(Error::Conflict { current: 1, since, .. }) if since[0].author == "ann")
    });
    assert_eq!(conflicts.count(), 7);

    assert!(publish_all(&freely).await.iter().all(Result::is_ok));
    let stable = centre.store.environment(&scope).await.unwrap().stable.unwrap();
    assert_eq!((stable.number, stable.files.len()), (8, 8));
}

#[tokio::test]
async fn a_rollback_is_a_new_release() {
    let centre = Centre::start(1).await;
    let (store, terms) = (&centre.store, Terms::new());
    let first = centre.publish("shop/prod", rate(1)).await;
    let nothing = store.rollback(&prod(), None, &terms).await;
    assert!(matches!(nothing, Err(Error::NothingToRollBack { .. })));
    centre.publish("shop/prod", rate(2).put("motd", "a")).await;
    centre.publish("shop/prod", Draft::new().put("motd", "b")).await;

    let one_file = store.rollback_file(&prod(), "limits.toml", None, &terms).await.unwrap().release;
    assert_eq!(
        (one_file.source, &one_file.changed[..]),
        (Some(1), &["limits.toml".to_owned()][..])
    );
    let all = store.rollback(&prod(), Some(1), &terms).await.unwrap().release;
    assert_eq!((all.number, all.kind, all.files), (5, Kind::Rollback, first.files));

    let diffs = store.diff(&prod(), 1, 2).await.unwrap();
    assert_eq!(diffs[0].diff, "@@ -1 +1 @@\n-rate = 1\n+rate = 2\n");
    assert_eq!((diffs[1].name.as_str(), diffs[1].change), ("motd", "added"));
    centre.publish("shop/dev", Draft::new().put("limits.toml", "# the same\nrate=1")).await;
    assert_eq!(store.compare(&prod(), &scope("shop/dev")).await.unwrap(), []);
}

#[tokio::test]
async fn history_and_its_content_are_bounded() {
    let centre = Centre::start(1).await;
    centre.publish("shop/prod", Draft::new().put("motd", "kept")).await;
    for value in 2..=KEPT_RELEASES + 5 {
        centre.publish("shop/prod", rate(value)).await;
    }
    let history = centre.store.history(&prod()).await.unwrap();
    assert_eq!((history.len() as u64, history.last().unwrap().number), (KEPT_RELEASES, 6));
    let contents = centre.client.children("/zabra/config/heads/shop/prod").await.unwrap();
    assert_eq!(contents.len() as u64, KEPT_RELEASES + 1);
    assert!(matches!(centre.store.release(&prod(), 5).await, Err(Error::NoRelease { .. })));
    assert_eq!(centre.store.release(&prod(), 6).await.unwrap().1.content("motd").unwrap(), "kept");
}
