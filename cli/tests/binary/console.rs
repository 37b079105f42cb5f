//! What `zabra config serve` gives the console's pages about the ensemble.

use serde_json::Value;

use crate::support::{Ensemble, Process, Run};

struct Console {
    url: String,
    _service: Process,
}

impl Console {
    fn start(ensemble: &Ensemble, flags: &[&str]) -> Self {
        let mut serve = ensemble.zabra(&["config", "serve", "--listen", "127.0.0.1:0", "--json"]);
        let mut service = serve.args(flags).start();
        let ready: Value = serde_json::from_str(&service.next_line()).unwrap();
        Self { url: ready["url"].as_str().unwrap().to_owned(), _service: service }
    }

    async fn get(&self, path: &str, token: &str) -> (u16, String) {
        fetch(&format!("{}/console/{path}", self.url), token).await
    }
}

async fn fetch(url: &str, token: &str) -> (u16, String) {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = http.get(url).bearer_auth(token).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_the_one_server_that_it_was_given() {
    let mut ensemble = Ensemble::start(3);
    let given = if ensemble.leader() == 1 { 2 } else { 1 };
    ensemble.zabra(&["create", "-p", "/team/kept", "still here"]).ok();
    let server = format!("{}/team", ensemble.address(given));
    let console = Console::start(&ensemble, &["--server", &server]);
    let metrics = fetch(&format!("http://{}/metrics", ensemble.admin_address(given)), "").await.1;
    for line in ["zabra_members 3", "zabra_voters 3", "zabra_members_changing 0"] {
        assert!(metrics.lines().any(|it| it == line), "{metrics}");
    }
    ensemble.kill(given);
    let (_, servers) = console.get("pages/servers", "").await;
    assert!(servers.contains("2 of 3") && servers.matches("voter").count() == 3, "{servers}");
    assert_eq!(console.get("value?subject=/kept", "").await, (200, "still here".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tree_gives_whole_values_and_no_hashes() {
    let ensemble = Ensemble::start(1);
    let large = "x".repeat(900_000);
    ensemble.client().await.create("/large", &large).await.unwrap();
    let root = ensemble.zabra(&["config", "token", "create", "root", "--admin"]).ok();
    let root = root.trim();
    let create = ["config", "token", "create", "ann", "read:shop/*", "--login", root];
    let reader = ensemble.zabra(&create).ok();
    let console = Console::start(&ensemble, &["--login", root]);

    let hash = zabra_core::Identity::digest(root).id.replace("root:", "");
    for token in [root, reader.trim()] {
        assert!(console.get("value?subject=/large", token).await == (200, large.clone()));
        assert_eq!(console.get("value?subject=/zabra/config/access", token).await.0, 403);
        let (status, page) = console.get("pages/tree?subject=/zabra/config/access", token).await;
        assert!(status == 200 && !page.contains(&hash), "{page}");
    }
    assert_eq!(console.get("value?subject=/large", "ann:wrong").await.0, 401);
}
