use zabra_config::{Config, Draft, Error, Keys, Store, Terms, Token};
use zabra_core::Client;
use zabra_testkit::PATIENCE;

use crate::support::{Centre, Limits, prod, rate, scope};

fn is_denied<T>(outcome: Result<T, impl Into<Error>>) -> bool {
    matches!(outcome.map_err(Into::into), Err(Error::Client(zabra_core::Error::Denied { .. })))
}

async fn every_node(admin: &Client) -> Vec<String> {
    let (mut paths, mut next) = (vec!["/zabra/config".to_owned()], 0);
    while let Some(parent) = paths.get(next).cloned() {
        let names = admin.children(&parent).await.unwrap();
        paths.extend(names.iter().map(|name| format!("{parent}/{name}")));
        next += 1;
    }
    paths
}

#[tokio::test]
async fn a_direct_client_cannot_go_around_the_tokens() {
    let mut centre = Centre::start(1).await;
    let stranger = centre.client.clone();
    centre.publish("shop/prod", rate(1)).await;
    let first = centre.store.create_token(Token::new("a").grant("read:*/*".parse().unwrap())).await;
    assert!(first.unwrap_err().to_string().contains("make it an admin"));
    let root = centre.lock().await;
    centre.publish("shop/prod", rate(2)).await;
    let revoked = centre.log_in(&centre.token("old", "publish:shop/prod").await).await;
    Store::new(&revoked).publish(&prod(), &rate(3), &Terms::new()).await.unwrap();
    centre.store.revoke_token("old").await.unwrap();

    for path in every_node(&centre.client).await {
        let data = centre.client.get(&path).await.unwrap().data;
        assert!(!String::from_utf8_lossy(&data).contains(&root[5..]), "{path} has the token");
        for client in [&stranger, &revoked] {
            assert!(is_denied(client.set(&path, "x").await), "{path}");
            assert!(is_denied(client.create(format!("{path}/x"), "").await), "{path}");
            let is_public = data.is_empty() || path.ends_with("/access");
            assert!(is_public || is_denied(client.get(&path).await), "{path}");
        }
    }
    assert!(is_denied(Store::new(&stranger).create_token(Token::new("me").admin()).await));
    assert!(
        centre.store.revoke_token("root").await.unwrap_err().to_string().contains("last admin")
    );

    let audit = centre.store.audit(None, 10).await.unwrap();
    let actions: Vec<&str> = audit.iter().map(|entry| &*entry.action).collect();
    assert_eq!(
        actions,
        ["revoke_token", "publish", "create_token", "publish", "create_token", "publish"]
    );
}

#[tokio::test]
async fn a_token_reaches_only_what_it_was_granted() {
    let mut centre = Centre::start(1).await;
    centre.lock().await;
    centre.publish("shop/default", rate(1)).await;
    centre.publish("shop/dev", rate(7)).await;
    let reader = centre.log_in(&centre.token("web", "read:shop/prod").await).await;
    let publisher =
        Store::new(&centre.log_in(&centre.token("ci", "publish:shop/prod").await).await);
    let (config, terms) = (|scope| Config::new(&reader, scope).unwrap(), Terms::new());

    let limits = config("shop/prod").watch::<Limits>("limits.toml").await.unwrap();
    let release = publisher.publish(&prod(), &rate(2), &terms).await.unwrap().release;
    assert_eq!(publisher.wait(&prod(), &release, PATIENCE).await.unwrap().instances.len(), 1);
    assert_eq!(limits.get().rate, 2);

    assert!(is_denied(config("shop/dev").watch::<Limits>("limits.toml").await));
    assert!(is_denied(Store::new(&reader).publish(&prod(), &rate(3), &terms).await));
    for other in ["shop/default", "shop/dev", "shop/new", "bank/prod"] {
        assert!(is_denied(publisher.publish(&scope(other), &rate(3), &terms).await), "{other}");
    }
    assert!(is_denied(publisher.audit(None, 1).await));
    assert_eq!(publisher.environments().await.unwrap().len(), 2);
}

#[tokio::test]
async fn keys_rotate_and_no_message_quotes_a_secret() {
    let (mut centre, directory) = (Centre::start(1).await, tempfile::tempdir().unwrap());
    let (file, terms) = (directory.path().join("keys"), Terms::new());
    let db = |text: &str| Draft::new().put("limits.toml", text);
    let good = || db("rate = 'SECRET<<open \"sesame\">>'");
    assert!(centre.refusal("shop/prod", good()).await.contains("there is no key"));

    let old = Keys::add_to(&file).unwrap();
    centre.store = centre.store.clone().keys(old.clone());
    centre.publish("shop/prod", good()).await;
    let schema = r#"{"properties": {"rate": {"maxLength": 3}}}"#;
    let messages = [
        centre.refusal("shop/prod", db("rate = 'open \"sesame\"'")).await,
        centre.refusal("shop/prod", db("rate = SECRET<<sesame>>")).await,
        centre.refusal("shop/prod", db("rate = SECRET<<12>>")).await,
        centre.refusal("shop/prod", Draft::new().put("limits.toml.schema.json", schema)).await,
        centre
            .config()
            .keys(old.clone())
            .watch::<Limits>("limits.toml")
            .await
            .unwrap_err()
            .to_string(),
        centre.store.diff(&prod(), 0, 1).await.unwrap().remove(0).diff,
    ];
    assert!(messages.iter().all(|message| !message.contains("sesame")), "{messages:?}");

    centre.store = centre.store.clone().keys(Keys::add_to(&file).unwrap());
    assert_eq!(centre.store.reseal(&prod(), &terms).await.unwrap().unwrap().release.number, 2);
    assert!(centre.store.reseal(&prod(), &terms).await.unwrap().is_none());
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, format!("\u{feff} {} \r\n\r\n", text.lines().last().unwrap())).unwrap();
    let content =
        async |keys| centre.config().keys(keys).snapshot().await.unwrap().content("limits.toml");
    assert_eq!(content(Keys::load(&file).unwrap()).await.unwrap(), "rate = 'open \"sesame\"'");
    assert!(matches!(content(old).await, Err(Error::Key { .. })));
}

#[tokio::test]
async fn a_secret_that_has_lost_its_marker_is_refused() {
    let mut centre = Centre::start(1).await;
    centre.store = centre.store.clone().keys(Keys::generate());
    let db = |text: &str| Draft::new().put("db.yaml", text);
    centre.publish("shop/default", db("token: SECRET<<postgres>>")).await;
    centre.publish("shop/prod", db("user: admin\npassword: SECRET<<admin>>")).await;
    for revealed in [
        "user: admin\npassword: admin",
        "user: admin\npassword: admin\nnew: SECRET<<other>>",
        "password: SECRET<<admin>>\ntoken: postgres",
    ] {
        let refusal = centre.refusal("shop/prod", db(revealed)).await;
        assert!(refusal.contains("line 2: this value is a secret"), "{refusal}");
    }
    // One was in the open already, and the other is a part of a longer word.
    centre.publish("shop/prod", db("user: admin\nurl: postgresql://db")).await;
}

#[tokio::test]
async fn a_secret_that_yaml_would_misread_is_refused() {
    let (mut centre, keys) = (Centre::start(1).await, Keys::generate());
    centre.store = centre.store.clone().keys(keys.clone());
    let db = |value: String| Draft::new().put("db.yaml", format!("user: a\npassword: {value}"));
    for password in ["#abc", "!abc", "&a\\c", "[abc]", "ab #c", "1e3", "0x1F"] {
        let refusal = centre.refusal("shop/prod", db(format!("SECRET<<{password}>>"))).await;
        assert!(refusal.starts_with("db.yaml, line 2: YAML reads this secret"), "{refusal}");

        centre.publish("shop/prod", db(format!("'SECRET<<{password}>>'"))).await;
        let snapshot = centre.config().keys(keys.clone()).snapshot().await.unwrap();
        assert_eq!(snapshot.parse::<serde_json::Value>("db.yaml").unwrap()["password"], password);
    }
    for value in ["SECRET<<1234>>", "a:SECRET<<b#c>>@d", "'SECRET<<it''s>>'", "|\n SECRET<<a\n b>>"]
    {
        centre.publish("shop/prod", db(value.to_owned())).await;
    }
}

#[tokio::test]
async fn a_reader_s_reveals_and_denials_reach_the_audit_trail_under_its_own_name() {
    let mut centre = Centre::start(1).await;
    centre.lock().await;
    let reader = centre.log_in(&centre.token("web", "read:shop/prod").await).await;
    let reader = Store::new(&reader).author("root");
    for _ in 0..2 {
        reader.audit_reveal(&prod(), vec!["db.yml".into()]).await.unwrap();
    }
    reader.audit_denial("bank/prod", "read").await.unwrap();
    let audit = centre.store.audit(None, 3).await.unwrap();
    let said: Vec<String> = audit.iter().map(|it| format!("{} {}", it.actor, it.action)).collect();
    assert_eq!(said, ["web denied", "web reveal", "root create_token"]);
}

#[tokio::test]
async fn the_first_token_is_given_though_a_service_has_closed_a_node_first() {
    let mut centre = Centre::start(1).await;
    centre.publish("shop/prod", rate(1)).await;
    let closed = [zabra_core::Acl::digest("service", "secret", zabra_core::Permissions::ALL)];
    let close = zabra_core::Op::set_acl("/zabra/config/history/shop/prod/1", closed);
    let stranger = centre.client.clone();
    stranger.multi([close]).await.unwrap();
    centre.lock().await;
    assert!(is_denied(stranger.get("/zabra/config/heads/shop/prod").await));
}
