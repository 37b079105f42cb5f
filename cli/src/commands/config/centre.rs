//! The calls that a checkout needs, made to the ensemble or through the HTTP service.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Method, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use zabra_config::{Draft, Environment, Error, Problem, Proposal, Scope, Store, Terms};

use super::one_line;
use crate::connection::ClientArgs;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub type Files = BTreeMap<String, Vec<u8>>;

pub enum Centre<'a> {
    Ensemble(&'a Store),
    Service(Service),
}

#[derive(Deserialize)]
pub struct Comparison {
    pub base: u64,
    pub problems: Vec<Problem>,
    pub changes: Vec<Change>,
}

#[derive(Deserialize)]
pub struct Change {
    pub name: String,
    pub change: String,
    pub diff: String,
}

/// Both ways give the JSON of the HTTP API, so that they cannot come to differ.
impl Centre<'_> {
    /// Those that have a release.
    pub async fn environments(&self) -> Result<Vec<Environment>> {
        let mut environments = match self {
            Self::Ensemble(store) => store.environments().await?,
            Self::Service(service) => {
                let mut apps = service.call(Method::GET, "apps", None).await?;
                let apps = apps["apps"].as_array_mut().context("the answer lists no apps")?;
                let lists =
                    apps.iter_mut().map(|app| serde_json::from_value(app["environments"].take()));
                lists.collect::<Result<Vec<Vec<_>>, _>>()?.concat()
            }
        };
        environments.retain(|environment| environment.stable.is_some());
        Ok(environments)
    }

    /// The environment's own stable files, with their secrets sealed.
    pub async fn files(&self, scope: &Scope) -> Result<Files> {
        let service = match self {
            Self::Ensemble(store) => return Ok(store.export(scope).await?),
            Self::Service(service) => service,
        };
        let body = service.call(Method::GET, &path(scope, "?sealed=true"), None).await?;
        let file = |file: &Value| {
            let content = match &file["content"] {
                Value::String(text) => text.clone().into_bytes(),
                binary => BASE64_STANDARD.decode(binary["base64"].as_str()?).ok()?,
            };
            Some((file["name"].as_str()?.to_owned(), content))
        };
        let files = body["files"].as_array().and_then(|files| files.iter().map(file).collect());
        files.context("the answer lists no files")
    }

    pub async fn compare(&self, scope: &Scope, files: &Files) -> Result<Comparison> {
        Ok(serde_json::from_value(match self {
            Self::Ensemble(store) => json!(store.preview(scope, &draft(files)).await?),
            Self::Service(service) => {
                service.call(Method::POST, &path(scope, "/preview"), Some(body(files))).await?
            }
        })?)
    }

    /// Gives a `release` with its `warnings`, or a `proposal`.
    pub async fn replace(
        &self,
        scope: &Scope,
        files: &Files,
        base: u64,
        comment: &str,
    ) -> Result<Value> {
        match self {
            Self::Ensemble(store) => {
                let terms = Terms::new().comment(comment).based_on(base);
                match store.publish(scope, &draft(files), &terms).await {
                    Err(Error::Proposed { proposal }) => Ok(json!({"proposal": proposal})),
                    published => Ok(json!(published?)),
                }
            }
            Self::Service(service) => {
                let mut body = body(files);
                (body["base"], body["comment"]) = (base.into(), comment.into());
                service.call(Method::POST, &path(scope, "/releases"), Some(body)).await
            }
        }
    }

    /// Refuses while an instance reads it.
    pub async fn delete(&self, scope: &Scope) -> Result<()> {
        let (app, env) = (scope.app(), Some(scope.env()));
        match self {
            Self::Ensemble(store) => {
                if let Some(reader) = store.readers(app, env).await?.first() {
                    let name = one_line(&reader.receipt.instance.name);
                    bail!("{name} still reads it; stop that, or use `zabra config delete`");
                }
                store.delete(app, env).await?;
            }
            Self::Service(service) => {
                _ = service.call(Method::DELETE, &path(scope, ""), None).await?
            }
        }
        Ok(())
    }
}

/// What [`Centre::replace`] made, for people.
pub fn describe(scope: &Scope, mut made: Value) -> Result<(String, Vec<Problem>)> {
    if let Some(proposal) = serde_json::from_value::<Option<Proposal>>(made["proposal"].take())? {
        let warnings = proposal.warnings.clone();
        return Ok((Error::Proposed { proposal: proposal.into() }.to_string(), warnings));
    }
    let warnings = serde_json::from_value::<Option<_>>(made["warnings"].take())?;
    Ok((
        format!("{scope} is at release {}", made["release"]["number"]),
        warnings.unwrap_or_default(),
    ))
}

fn draft(files: &Files) -> Draft {
    files.iter().fold(Draft::new().remove_others(), |draft, (name, it)| draft.put(name, &**it))
}

fn body(files: &Files) -> Value {
    let file =
        |(name, it): (&String, _)| (name.clone(), json!({"base64": BASE64_STANDARD.encode(it)}));
    json!({"files": Value::from_iter(files.iter().map(file)), "remove_others": true})
}

fn path(scope: &Scope, rest: &str) -> String {
    format!("apps/{}/envs/{}{rest}", scope.app(), scope.env())
}

pub struct Service {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
}

impl Service {
    pub fn new(url: &str, connection: &ClientArgs) -> Result<Self> {
        let token = connection.login.clone().filter(|login| !login.is_empty());
        let url = web_url(url)?.as_str().trim_end_matches('/').to_owned();
        Ok(Self { http: http_client(connection, REQUEST_TIMEOUT)?, url, token })
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let request = self.http.request(method, format!("{}/api/v1/{path}", self.url));
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token));
        let request = body.iter().fold(request, |request, body| request.json(body));
        let response = request.send().await.context("cannot reach the service")?;
        let status = response.status();
        let body = response.json::<Value>().await;
        let body =
            body.with_context(|| format!("the answer ({status}) is not zabra's; check --url"))?;
        if !status.is_success() {
            let lines = body["message"].as_str().unwrap_or_default().lines().map(one_line);
            bail!("the service answered {status}: {}", lines.collect::<Vec<_>>().join("\n"));
        }
        Ok(body)
    }
}

pub fn web_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("the URL must start with http:// or https://")
}

/// Trusts the system's authorities and that of --ca. It follows no redirect.
pub fn http_client(connection: &ClientArgs, timeout: Duration) -> Result<reqwest::Client> {
    let mut builder =
        reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none());
    if let Some(file) = connection.ca.as_ref().filter(|file| !file.is_empty()) {
        let pem = std::fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
        let authorities = Certificate::from_pem_bundle(&pem)?.into_iter();
        builder = authorities.fold(builder, reqwest::ClientBuilder::add_root_certificate);
    }
    Ok(builder.build()?)
}
