//! Who belongs to the ensemble, and what makes a majority of it.

use std::fmt::{self, Write};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::protocol::Spelling;
use crate::protocol::codec::cbor_named;
use crate::{MemberChange, ServerId, Zxid};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Members {
    /// The entry that made this list. Zero for a list from the settings.
    pub zxid: Zxid,
    pub list: Vec<MemberRecord>,
    /// The tokens of the latest orders that changed the list.
    pub orders: Vec<u64>,
}
cbor_named!(Members);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberRecord {
    pub id: ServerId,
    /// The entry that added it; zero for a founder. An id that is added again is another member.
    pub joined: Zxid,
    pub peer_address: String,
    pub client_address: Option<String>,
    pub spelling: Option<Spelling>,
    pub is_voter: bool,
    /// What was ordered, and is still to be done.
    pub change: Option<MemberChange>,
}

impl Members {
    /// Whether this list is replicated, rather than read from the settings.
    pub fn is_stored(&self) -> bool {
        self.zxid != Zxid(0)
    }

    pub fn get(&self, id: ServerId) -> Option<&MemberRecord> {
        self.list.iter().find(|member| member.id == id)
    }

    /// The record of a server that says when it joined. One that does not know is a founder.
    pub fn recognise(&self, id: ServerId, joined: Option<Zxid>) -> Option<&MemberRecord> {
        self.get(id).filter(|member| member.joined == joined.unwrap_or_default())
    }

    pub fn voters(&self) -> impl Iterator<Item = &MemberRecord> {
        self.list.iter().filter(|member| member.is_voter)
    }

    pub fn voter_ids(&self) -> Vec<ServerId> {
        let mut ids: Vec<ServerId> = self.voters().map(|voter| voter.id).collect();
        ids.sort();
        ids
    }

    /// The highest value that a majority of voters has reached.
    ///
    /// Rule: votes, epochs, commits and rounds all count through this one function.
    pub fn reached_by_majority<T: Ord + Copy + Default>(
        &self,
        reached: impl Fn(&MemberRecord) -> T,
    ) -> T {
        let values = || self.voters().map(&reached);
        let has_majority =
            |value: &T| values().filter(|other| other >= value).count() > self.voters().count() / 2;
        values().filter(has_majority).max().unwrap_or_default()
    }

    pub fn client_addresses(&self) -> Vec<String> {
        self.list.iter().filter_map(MemberRecord::reachable_client_address).collect()
    }

    /// The members as they will be once every change is done, in the lines of the config node.
    /// A server that has always stood alone has none, as in ZooKeeper.
    pub fn config_lines(&self) -> String {
        let mut lines = String::new();
        if self.list.len() == 1 && self.orders.is_empty() {
            return lines;
        }
        for member in self.list.iter().filter(|it| it.change != Some(MemberChange::Leaving)) {
            let Spelling { peer, client } = member.spelling.clone().unwrap_or_else(|| Spelling {
                peer: format!(
                    "{}:{}",
                    member.peer_address,
                    port_of(&member.peer_address).unwrap_or(0)
                ),
                client: member.client_address.clone(),
            });
            let role = if member.will_vote() { "participant" } else { "observer" };
            let client = client.map(|client| format!(";{client}")).unwrap_or_default();
            let _ = writeln!(lines, "server.{}={peer}:{role}{client}", member.id);
        }
        lines
    }
}

/// As `1=host:2888/host:2181`, the form that the settings take.
impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, member) in self.list.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            write!(f, "{separator}{}={}", member.id, member.peer_address)?;
            member.client_address.iter().try_for_each(|address| write!(f, "/{address}"))?;
            f.write_str(if member.will_vote() { "" } else { "/observer" })?;
        }
        Ok(())
    }
}

impl MemberRecord {
    /// Whether it is a voter once its change is done.
    pub fn will_vote(&self) -> bool {
        self.change.map_or(self.is_voter, |change| change == MemberChange::GainingVote)
    }

    /// A client address that only says where the server listens takes the peer address's host.
    pub fn reachable_client_address(&self) -> Option<String> {
        let address = self.client_address.as_ref()?;
        if !is_wildcard(address) {
            return Some(address.clone());
        }
        let (host, _) = self.peer_address.rsplit_once(':')?;
        Some(format!("{host}:{}", port_of(address)?)).filter(|address| !is_wildcard(address))
    }
}

/// Whether `address` stands for every address of some machine, and so cannot be dialled.
pub fn is_wildcard(address: &str) -> bool {
    address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified())
}

pub fn port_of(address: &str) -> Option<u16> {
    address.rsplit_once(':')?.1.parse().ok()
}
