//! Asks every server of an ensemble about itself. This needs no session and no majority.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use zabra_core::transport::Transport;
use zabra_core::{Error, Role, ServerId, Status};

use crate::connection::ClientArgs;

/// Each address that was asked, with its server's status or the cause of its silence.
pub struct Survey(pub Vec<(String, Result<Status, String>)>);

impl Survey {
    /// Asks the servers given.
    pub async fn of_given(client: &ClientArgs) -> Result<Self> {
        Ok(Self::of(&client.transport()?, &client.server).await)
    }

    /// Asks the servers given, and then the other members that they know of.
    pub async fn of_all(client: &ClientArgs) -> Result<Self> {
        let mut survey = Self::of_given(client).await?;
        let members = survey.best().into_iter().flat_map(|status| &status.members);
        let others: Vec<String> = members
            .filter(|member| survey.status_of(member.id).is_none())
            .filter_map(|member| member.client_address.clone())
            .filter(|address| survey.0.iter().all(|(asked, _)| asked != address))
            .collect();
        survey.0.extend(Self::of(&client.transport()?, &others.join(",")).await.0);
        Ok(survey)
    }

    /// Asks the servers in a list that is separated by commas.
    pub async fn of(transport: &dyn Transport, addresses: &str) -> Self {
        let ask = async |address: &str| {
            let status = zabra_core::client::status(transport, address).await;
            let cause = |error| match error {
                Error::Unavailable { cause } => cause,
                error => error.to_string(),
            };
            (address.to_owned(), status.map_err(cause))
        };
        let (addresses, _chroot) = addresses.split_once('/').unwrap_or((addresses, ""));
        let addresses = addresses.split(',').map(str::trim).filter(|text| !text.is_empty());
        Self(join_all(addresses.map(ask)).await)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.0.iter().filter_map(|(_, status)| status.as_ref().ok())
    }

    pub fn status_of(&self, id: ServerId) -> Option<&Status> {
        self.statuses().find(|status| status.id == id)
    }

    /// The serving leader's status, or else the most recent.
    pub fn best(&self) -> Result<&Status> {
        let best = self.statuses().max_by_key(|status| (leads(status), status.epoch, status.zxid));
        best.context("no server answered; check --server, or start an ensemble with `zabra dev`")
    }
}

pub fn leads(status: &Status) -> bool {
    status.role == Role::Leading && status.is_serving
}
