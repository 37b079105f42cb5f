//! One contender's place in line, and how it waits for its turn.
//!
//! Nobody can enter the line ahead of a contender, so what it has seen gone stays gone, and a
//! stale read can only make it wait. That is why local reads are enough.

use zabra_core::{Child, Condition, OneShot, OwnedNode, Page, Stat, path};

use crate::line::{Line, Patience};
use crate::{Error, Guard, Mode, Result};

/// How many nodes a first look takes in: the contender's own, and the nearest ahead.
const GLANCE: u32 = 4;
/// How many nodes each further look takes in.
const STRIDE: u32 = 1024;

pub(crate) struct Ticket<'a> {
    line: &'a Line,
    node: OwnedNode,
    mode: Mode,
    /// No node from this place up to the ticket's own stands in its way.
    clear_from: u64,
}

impl<'a> Ticket<'a> {
    pub fn new(line: &'a Line, node: OwnedNode, mode: Mode) -> Self {
        Self { line, clear_from: node.created().place, node, mode }
    }

    /// Whether its turn came before its patience ran out.
    pub async fn reach_turn(&mut self, patience: Patience) -> Result<bool> {
        if let Mode::Permit(permits) = self.mode {
            return self.reach_permit(permits, patience).await;
        }
        while let Some(obstacle) = self.nearest_obstacle().await? {
            if let Patience::None = patience {
                return Ok(false);
            }
            if let Some((_, changed)) = self.watch(&obstacle).await? {
                changed.await?;
            }
        }
        Ok(true)
    }

    pub async fn into_guard(self) -> Result<Guard> {
        Ok(Guard(self.node.hold().await?))
    }

    pub async fn leave(self) -> Result<()> {
        Ok(self.node.delete().await?)
    }

    /// `None` always comes straight from a listing that shows the ticket's own node.
    async fn nearest_obstacle(&mut self) -> Result<Option<Child>> {
        let own_mode = self.mode;
        let is_obstacle = |child: &&Child| {
            Mode::of_node(&child.name).is_some_and(|ahead| !own_mode.can_join(ahead, 1))
        };
        loop {
            let mut page = self.look_ahead(GLANCE).await?;
            if self.clear_from == 0 {
                return Ok(None);
            }
            let is_whole = !page.has_more;
            loop {
                if let Some(obstacle) = page.children.iter().find(is_obstacle) {
                    self.clear_from = obstacle.place + 1;
                    return Ok(Some(obstacle.clone()));
                }
                let Some(last) = page.children.last().filter(|_| page.has_more) else { break };
                self.clear_from = self.clear_from.min(last.place);
                page = self.look_before(self.clear_from, STRIDE).await?;
            }
            if is_whole {
                return Ok(None);
            }
            self.clear_from = 0;
        }
    }

    /// Only the first who waits watches the whole line. The others each watch the one ahead,
    /// who touches its own node on being admitted, so that a release does not wake them all.
    async fn reach_permit(&self, permits: u32, patience: Patience) -> Result<bool> {
        loop {
            let page = self.permits_ahead(permits).await?;
            let ahead = page.children.len();
            if ahead < permits as usize {
                let is_followed = page.parent.num_children > ahead as u64 + 1;
                if is_followed {
                    let same = Condition::CreatedAt(self.node.created().stat.czxid);
                    let touch = self.node.session().set(self.node.path(), &self.line.label);
                    drop(touch.only_if(same).send());
                }
                return Ok(true);
            }
            if let Patience::None = patience {
                return Ok(false);
            }
            if ahead > permits as usize
                && let Some((stat, changed)) = self.watch(&page.children[0]).await?
                && stat.version == 0
            {
                changed.await?;
                continue;
            }
            let list = self.node.session().list(&self.line.path).limit(1);
            let (now, changed) = list.watch().await.map_err(|error| self.explain(error))?;
            if now.parent.pzxid == page.parent.pzxid {
                changed.await?;
            }
        }
    }

    /// The contenders ahead, nearest first: all of them, or at least one more than `permits`.
    async fn permits_ahead(&self, permits: u32) -> Result<Page> {
        let mut page = self.look_ahead(permits + 2).await?;
        let mut unchecked = std::mem::take(&mut page.children);
        loop {
            let cursor = unchecked.last().filter(|_| page.has_more).map(|child| child.place);
            for child in unchecked {
                match Mode::of_node(&child.name) {
                    Some(mode) if mode == self.mode => page.children.push(child),
                    Some(_) => {
                        let path = self.line.path.clone();
                        return Err(Error::Mismatch { path, permits, node: child.name });
                    }
                    None => {}
                }
            }
            let cursor = cursor.filter(|_| page.children.len() <= permits as usize);
            let Some(place) = cursor else { return Ok(page) };
            let further = self.look_before(place, STRIDE).await?;
            (unchecked, page.has_more) = (further.children, further.has_more);
        }
    }

    /// The nodes ahead, nearest first, from a listing of `count` that began with the ticket's own.
    async fn look_ahead(&self, count: u32) -> Result<Page> {
        let place = self.node.created().place;
        let mut page = self.look_before(place + 1, count).await?;
        if page.children.first().is_none_or(|own| own.place != place) {
            return Err(self.loss());
        }
        page.children.remove(0);
        Ok(page)
    }

    async fn look_before(&self, place: u64, count: u32) -> Result<Page> {
        let list = self.node.session().list(&self.line.path).before(place).limit(count);
        let page = list.await.map_err(|error| self.explain(error))?;
        // A path that was deleted and made again counts its places from zero.
        if page.parent.czxid > self.node.created().stat.czxid {
            return Err(self.loss());
        }
        Ok(page)
    }

    /// `None` if the node ahead has gone already.
    async fn watch(&self, ahead: &Child) -> Result<Option<(Stat, OneShot)>> {
        let path = path::join(&self.line.path, &ahead.name);
        let (stat, changed) = self.node.session().exists(path).watch().await?;
        let is_ahead = |stat: &Stat| stat.czxid <= self.node.created().stat.czxid;
        Ok(stat.filter(is_ahead).map(|stat| (stat, changed)))
    }

    fn explain(&self, error: zabra_core::Error) -> Error {
        match error {
            zabra_core::Error::NoNode { .. } => self.loss(),
            error => error.into(),
        }
    }

    fn loss(&self) -> Error {
        Error::Lost { path: self.line.path.clone() }
    }
}
