//! The settings of the ZooKeeper port, and a server's settings as a `zoo.cfg` gives them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toml::{Table, Value};
use zabra_zookeeper_compat::{PortConfig, Whitelist, ZooCfg};

use super::settings::Settings;
use super::values::{Address, Member};
use crate::connection::switch;

#[derive(Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Settings under [zookeeper]")]
pub struct ZooKeeper {
    /// Serve ZooKeeper's clients on the client port, over TCP in clear text [default: with a
    /// zoo.cfg, on loopback or if insecure, unless clients must show a certificate]
    #[arg(long = "zookeeper", env = "ZABRA_ZOOKEEPER", value_name = "BOOL", value_parser = switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    enabled: Option<bool>,
    /// The most ZooKeeper connections from one IP address [default: 0, no limit]
    #[arg(long, env = "ZABRA_MAX_CONNECTIONS_PER_ADDRESS", value_name = "VALUE")]
    max_connections_per_address: Option<usize>,
    /// The four-letter words to answer besides srvr, or * for all
    #[arg(long, env = "ZABRA_FOUR_LETTER_WORDS", value_name = "WORD,...", value_delimiter = ',')]
    four_letter_words: Option<Vec<String>>,
    #[serde(skip)]
    #[arg(skip)]
    from_zoo_cfg: Option<PortConfig>,
}

impl ZooKeeper {
    /// `None` if the port stays closed. It has no TLS, so it does not open unasked where that
    /// would undo the protection of the QUIC port.
    pub fn into_config(
        self,
        address: SocketAddr,
        is_insecure: bool,
        needs_certificates: bool,
    ) -> Option<PortConfig> {
        let is_expected = self.from_zoo_cfg.is_some() || address.ip().is_loopback() || is_insecure;
        if self.enabled.is_none() && self.from_zoo_cfg.is_some() && needs_certificates {
            tracing::warn!(
                "ZooKeeper's clients are not served, because they cannot show a certificate; \
                 `zabra.zookeeper.enabled=true` lets them in without one"
            );
        }
        if !self.enabled.unwrap_or(is_expected && !needs_certificates) {
            return None;
        }
        let mut config = self.from_zoo_cfg.unwrap_or_default();
        if let Some(limit) = self.max_connections_per_address {
            config.max_connections_per_address = Some(limit).filter(|&limit| limit > 0);
        }
        config.whitelist = self.four_letter_words.map_or(config.whitelist, Whitelist::of);
        Some(config)
    }
}

/// Whether `file` is named as ZooKeeper's packages, or Kafka's, name theirs.
pub fn is_zoo_cfg(file: &Path) -> bool {
    let endings = ["cfg", "conf", "properties"];
    file.extension().is_some_and(|ending| endings.iter().any(|e| ending.eq_ignore_ascii_case(e)))
}

/// A `zabra.` key outranks the ZooKeeper key for the same setting.
pub fn read_zoo_cfg(file: &Path) -> Result<Settings> {
    let zoo = ZooCfg::load(file)?;
    let own = own_settings(&zoo.zabra);
    let mut settings = own.with_context(|| format!("in the `zabra.` keys of {file:?}"))?;
    settings.start_paths_from(file);
    if !zoo.ignored.is_empty() {
        let keys = zoo.ignored.join(", ");
        tracing::warn!("these keys of {file:?} have no meaning to zabra, and are ignored: {keys}");
    }

    if settings.members.is_empty() {
        settings.members = members(&zoo)?;
    }
    settings.id.get_or_insert(zoo.id.0);
    settings.data_dir.get_or_insert(zoo.data_dir);
    settings.log_dir = settings.log_dir.or(zoo.log_dir);
    settings.client_listen.get_or_insert(zoo.client_listen.parse()?);
    settings.peer_listen = settings.peer_listen.or(address(zoo.peer_listen.as_deref())?);
    settings.super_digest = settings.super_digest.or(zoo.super_digest);
    let (timing, limits) = (&mut settings.timing, &mut settings.limits);
    timing.min_session_timeout.get_or_insert(zoo.min_session_timeout.into());
    timing.max_session_timeout.get_or_insert(zoo.max_session_timeout.into());
    timing.reap_interval = timing.reap_interval.or(zoo.reap_interval.map(Into::into));
    limits.max_connections = limits.max_connections.or(zoo.max_connections);
    settings.zookeeper.from_zoo_cfg = Some(zoo.port);
    Ok(settings)
}

fn members(zoo: &ZooCfg) -> Result<Vec<Member>> {
    if zoo.servers.is_empty() {
        let peer_address = Address::any_loopback_port();
        return Ok(vec![Member {
            id: zoo.id.0,
            peer_address,
            client_address: None,
            observer: false,
        }]);
    }
    let members = zoo.servers.iter().map(|server| {
        Ok(Member {
            id: server.id.0,
            peer_address: server.peer_address.parse()?,
            client_address: address(server.client_address.as_deref())?,
            observer: !server.is_voter,
        })
    });
    members.collect()
}

fn address(text: Option<&str>) -> Result<Option<Address>> {
    text.map(str::parse).transpose()
}

/// Reads `zabra.timing.heartbeat=20ms` as `zabra.toml` would `timing.heartbeat = "20ms"`.
fn own_settings(keys: &BTreeMap<String, String>) -> Result<Settings> {
    let mut root = Table::new();
    for (key, text) in keys {
        ensure!(!text.is_empty(), "`zabra.{key}` is empty; give it a value, or delete the line");
        let value = match (text.parse(), switch(text)) {
            _ if key == "zookeeper.four_letter_words" => text.split(',').collect::<Vec<_>>().into(),
            (Ok(number), _) => Value::Integer(number),
            (_, Ok(flag)) => Value::Boolean(flag),
            _ => Value::from(text.as_str()),
        };
        let (table, name) = match key.split_once('.') {
            Some((table, name)) => {
                (root.entry(table).or_insert_with(|| Table::new().into()).as_table_mut(), name)
            }
            None => (Some(&mut root), key.as_str()),
        };
        table
            .with_context(|| format!("`zabra.{key}` is not a setting"))?
            .insert(name.into(), value);
    }
    Ok(root.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_opens_unasked_only_where_it_undoes_no_protection() {
        let (loopback, network) = ("127.0.0.1:2181", "10.0.0.1:2181");
        for (enabled, has_zoo_cfg, address, is_insecure, needs_certificates, opens) in [
            (None, false, loopback, false, false, true),
            (None, false, network, false, false, false),
            (None, false, network, true, false, true),
            (None, true, network, false, false, true),
            (None, true, loopback, true, true, false),
            (Some(true), false, network, false, true, true),
            (Some(false), true, loopback, true, false, false),
        ] {
            let from_zoo_cfg = has_zoo_cfg.then(PortConfig::default);
            let settings = ZooKeeper { enabled, from_zoo_cfg, ..ZooKeeper::default() };
            let config =
                settings.into_config(address.parse().unwrap(), is_insecure, needs_certificates);
            assert_eq!(config.is_some(), opens, "{enabled:?} {has_zoo_cfg} {address}");
        }
    }
}
