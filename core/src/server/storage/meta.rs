//! The small file that holds a server's identity and promises.

use std::io;
use std::sync::Arc;

use crc32c::crc32c;

use super::disk::Directory;
use super::format::{FileKind, Flaw};
use crate::protocol::codec::{Cbor, cbor_struct};
use crate::server::state::entry::ClusterId;
use crate::server::state::members::Members;
use crate::{Epoch, ServerId, Version, Zxid};

pub const META_FILE: &str = "meta";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// `None` in a restored directory, until a server first opens it.
    pub server: Option<ServerId>,
    pub cluster: Option<ClusterId>,
    /// It has promised to follow no leader of an earlier epoch.
    pub accepted_epoch: Epoch,
    /// Its log holds the whole history that this epoch's leader began with. Zero on a blank server.
    pub current_epoch: Epoch,
    /// Which log and snapshot files count. Zero before there are any.
    pub lineage: u64,
    /// It lost data to damage, and must not vote until a leader has caught it up.
    pub is_repairing: bool,
    /// The newest version of anything in these files, and so this file's format.
    pub version: Version,
    /// The entry that made it a member. `None` until a leader has said.
    pub joined: Option<Zxid>,
    /// It has never met a server that began on an earlier release, so the ensemble is new. An
    /// earlier release drops this field when it saves the file.
    pub is_founder: bool,
    /// The last list known to be committed, for when the other files are damaged.
    pub members: Option<Arc<Members>>,
    /// The superuser that a server which joined has taken from its leader.
    pub super_digest: Option<String>,
}
cbor_struct!(Meta {
    server, cluster, accepted_epoch, current_epoch, lineage, is_repairing;
    version, joined, is_founder, members, super_digest
});

impl Meta {
    pub fn parse(file: &[u8]) -> Result<Self, Flaw> {
        match FileKind::META.strip_header(file)?.split_first_chunk() {
            Some((checksum, body)) if crc32c(body) == u32::from_be_bytes(*checksum) => {
                Ok(Self::from_cbor(body)?)
            }
            _ => Err(Flaw::damaged("it fails its checksum")),
        }
    }

    pub fn save(&self, directory: &(dyn Directory + 'static)) -> io::Result<()> {
        let body = self.to_cbor();
        directory.replace(
            META_FILE,
            &[&FileKind::META.header(self.version)[..], &crc32c(&body).to_be_bytes(), &body]
                .concat(),
        )
    }
}
