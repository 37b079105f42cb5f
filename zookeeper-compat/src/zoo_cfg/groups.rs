//! `group.N` and `weight.N`, which are accepted where they change nothing.

use std::collections::BTreeMap;

use super::Result;
use super::properties::Properties;
use super::server_line::ServerLine;

/// Every set of voters is tried.
const MAX_VOTERS: usize = 16;

/// A hierarchical quorum is more than half the weight in more than half the groups that have any.
pub(super) fn require_plain_majority(file: &mut Properties, lines: &[ServerLine]) -> Result<()> {
    let (group_lines, weight_lines) = (file.take_prefixed("group."), file.take_prefixed("weight."));
    let Some((_, first)) = group_lines.first().or(weight_lines.first()) else { return Ok(()) };
    let voters: Vec<u64> =
        lines.iter().filter(|line| line.is_voter).map(|line| line.id.0).collect();
    let mut weights = BTreeMap::new();
    for (id, setting) in &weight_lines {
        let id: u64 = id.parse().map_err(|_| setting.refuse("must end in a server's number"))?;
        weights.insert(id, u64::from(setting.parse::<u32>("a whole number")?));
    }
    // For each group, the weight that each voter has in it.
    let mut groups: Vec<Vec<u64>> = Vec::new();
    for (_, setting) in &group_lines {
        let ids =
            setting.value.split(':').map(|id| id.trim().parse().ok()).collect::<Option<Vec<u64>>>();
        let ids = ids.ok_or_else(|| setting.expected("servers' numbers, with colons between"))?;
        let weight = |id| if ids.contains(id) { weights.get(id).copied().unwrap_or(1) } else { 0 };
        groups.push(voters.iter().map(weight).collect());
    }
    groups.retain(|group| group.iter().any(|&weight| weight > 0));

    let agrees = |set: u32| {
        let is_won = |group: &&Vec<u64>| {
            let present = group.iter().enumerate().filter(|(voter, _)| set >> voter & 1 == 1);
            2 * present.map(|(_, weight)| weight).sum::<u64>() > group.iter().sum()
        };
        let is_quorum = 2 * groups.iter().filter(is_won).count() > groups.len();
        is_quorum == (2 * set.count_ones() as usize > voters.len())
    };
    if voters.len() <= MAX_VOTERS && (0..1 << voters.len()).all(agrees) {
        return Ok(());
    }
    Err(first.refuse(
        "asks for a hierarchical quorum, but zabra counts a plain majority of voters; remove the \
         group and weight lines, and make the servers of weight 0 observers",
    ))
}
