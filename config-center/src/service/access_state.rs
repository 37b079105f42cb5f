//! The tokens as they are now.

use tokio::sync::watch;
use zabra_core::{Client, Retry};

use crate::access::Access;
use crate::{Result, layout};

pub const LOCKED_OUT: &str = "access control is on, and the service is not logged in as an admin; \
                              start it with an admin's token in ZABRA_LOGIN";

pub struct AccessState {
    pub tokens: Access,
    /// The ensemble hides changes from a client that may not read them, so a service without
    /// rights would serve old releases without knowing.
    pub is_locked_out: bool,
}

impl AccessState {
    pub async fn read(client: &Client) -> Result<Self> {
        let access = Access::read(client).await?;
        // Only those who may change an ACL see its digests.
        let is_locked_out =
            access.is_on() && client.acl(layout::ACCESS).await?.0 != access.acl(layout::ACCESS);
        Ok(Self { tokens: access, is_locked_out })
    }
}

pub async fn keep(client: &Client, access: watch::Sender<AccessState>) {
    let mut retry = Retry::new(client, "read the tokens");
    loop {
        let Err(error) = follow(client, &access, &mut retry).await;
        let Ok(()) = retry.after(error).await else { return };
    }
}

async fn follow(
    client: &Client,
    access: &watch::Sender<AccessState>,
    retry: &mut Retry,
) -> Result<std::convert::Infallible> {
    let mut changes = client.watch(layout::ACCESS).await?;
    loop {
        let next = AccessState::read(client).await?;
        if next.is_locked_out {
            tracing::error!("{LOCKED_OUT}");
        }
        access.send_replace(next);
        retry.reset();
        changes.next().await?;
    }
}
