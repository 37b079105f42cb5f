//! `zabra config webhook`.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{StatusCode, Url, header};
use ring::hmac;
use serde_json::json;
use zabra_config::AuditEntry;
use zabra_core::Retry;

use super::OpenCentre;
use super::centre::{http_client, web_url};
use crate::connection::ClientArgs;
use crate::signals::until_signalled;

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MIN_SECRET_BYTES: usize = 16;
/// These are about access, and not about what is out.
const UNREPORTED: [&str; 4] = ["reveal", "denied", "create_token", "revoke_token"];

/// Report releases, proposals and aborts to a URL, as signed JSON
///
/// It goes on from where it left off. Of several that run for one URL, one reports at a time.
/// Under access control it takes an admin's token.
#[derive(clap::Args)]
pub struct Webhook {
    #[arg(value_parser = web_url)]
    url: Url,
    /// The key of each report's HMAC-SHA256. The variable keeps it out of process listings
    #[arg(long, env = "ZABRA_CONFIG_WEBHOOK_SECRET", hide_env_values = true)]
    secret: String,
    /// How often a report is tried before it is dropped
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=100))]
    attempts: u32,
}

impl Webhook {
    pub(super) async fn run(self, centre: &OpenCentre, connection: &ClientArgs) -> Result<()> {
        ensure!(
            self.secret.len() >= MIN_SECRET_BYTES,
            "give a secret of {MIN_SECRET_BYTES} bytes or more"
        );
        let (stop, http) = (until_signalled()?, http_client(connection, TIMEOUT)?);
        let retry = Retry::new(&centre.client, "follow the audit trail");
        let report = retry.run(zabra_config::Error::is_transient, || self.follow(centre, &http));
        tokio::select! {
            Err(error) = report => Err(error.into()),
            () = stop => Ok(()),
        }
    }

    async fn follow(
        &self,
        centre: &OpenCentre,
        http: &reqwest::Client,
    ) -> zabra_config::Result<Infallible> {
        let mut cursor = centre.store.audit_cursor(self.url.as_str()).await?;
        // The rest of a URL is often a secret.
        let host = self.url.host_str().unwrap_or_default();
        let _ = centre.output.print(format!("reporting to {host}"), json!({"host": host}));
        loop {
            let entry = cursor.next().await?;
            if !UNREPORTED.contains(&&*entry.action) {
                self.deliver(http, &entry).await;
            }
            cursor.done(&entry).await?;
        }
    }

    async fn deliver(&self, http: &reqwest::Client, entry: &AuditEntry) {
        let body = json!(entry).to_string();
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes());
        let tag = hmac::sign(&key, body.as_bytes());
        let signature: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let mut pause = FIRST_PAUSE;
        for attempt in 1..=self.attempts {
            let request = http
                .post(self.url.clone())
                .header(header::CONTENT_TYPE, "application/json")
                .header("x-zabra-signature", format!("sha256={signature}"));
            let (cause, may_pass) = match request.body(body.clone()).send().await {
                Ok(response) if response.status().is_success() => return,
                Ok(response) => {
                    let status = response.status();
                    let is_busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS]
                        .contains(&status);
                    (status.to_string(), is_busy || status.is_server_error())
                }
                Err(error) => (format!("{:#}", anyhow::Error::from(error.without_url())), true),
            };
            if !may_pass || attempt == self.attempts {
                tracing::error!(id = entry.id, attempt, %cause, "dropped a report; the audit trail has it");
                return;
            }
            tracing::warn!(id = entry.id, attempt, %cause, "will send a report again");
            tokio::time::sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}
