//! A logged transaction. It holds results, not requests: names have their suffixes, and versions
//! are the new ones.

use std::borrow::Cow;

use zabra_core::{Acl, Zxid};

use super::Damage;
use super::tree::{CONTAINER, TTL_MARK};
use crate::jute::{Malformed, Reader};
use crate::wire::Opcode;

const FILE_VERSION: i32 = 2;
const DIGEST_VERSION: i32 = 2;

#[derive(Debug)]
pub(super) struct Txn<'a> {
    pub session: i64,
    pub zxid: Zxid,
    pub time: i64,
    /// Empty for a refused request.
    pub steps: Vec<Step<'a>>,
    /// The digest of the tree after it.
    pub digest: Option<u64>,
}

#[derive(Debug)]
pub(super) enum Step<'a> {
    OpenSession {
        timeout_ms: i32,
    },
    /// From 3.6 on, it lists the session's ephemeral nodes.
    CloseSession {
        paths: Vec<Cow<'a, str>>,
    },
    Create {
        path: Cow<'a, str>,
        data: Option<&'a [u8]>,
        acl: Vec<Acl>,
        owner: i64,
        nth: i32,
    },
    Delete {
        path: Cow<'a, str>,
    },
    SetData {
        path: Cow<'a, str>,
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: Cow<'a, str>,
        acl: Vec<Acl>,
        version: i32,
    },
}

impl<'a> Txn<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let input = &mut Reader::new(bytes);
        let (session, _request) = (input.long()?, input.int()?);
        let (zxid, time, kind) = (zxid(input)?, input.long()?, Opcode(input.int()?));
        let mut steps = Vec::new();
        if kind == Opcode::MULTI {
            let parts = input.vector(|part| Ok((Opcode(part.int()?), part.buffer()?)))?;
            // The steps before the one that failed are logged as if they had succeeded.
            if parts.iter().all(|(kind, _)| *kind != Opcode::ERROR) {
                for (kind, body) in parts {
                    steps.extend(step(kind, session, &mut Reader::new(body.unwrap_or_default()))?);
                }
            }
        } else {
            steps.extend(step(kind, session, input)?);
        }
        let digest = if input.rest().is_empty() { None } else { digest(input)? };
        Ok(Self { session, zxid, time, steps, digest })
    }
}

fn step<'a>(
    kind: Opcode,
    session: i64,
    input: &mut Reader<'a>,
) -> Result<Option<Step<'a>>, Damage> {
    Ok(Some(match kind {
        Opcode::CREATE | Opcode::CREATE2 | Opcode::CREATE_CONTAINER | Opcode::CREATE_TTL => {
            let (path, data, acl) = (input.string()?, input.buffer()?, input.acl()?);
            let is_ephemeral = matches!(kind, Opcode::CREATE | Opcode::CREATE2) && input.bool()?;
            let nth = input.int()?;
            let owner = match kind {
                Opcode::CREATE_CONTAINER => CONTAINER,
                Opcode::CREATE_TTL => TTL_MARK | input.long()?,
                _ if is_ephemeral => session,
                _ => 0,
            };
            Step::Create { path, data, acl, owner, nth }
        }
        Opcode::DELETE | Opcode::DELETE_CONTAINER => Step::Delete { path: input.string()? },
        Opcode::SET_DATA | Opcode::RECONFIG => {
            Step::SetData { path: input.string()?, data: input.buffer()?, version: input.int()? }
        }
        Opcode::SET_ACL => {
            Step::SetAcl { path: input.string()?, acl: input.acl()?, version: input.int()? }
        }
        Opcode::CREATE_SESSION => Step::OpenSession { timeout_ms: input.int()? },
        Opcode::CLOSE_SESSION => Step::CloseSession { paths: closed_paths(input)? },
        Opcode::CHECK => return Ok(input.string().and_then(|_| input.int()).map(|_| None)?),
        Opcode::ERROR => return Ok(input.int().map(|_| None)?),
        Opcode(other) => return Err(Damage::UnknownTransaction(other)),
    }))
}

/// With `closeSessionTxn.enabled` off there is no list, though a digest may follow. Its twelve
/// bytes start with a 2, and two paths need more.
fn closed_paths<'a>(input: &mut Reader<'a>) -> Result<Vec<Cow<'a, str>>, Malformed> {
    let rest = input.rest();
    let is_digest = rest.len() == 12 && rest.starts_with(&DIGEST_VERSION.to_be_bytes());
    if rest.is_empty() || is_digest { Ok(Vec::new()) } else { input.vector(Reader::string) }
}

/// Reads the start of a snapshot or a log.
pub(super) fn header(input: &mut Reader, magic: &[u8; 4]) -> Result<(), Damage> {
    let (found, version, _database) = (input.take(4)?, input.int()?, input.long()?);
    if found == magic && version == FILE_VERSION { Ok(()) } else { Err(Damage::Header) }
}

pub(super) fn zxid(input: &mut Reader) -> Result<Zxid, Malformed> {
    Ok(Zxid(input.long()?.cast_unsigned()))
}

/// Reads a digest, and gives it if it is of the version that [`Tree`](super::tree::Tree) computes.
pub(super) fn digest(input: &mut Reader) -> Result<Option<u64>, Malformed> {
    let (version, digest) = (input.int()?, input.long()?);
    Ok((version == DIGEST_VERSION).then_some(digest.cast_unsigned()))
}
