//! The settings of the ZooKeeper port, and a server's settings as a `zoo.cfg` gives them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toml::{Table, Value};
use zabra_quic::server::{ClientCertificates, PortOptions};
use zabra_zookeeper_compat::sasl::principal::Rules;
use zabra_zookeeper_compat::wire::MAX_PACKET_BYTES;
use zabra_zookeeper_compat::{PortConfig, Scheme, Whitelist, ZooCfg, ZooTls};

use super::settings::Settings;
use super::values::{Address, Member, Parsed, Size, Superuser};
use crate::connection::switch;

#[derive(Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Settings under [zookeeper]")]
pub struct ZooKeeper {
    /// Serve ZooKeeper's clients on the client port. True also allows plain text [default: over TLS
    /// if there is a certificate, and as `plain_text` says]
    #[arg(long = "zookeeper", env = "ZABRA_ZOOKEEPER", value_name = "BOOL", value_parser = switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    enabled: Option<bool>,
    /// Serve them without TLS too [default: with a zoo.cfg's clientPort, on loopback or if insecure,
    /// unless clients must show a certificate]
    #[arg(long, env = "ZABRA_PLAIN_TEXT", value_name = "BOOL", value_parser = switch)]
    plain_text: Option<bool>,
    /// A further address, which takes only TLS
    #[arg(long, env = "ZABRA_SECURE_LISTEN", value_name = "ADDRESS")]
    secure_listen: Option<Address>,
    /// The JAAS file with the SASL users, or the Kerberos keytab and principal
    #[arg(long, env = "ZABRA_JAAS", value_name = "FILE")]
    pub jaas: Option<PathBuf>,
    /// Serve only clients that log in by one of these: sasl, x509, digest
    #[arg(long, env = "ZABRA_REQUIRE_LOGIN", value_name = "SCHEME,...", value_delimiter = ',')]
    require_login: Option<Vec<Parsed<Scheme>>>,
    /// Identities that pass every ACL, as sasl:NAME or x509:NAME, with semicolons between
    #[arg(long, env = "ZABRA_SUPERUSERS", value_name = "IDENTITY;...", value_delimiter = ';')]
    superusers: Option<Vec<Parsed<Superuser>>>,
    /// ZooKeeper's auth_to_local rules for Kerberos principals [default: DEFAULT]
    #[arg(long, env = "ZABRA_KERBEROS_RULES", value_name = "RULES")]
    kerberos_rules: Option<Parsed<Rules>>,
    /// Leave the host out of a principal [default: false]
    #[arg(long, env = "ZABRA_KERBEROS_REMOVE_HOST", value_name = "BOOL", value_parser = switch)]
    kerberos_remove_host: Option<bool>,
    /// Leave the realm out of a principal [default: false]
    #[arg(long, env = "ZABRA_KERBEROS_REMOVE_REALM", value_name = "BOOL", value_parser = switch)]
    kerberos_remove_realm: Option<bool>,
    /// Log each of their writes [default: false]
    #[arg(long, env = "ZABRA_AUDIT", value_name = "BOOL", value_parser = switch)]
    audit: Option<bool>,
    /// Where to serve the /commands of ZooKeeper's AdminServer [default: nowhere]
    #[arg(long, env = "ZABRA_COMMANDS_LISTEN", value_name = "ADDRESS")]
    commands_listen: Option<Address>,
    /// The most ZooKeeper connections from one IP address [default: 0, no limit]
    #[arg(long, env = "ZABRA_MAX_CONNECTIONS_PER_ADDRESS", value_name = "VALUE")]
    max_connections_per_address: Option<usize>,
    /// The largest packet from a client, up to 16MiB, as jute.maxbuffer [default: 1048575]
    #[arg(long, env = "ZABRA_MAX_PACKET_BYTES", value_name = "SIZE")]
    max_packet_bytes: Option<Size>,
    /// Let whoever may write /zookeeper/config change the members [default: false]
    #[arg(long, env = "ZABRA_RECONFIG", value_name = "BOOL", value_parser = switch)]
    reconfig: Option<bool>,
    /// Without a majority, let the clients that ask for it read [default: false]
    #[arg(long, env = "ZABRA_READ_ONLY_MODE", value_name = "BOOL", value_parser = switch)]
    read_only_mode: Option<bool>,
    /// The four-letter words to answer besides srvr, or * for all
    #[arg(long, env = "ZABRA_FOUR_LETTER_WORDS", value_name = "WORD,...", value_delimiter = ',')]
    four_letter_words: Option<Vec<String>>,
    #[serde(skip)]
    #[arg(skip)]
    from_zoo_cfg: Option<(PortConfig, ZooTls)>,
}

impl ZooKeeper {
    pub fn has_stores(&self) -> bool {
        self.from_zoo_cfg.as_ref().is_some_and(|(_, tls)| *tls != ZooTls::default())
    }

    /// Adds to `ports` what ZooKeeper's clients need, and gives their front end's settings unless
    /// it stays closed. `needs_certificates` is `require_client_cert`, if that is set.
    pub fn into_plan(
        self,
        mut ports: PortOptions,
        address: SocketAddr,
        is_insecure: bool,
        needs_certificates: Option<bool>,
    ) -> Result<(PortOptions, Option<PortConfig>)> {
        let allows_plain_text =
            self.allows_plain_text(address, is_insecure, needs_certificates == Some(true));
        let (mut config, tls) = self.from_zoo_cfg.unwrap_or_default();
        config.allows_plain_text = allows_plain_text;
        config.secure_listen = self.secure_listen.as_ref().map(Address::resolve).transpose()?;
        if let Some(limit) = self.max_connections_per_address {
            config.max_connections_per_address = Some(limit).filter(|&limit| limit > 0);
        }
        config.max_packet_bytes = self.max_packet_bytes.map_or(config.max_packet_bytes, Into::into);
        ensure!(
            (1..=MAX_PACKET_BYTES).contains(&config.max_packet_bytes),
            "`max_packet_bytes` is out of range; give up to 16MiB, or leave it out"
        );
        config.allows_reconfig = self.reconfig.unwrap_or(config.allows_reconfig);
        config.allows_read_only = self.read_only_mode.unwrap_or(config.allows_read_only);
        config.whitelist = self.four_letter_words.map_or(config.whitelist, Whitelist::of);
        if let Some(schemes) = self.require_login {
            config.required_logins = schemes.into_iter().map(|scheme| scheme.0).collect();
        }
        if let Some(superusers) = self.superusers {
            config.superusers = superusers.into_iter().map(|Parsed(one)| one.0).collect();
        }
        config.is_audited = self.audit.unwrap_or(config.is_audited);
        config.commands_listen = self.commands_listen.as_ref().map(Address::resolve).transpose()?;
        config.sasl.jaas = self.jaas.or(config.sasl.jaas);
        let names = &mut config.sasl.shortening;
        names.rules = self.kerberos_rules.map_or(names.rules.clone(), |rules| rules.0);
        names.removes_host = self.kerberos_remove_host.unwrap_or(names.removes_host);
        names.removes_realm = self.kerberos_remove_realm.unwrap_or(names.removes_realm);

        let mut certificates = ClientCertificates::Optional;
        if let Some((stores, asked)) = tls.clients {
            (ports, certificates) = (ports.client_stores(stores), asked);
        }
        if let Some((stores, checks_hosts)) = tls.peers {
            ports = ports.quorum_stores(stores, checks_hosts);
        }
        if needs_certificates == Some(true) {
            certificates = ClientCertificates::Required;
        }
        // The native protocol must not let in the strangers that ZooKeeper's keeps out.
        let keeps_strangers_out = !config.required_logins.is_empty()
            || !allows_plain_text && certificates == ClientCertificates::Required;
        if keeps_strangers_out && needs_certificates.is_none() {
            ports = ports.refuse_anonymous_clients();
        }
        if ports.refuses_all_native_clients() {
            tracing::warn!(
                "native clients, and so zabra's own commands, are refused: a login is required, and \
                 there is no CA for their certificates. Set one, or let them all in with \
                 `require_client_cert = false` under [tls]"
            );
        }
        let config = Some(config).filter(|_| self.enabled != Some(false));
        Ok((ports.zookeeper_certificates(certificates), config))
    }

    /// Plain text is not allowed unasked where that would undo the protection of TLS.
    fn allows_plain_text(
        &self,
        address: SocketAddr,
        is_insecure: bool,
        needs_certificates: bool,
    ) -> bool {
        let in_zoo_cfg = self.from_zoo_cfg.as_ref().map(|(config, _)| config.allows_plain_text);
        // A zoo.cfg without a `clientPort` has only its secure one.
        let asked = self.plain_text.or(in_zoo_cfg.filter(|allows| !allows)).or(self.enabled);
        if asked.is_none() && in_zoo_cfg.is_some() && needs_certificates {
            tracing::warn!(
                "ZooKeeper's clients are served only over TLS, because they must show a \
                 certificate; `zabra.zookeeper.plain_text=true` lets them in without one"
            );
        }
        let is_expected = in_zoo_cfg.is_some() || address.ip().is_loopback() || is_insecure;
        asked.unwrap_or(is_expected && !needs_certificates)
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
        settings.spellings = zoo.servers.iter().map(|it| (it.id, it.spelling.clone())).collect();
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
    let port = &mut settings.zookeeper;
    port.secure_listen = port.secure_listen.take().or(address(zoo.secure_listen.as_deref())?);
    port.commands_listen = port.commands_listen.take().or(address(zoo.commands_listen.as_deref())?);
    port.from_zoo_cfg = Some((zoo.port, zoo.tls));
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
            _ if ["zookeeper.four_letter_words", "zookeeper.require_login"].contains(&&**key) => {
                text.split(',').collect::<Vec<_>>().into()
            }
            _ if key == "zookeeper.superusers" => text.split(';').collect::<Vec<_>>().into(),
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
    fn plain_text_is_allowed_unasked_only_where_it_undoes_no_protection() {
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
            let from_zoo_cfg = has_zoo_cfg.then(Default::default);
            let settings = ZooKeeper { enabled, from_zoo_cfg, ..ZooKeeper::default() };
            let allows = settings.allows_plain_text(
                address.parse().unwrap(),
                is_insecure,
                needs_certificates,
            );
            assert_eq!(allows, opens, "{enabled:?} {has_zoo_cfg} {address}");
        }
    }
}
