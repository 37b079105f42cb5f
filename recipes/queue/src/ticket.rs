//! The small record that stands for an item as it moves through the queue.

use zabra_core::client::List;
use zabra_core::{Condition, Node, Op, Zxid, path};

use crate::{Error, Result};

const FORMAT: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub priority: i8,
    /// How often the item has been claimed.
    pub attempts: u32,
    /// Decided by the consumer that claimed it, so that whoever finds it abandoned need not
    /// know that consumer's limit.
    pub is_last_attempt: bool,
}

impl Ticket {
    pub fn new(priority: i8) -> Self {
        Self { priority, attempts: 0, is_last_attempt: false }
    }

    pub fn encode(self) -> [u8; 7] {
        let [a, b, c, d] = self.attempts.to_be_bytes();
        [FORMAT, self.priority.cast_unsigned(), self.is_last_attempt.into(), a, b, c, d]
    }

    pub fn decode(data: &[u8]) -> Option<Self> {
        let [FORMAT, priority, is_last_attempt, a, b, c, d] = *data else { return None };
        Some(Self {
            priority: priority.cast_signed(),
            attempts: u32::from_be_bytes([a, b, c, d]),
            is_last_attempt: is_last_attempt != 0,
        })
    }
}

/// A ticket as a listing found it.
#[derive(Debug)]
pub(crate) struct Found {
    pub id: String,
    pub ticket: Ticket,
    pub place: u64,
    path: String,
    pub czxid: Zxid,
}

impl Found {
    pub fn new(path: String, node: &Node, place: u64) -> Result<Self> {
        let Some(ticket) = Ticket::decode(&node.data) else {
            return Err(Error::UnknownFormat { path });
        };
        Ok(Self { id: path::name(&path).to_owned(), ticket, place, path, czxid: node.stat.czxid })
    }

    /// One page of the tickets in `folder`, which `list` lists, and whether more follow.
    pub async fn list(folder: &str, list: List<'_>) -> Result<(Vec<Self>, bool)> {
        let page = match list.with_data().await {
            Err(zabra_core::Error::NoNode { .. }) => return Ok((Vec::new(), false)),
            page => page?,
        };
        let found = page.children.into_iter().map(|child| {
            let path = path::join(folder, &child.name);
            let Some(node) = child.node else {
                return Err(zabra_core::Error::Denied { path }.into());
            };
            Self::new(path, &node, child.place)
        });
        Ok((found.collect::<Result<_>>()?, page.has_more))
    }

    /// Fails if the ticket has moved since, even if it has come back to the same place.
    pub fn remove(&self) -> Op {
        Op::delete(&self.path).only_if(Condition::CreatedAt(self.czxid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let ticket = Ticket { priority: -2, attempts: 258, is_last_attempt: true };
        assert_eq!(ticket.encode(), [1, 254, 1, 0, 0, 1, 2]);
        assert_eq!(Ticket::decode(&ticket.encode()), Some(ticket));
        assert_eq!(Ticket::decode(&[2, 254, 1, 0, 0, 1, 2]), None);
        assert_eq!(Ticket::decode(&[]), None);
    }
}
