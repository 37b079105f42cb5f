//! The tokens as they are now.

use tokio::sync::watch;
use zabra_core::Client;

use crate::access::Access;
use crate::track::RETRY_PAUSE;
use crate::{Result, layout};

pub const LOCKED_OUT: &str = "access control is on, and the service is not logged in as an admin; \
                              start it with an admin's token in ZABRA_LOGIN";

pub struct Gate {
    pub access: Access,
    /// The ensemble hides changes from a client that may not read them, so a service without
    /// rights would serve old releases without knowing.
    pub is_locked_out: bool,
}

impl Gate {
    pub async fn read(client: &Client) -> Result<Self> {
        let access = Access::read(client).await?;
        // Only those who may change an ACL see its digests.
        let is_locked_out =
            access.is_on() && client.acl(layout::ACCESS).await?.0 != access.acl(layout::ACCESS);
        Ok(Self { access, is_locked_out })
    }
}

pub async fn keep(client: &Client, gate: watch::Sender<Gate>) {
    loop {
        let error = follow(client, &gate).await.unwrap_err();
        tracing::debug!(%error, "will read the tokens again");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn follow(client: &Client, gate: &watch::Sender<Gate>) -> Result<std::convert::Infallible> {
    let mut changes = client.watch(layout::ACCESS).await?;
    loop {
        let next = Gate::read(client).await?;
        if next.is_locked_out {
            tracing::error!("{LOCKED_OUT}");
        }
        gate.send_replace(next);
        changes.next().await?;
    }
}
