//! How a server that was added to a running ensemble learns the members.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use zabra_core::server::MemberConfig;
use zabra_core::server::state::members::Members;
use zabra_core::server::storage::meta::{META_FILE, Meta};
use zabra_core::transport::Transport;
use zabra_core::{Member, ServerId, Status, Version};
use zabra_quic::Quic;

use super::settings::Settings;
use crate::commands::survey::Survey;
use crate::connection::security;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Settings {
    /// With `join`, puts the ensemble's members in place of any that are listed.
    pub async fn learn_members(&mut self) -> Result<()> {
        self.join.take_if(|addresses| addresses.trim().is_empty());
        let Some(addresses) = &self.join else { return Ok(()) };
        let id = ServerId(self.id.context("`join` needs `id`, as given to `zabra member add`")?);
        let data_dir = self.data_dir.as_ref().context("`join` needs `data_dir`")?;
        let tls = &self.tls;
        let security = security(tls.ca.as_ref(), tls.cert.as_ref(), tls.key.as_ref())?;
        let transport =
            Quic::with_security(security.danger_insecure(self.insecure.unwrap_or(false)))?;
        let members = ask(id, &transport, addresses, remembered(id, data_dir)).await?;
        self.members = members.into_iter().map(Into::into).collect();
        Ok(())
    }
}

/// The members that a server's own directory remembers, if it is among them.
pub fn remembered(id: ServerId, data_dir: &Path) -> Option<Vec<MemberConfig>> {
    // Whatever is wrong with the file, opening the directory reports it.
    let meta = Meta::parse(&std::fs::read(data_dir.join(META_FILE)).ok()?).ok()?;
    let Members { list, .. } = &*meta.members.filter(|members| members.get(id).is_some())?;
    let members = list.iter().map(|member| MemberConfig {
        id: member.id,
        peer_address: member.peer_address.clone(),
        client_address: member.client_address.clone(),
        is_voter: member.is_voter,
    });
    Some(members.collect())
}

/// Asks the ensemble at `addresses` for its members, and waits while none of them serves. A server
/// that remembers them asks only once, in case its own addresses have been changed.
async fn ask(
    id: ServerId,
    transport: &dyn Transport,
    addresses: &str,
    remembered: Option<Vec<MemberConfig>>,
) -> Result<Vec<MemberConfig>> {
    let (mut last_causes, mut has_looked_twice) = (String::new(), false);
    loop {
        let survey = Survey::of(transport, addresses).await;
        let describe = |member: &Member| {
            Some(MemberConfig {
                id: member.id,
                peer_address: member.peer_address.clone()?,
                client_address: member.client_address.clone(),
                is_voter: member.is_voter,
            })
        };
        if let Some(remembered) = remembered {
            let is_current =
                |best: &&Status| best.is_serving && best.members.iter().any(|it| it.id == id);
            let current = survey.best().ok().filter(is_current);
            return Ok(current
                .and_then(|it| it.members.iter().map(describe).collect())
                .unwrap_or(remembered));
        }
        match survey.best() {
            Ok(best) if best.is_serving && best.version == Version::FIRST => bail!(
                "that ensemble is at version 1, and cannot be joined; run `zabra upgrade finish` \
                 first, or give this server its list of members"
            ),
            Ok(best)
                if best.version > Version::FIRST && best.members.iter().any(|it| it.id == id) =>
            {
                if let Some(members) = best.members.iter().map(describe).collect() {
                    return Ok(members);
                }
            }
            // A follower may be a moment behind the command that added this server.
            Ok(best) if best.is_serving && std::mem::replace(&mut has_looked_twice, true) => bail!(
                "server {id} is not a member of that ensemble; first run \
                 `zabra member add {id} PEER_ADDRESS CLIENT_ADDRESS`"
            ),
            _ => {}
        }
        let causes: Vec<&str> =
            survey.0.iter().filter_map(|(_, it)| it.as_ref().err()).map(String::as_str).collect();
        if std::mem::replace(&mut last_causes, causes.join("; ")) != last_causes {
            tracing::warn!(
                causes = last_causes,
                "cannot learn the members from `join`; still trying"
            );
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
