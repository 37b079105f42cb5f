//! Judges an operator's edits of the members.
//!
//! Rule: an edit gives and takes no vote. It only notes the change that is wanted, and
//! [`steering`](super::steering) then moves one vote at a time.

use crate::limits::MAX_MEMBERS;
use crate::protocol::{Code, MemberEdit, MemberFields, Reply};
use crate::server::state::members::{MemberRecord, Members, is_wildcard, port_of};
use crate::{MemberChange, ServerId, Zxid};

const MAX_ADDRESS_BYTES: usize = 300;

pub fn decline(code: Code, reason: String) -> Reply {
    Reply::Declined { code, reason }
}

/// The list after `edits`, to be proposed at `zxid`. `is_present` tells who answers the leader.
pub fn edited(
    before: &Members,
    edits: Vec<MemberEdit>,
    zxid: Zxid,
    is_present: impl Fn(&MemberRecord) -> bool,
) -> Result<Members, Box<Reply>> {
    let mut after = before.clone();
    let bad = |reason| decline(Code::BadRequest, reason);
    edits.into_iter().try_for_each(|edit| apply(&mut after, edit, zxid)).map_err(bad)?;
    after.list.sort_by_key(|member| member.id);
    check_addresses(before, &after).map_err(bad)?;
    check_one_at_a_time(before, &after).map_err(|why| decline(Code::ChangeUnderWay, why))?;
    if !after.list.iter().any(MemberRecord::will_vote) {
        let reason = "that would leave no voter; add another voter first";
        return Err(bad(reason.to_owned()).into());
    }
    check_majority(before, &after, is_present).map_err(|why| decline(Code::NoMajority, why))?;
    Ok(after)
}

fn apply(members: &mut Members, edit: MemberEdit, zxid: Zxid) -> Result<(), String> {
    let unknown = |id| format!("server {id} is not a member; see `zabra member list`");
    match edit {
        MemberEdit::Add(fields) if members.get(fields.id).is_some() => {
            return Err(format!("the id {} is in use; choose another", fields.id));
        }
        MemberEdit::Set(MemberFields { id, .. }) | MemberEdit::Remove(id)
            if members.get(id).is_none() =>
        {
            return Err(unknown(id));
        }
        MemberEdit::Add(fields) | MemberEdit::Set(fields) | MemberEdit::Put(fields) => {
            put(members, fields, zxid)?
        }
        MemberEdit::Remove(id) => remove(members, |member| member == id),
        MemberEdit::Drop(ids) => remove(members, |member| ids.contains(&member)),
        MemberEdit::Keep(ids) => remove(members, |member| !ids.contains(&member)),
    }
    Ok(())
}

/// Rule: a new member has no vote until it has caught up, so that no write ever waits for it.
fn put(members: &mut Members, fields: MemberFields, zxid: Zxid) -> Result<(), String> {
    let MemberFields { id, peer_address, client_address, spelling, is_voter } = fields;
    let spelt = spelling.iter().flat_map(|it| [&it.peer].into_iter().chain(&it.client));
    if let Some(text) =
        peer_address.iter().chain(&client_address).chain(spelt).find(|it| !is_address(it))
    {
        let start: String = text.chars().take(80).collect();
        return Err(format!("{start:?} is not an address; write host:port"));
    }
    let position = members.list.iter().position(|member| member.id == id);
    if position.is_none() {
        if peer_address.is_none() {
            return Err(format!("server {id} needs a peer address"));
        }
        if members.list.len() >= MAX_MEMBERS {
            return Err(format!("an ensemble has at most {MAX_MEMBERS} members; remove one first"));
        }
        members.list.push(MemberRecord { id, joined: zxid, ..MemberRecord::default() });
    }
    let last = members.list.len() - 1;
    let member = &mut members.list[position.unwrap_or(last)];
    if peer_address.is_some() || client_address.is_some() {
        member.spelling = spelling;
    }
    member.peer_address = peer_address.unwrap_or(member.peer_address.clone());
    member.client_address = client_address.or(member.client_address.take());
    member.change = match (member.is_voter, is_voter) {
        (_, None) => member.change,
        (false, Some(true)) => Some(MemberChange::GainingVote),
        (true, Some(false)) => Some(MemberChange::LosingVote),
        _ => None,
    };
    Ok(())
}

fn remove(members: &mut Members, is_chosen: impl Fn(ServerId) -> bool) {
    members.list.retain(|member| member.is_voter || !is_chosen(member.id));
    for voter in members.list.iter_mut().filter(|member| is_chosen(member.id)) {
        voter.change = Some(MemberChange::Leaving);
    }
}

fn is_address(text: &str) -> bool {
    text.len() <= MAX_ADDRESS_BYTES
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c))
        && !text.starts_with(':')
        && port_of(text).is_some_and(|port| port != 0)
}

fn addresses(member: &MemberRecord) -> impl Iterator<Item = &String> {
    [&member.peer_address].into_iter().chain(&member.client_address)
}

fn check_addresses(before: &Members, after: &Members) -> Result<(), String> {
    let all = || after.list.iter().flat_map(|it| addresses(it).map(|address| (it.id, address)));
    for (index, (id, address)) in all().enumerate() {
        let is_as_before = before.get(id).zip(after.get(id));
        if is_as_before.is_some_and(|(old, new)| addresses(old).eq(addresses(new))) {
            continue;
        }
        let is_same = |(place, (_, other)): &(usize, (_, &String))| {
            *place != index && other.eq_ignore_ascii_case(address) && !is_wildcard(address)
        };
        if let Some((_, (owner, _))) = all().enumerate().find(is_same) {
            return Err(format!(
                "the address {address} is in use by server {owner}; choose another"
            ));
        }
    }
    Ok(())
}

/// Only the members that a change under way concerns can be edited: to correct or cancel it.
fn check_one_at_a_time(before: &Members, after: &Members) -> Result<(), String> {
    let Some((busy, change)) = before.list.iter().find_map(|it| Some((it.id, it.change?))) else {
        return Ok(());
    };
    let is_settled = |member: &&MemberRecord| {
        before.get(member.id).is_none_or(|earlier| earlier.change.is_none())
    };
    if before.list.iter().filter(is_settled).eq(after.list.iter().filter(is_settled)) {
        return Ok(());
    }
    let way_out = match change {
        MemberChange::GainingVote => {
            format!("start it, or cancel with `zabra member remove {busy}`")
        }
        _ => format!("wait for that, or cancel with `zabra member set {busy} --voter`"),
    };
    Err(format!("another change is under way: server {busy} is {change}; {way_out}"))
}

/// A server that is yet to gain its vote will be present when it does. But no voter is let go on
/// the strength of one that has not appeared.
fn check_majority(
    before: &Members,
    after: &Members,
    is_present: impl Fn(&MemberRecord) -> bool,
) -> Result<(), String> {
    let future = |members: &Members| -> Vec<ServerId> {
        members.list.iter().filter(|it| it.will_vote()).map(|it| it.id).collect()
    };
    let loses_a_voter = after.voters().any(|voter| !voter.will_vote());
    let is_away = |it: &&MemberRecord| !is_present(it) && (it.is_voter || loses_a_voter);
    let (voters, away) = (future(after), after.list.iter().filter(|it| it.will_vote()));
    let away: Vec<ServerId> = away.filter(is_away).map(|member| member.id).collect();
    if away.len() * 2 < voters.len() || voters == future(before) {
        return Ok(());
    }
    Err(format!(
        "the voters would be {voters:?}, and with {} away no majority of them could be reached; \
         bring back or remove what is away first",
        name_servers(&away)
    ))
}

/// As "server 2 and server 3".
pub fn name_servers(ids: &[ServerId]) -> String {
    ids.iter().map(|id| format!("server {id}")).collect::<Vec<_>>().join(" and ")
}
