use serde::Deserialize;
use zabra_config::{Config, Draft, Release, Scope, Store, Terms};
use zabra_core::Client;
use zabra_testkit::{Ensemble, PATIENCE};

#[derive(Debug, PartialEq, Deserialize)]
pub struct Limits {
    pub rate: u32,
}

pub fn scope(text: &str) -> Scope {
    text.parse().unwrap()
}

pub fn prod() -> Scope {
    scope("shop/prod")
}

pub fn rate(value: impl std::fmt::Display) -> Draft {
    Draft::new().put("limits.toml", format!("rate = {value}\n"))
}

pub struct Centre {
    pub ensemble: Ensemble,
    pub client: Client,
    pub store: Store,
}

impl Centre {
    pub async fn start(servers: u64) -> Self {
        let ensemble = Ensemble::start(servers).await;
        let client = ensemble.client_builder().session_timeout(PATIENCE).connect().await.unwrap();
        Self { store: Store::new(&client).author("ann"), client, ensemble }
    }

    pub fn config(&self) -> Config {
        Config::new(&self.client, "shop/prod").unwrap()
    }

    pub async fn publish(&self, to: &str, draft: Draft) -> Release {
        self.store.publish(&scope(to), &draft, &Terms::new()).await.unwrap().release
    }

    pub async fn refusal(&self, to: &str, draft: Draft) -> String {
        self.store.publish(&scope(to), &draft, &Terms::new()).await.unwrap_err().to_string()
    }

    pub async fn log_in(&self, token: &str) -> Client {
        let (name, secret) = token.split_once(':').unwrap();
        self.ensemble.client_builder().login(name, secret).connect().await.unwrap()
    }

    /// Turns access control on, and goes on as the admin, whose token this gives.
    pub async fn lock(&mut self) -> String {
        let token =
            self.store.create_token(zabra_config::Token::new("root").admin()).await.unwrap();
        self.client = self.log_in(&token).await;
        self.store = Store::new(&self.client).author("root");
        token
    }

    pub async fn token(&self, name: &str, grant: &str) -> String {
        let token = zabra_config::Token::new(name).grant(grant.parse().unwrap());
        self.store.create_token(token).await.unwrap()
    }
}

#[cfg(feature = "service")]
pub use web::*;

#[cfg(feature = "service")]
mod web {
    use reqwest::{Method, RequestBuilder};
    use serde_json::Value;
    use zabra_config::Keys;
    use zabra_config::service::{Caller, Service};
    use zabra_testkit::soon;

    pub const PROD: &str = "/api/v1/apps/shop/envs/prod";

    /// A service, and a client of it.
    #[derive(Clone)]
    pub struct Web {
        pub url: String,
        pub token: Option<String>,
        http: reqwest::Client,
    }

    impl Web {
        pub async fn start(client: &zabra_core::Client, keys: Keys) -> Self {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let whose = async |caller: Caller| format!("{:?}", caller.login().map(|it| it.0));
            let added = axum::Router::new().route("/added", axum::routing::get(whose));
            let service = Service::new(client, keys, listener).await.unwrap().merge(added);
            tokio::spawn(service.run(std::future::pending()));
            Self { url, token: None, http: reqwest::Client::builder().no_proxy().build().unwrap() }
        }

        pub fn with(&self, token: &str) -> Self {
            Self { token: Some(token.to_owned()), ..self.clone() }
        }

        pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
            let request = self.http.request(method, format!("{}{path}", self.url));
            self.token.iter().fold(request, RequestBuilder::bearer_auth)
        }

        pub async fn get(&self, path: &str) -> (u16, Value) {
            send(self.request(Method::GET, path)).await
        }

        pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
            send(self.request(Method::POST, path).json(&body)).await
        }

        pub async fn events(&self, path: &str) -> Events {
            let response = self.request(Method::GET, path).send().await.unwrap();
            Events { response: response.error_for_status().unwrap(), unread: String::new() }
        }
    }

    /// A body that is not JSON comes as a string.
    pub async fn send(request: RequestBuilder) -> (u16, Value) {
        let response = soon("a response", request.send()).await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        (status, serde_json::from_str(&text).unwrap_or(text.into()))
    }

    pub struct Events {
        response: reqwest::Response,
        unread: String,
    }

    impl Events {
        /// The data of the next event; `None` at the end of the stream.
        pub async fn next(&mut self) -> Option<Value> {
            loop {
                while let Some(end) = self.unread.find('\n') {
                    let line: String = self.unread.drain(..=end).collect();
                    if let Some(data) = line.strip_prefix("data: ") {
                        return Some(serde_json::from_str(data).unwrap());
                    }
                }
                let chunk = self.response.chunk().await.unwrap()?;
                self.unread += str::from_utf8(&chunk).unwrap();
            }
        }

        pub async fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) {
            soon("an event", async { while !is_wanted(&self.next().await.unwrap()) {} }).await;
        }
    }
}
