//! From ZooKeeper's `reconfig` to an operator's order.

use zabra_core::protocol::{MemberEdit, MemberFields, Order};
use zabra_core::{ServerId, Zxid};

use super::Fault;
use crate::jute::Reader;
use crate::zoo_cfg::ServerLine;

pub(super) fn order(body: &mut Reader) -> Result<Order, Fault> {
    let (joining, leaving, members) = (body.string()?, body.string()?, body.string()?);
    let based_on = Some(body.long()?).filter(|&zxid| zxid != -1).map(|it| Zxid(it.cast_unsigned()));
    let is_whole_list = !members.trim().is_empty();
    let lines = items(if is_whole_list { &members } else { &joining });
    let put = lines.filter(|line| !line.starts_with("version=")).map(member);
    let put: Vec<MemberFields> = put.collect::<Option<_>>().ok_or(Fault::BadArguments)?;
    let removal = if is_whole_list {
        MemberEdit::Keep(put.iter().map(|member| member.id).collect())
    } else {
        let ids = items(&leaving).map(|id| id.parse().map(ServerId));
        MemberEdit::Drop(ids.collect::<Result<_, _>>().map_err(|_| Fault::BadArguments)?)
    };
    let edits = [removal].into_iter().chain(put.into_iter().map(MemberEdit::Put)).collect();
    Ok(Order::EditMembers { token: fastrand::u64(..), edits, based_on })
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

/// Reads `server.N=host:port:port[:role][;[host:]port]`.
fn member(line: &str) -> Option<MemberFields> {
    let (key, value) = line.split_once('=')?;
    let id = ServerId(key.rsplit('.').next()?.trim().parse().ok()?);
    let line = ServerLine::parse_value(id, value)?;
    Some(MemberFields {
        id,
        peer_address: Some(line.peer.to_string()),
        client_address: line.client.as_ref().map(ToString::to_string),
        spelling: Some(line.spelling()),
        is_voter: Some(line.is_voter),
    })
}
