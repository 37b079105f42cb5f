//! `released.json` has the nodes that version 0.1.0 wrote, and the values that it read from them.
//! Its key protects nothing else.

use serde::Deserialize;
use serde_json::Value;
use zabra_config::{Draft, Keys, Terms};
use zabra_core::Op;

use crate::support::{Centre, prod, rate};

#[tokio::test]
async fn what_the_first_version_stored_opens_unchanged() {
    let (centre, directory) = (Centre::start(1).await, tempfile::tempdir().unwrap());
    let sample: Value = serde_json::from_str(include_str!("released.json")).unwrap();
    for node in sample["nodes"].as_array().unwrap() {
        let create = Op::create(node[0].as_str().unwrap(), node[1].as_str().unwrap());
        centre.client.multi([create.with_parents()]).await.unwrap();
    }
    let file = directory.path().join("keys");
    std::fs::write(&file, sample["key"].as_str().unwrap()).unwrap();
    let snapshot = centre.config().keys(Keys::load(&file).unwrap()).snapshot().await.unwrap();
    for (name, values) in sample["values"].as_object().unwrap() {
        assert_eq!(&snapshot.parse::<Value>(name).unwrap(), values, "{name}");
    }
    let masked = sample["masked"].as_str().unwrap();
    assert_eq!(snapshot.masked().without_default().content("app.yml").unwrap(), masked);
    let canary = centre.config().label("beta").snapshot().await.unwrap();
    assert_eq!(canary.content("motd").unwrap(), "canary\n");

    // A mask that it showed still stands for its secret after the key is rotated.
    let (store, terms) = (centre.store.keys(Keys::add_to(&file).unwrap()), Terms::new());
    store.promote(&prod(), &terms).await.unwrap();
    store.reseal(&prod(), &terms).await.unwrap().unwrap();
    let again = store.publish(&prod(), &Draft::new().put("app.yml", masked), &terms).await;
    assert!(!again.unwrap().is_new);
}

/// What that version requires of the nodes that it reads. It ignores other fields.
#[allow(dead_code, reason = "they only have to decode")]
mod first_version {
    use super::*;

    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Right {
        Read,
        Publish,
    }

    #[derive(Deserialize)]
    pub struct Grant {
        right: Right,
        app: String,
        env: String,
    }

    #[derive(Deserialize)]
    pub struct Token {
        name: String,
        hash: String,
        pub grants: Vec<Grant>,
    }

    #[derive(Deserialize)]
    pub struct Release {
        pub number: u64,
        kind: String,
        author: String,
        time: u64,
        comment: String,
        files: std::collections::BTreeMap<String, String>,
        changed: Vec<String>,
    }
}

#[tokio::test]
async fn the_first_version_reads_what_this_one_stores_and_cannot_pass_a_review() {
    async fn read<T: serde::de::DeserializeOwned>(centre: &Centre, path: &str) -> T {
        let node = centre.client.get(format!("/zabra/config/{path}")).await.unwrap();
        serde_json::from_slice(node.data.strip_prefix(b"v1 ").unwrap()).unwrap()
    }
    let mut centre = Centre::start(1).await;
    centre.lock().await;
    centre.token("viewer", "view:shop/*").await;
    centre.publish("shop/prod", rate(1)).await;
    centre.store.protect(&prod()).await.unwrap();

    let tokens: Vec<first_version::Token> = read(&centre, "access").await;
    assert!(tokens[1].grants.is_empty(), "a view grant must not become one that reveals");
    let head: (first_version::Release, Option<Value>) = read(&centre, "heads/shop/prod").await;
    // It would have to create this node.
    let next: first_version::Release = read(&centre, "history/shop/prod/2").await;
    assert_eq!((head.0.number, next.number), (1, 2));
}
