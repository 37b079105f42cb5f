//! Reveals and denials in the audit trail.
//!
//! A token that only reads cannot write to the trail. Its client leaves a note among its
//! statements, which an admin's client moves there under that token's name.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use zabra_core::{Condition, Op};

use super::{AuditEntry, Store, audit};
use crate::access::{Access, lost_race};
use crate::limits::MAX_NAME_BYTES;
use crate::{Result, Scope, layout};

const REVEAL: &str = "reveal";
const DENIED: &str = "denied";
const NOTE: &str = "note-";
/// Clients fetch the same files again and again, so the same entry is made once in this time.
const QUIET: Duration = Duration::from_secs(600);
/// The most entries of one action in that time, so that a flood of denials hides no reveal.
const MAX_ENTRIES: usize = 4096;
const MAX_NOTES: u64 = 256;

/// When each recent entry was made, by its action and then the digest of the rest.
#[derive(Debug, Default)]
pub(super) struct Recent(Mutex<HashMap<&'static str, HashMap<String, Instant>>>);

impl Recent {
    fn with<T>(
        &self,
        action: &'static str,
        work: impl FnOnce(&mut HashMap<String, Instant>) -> T,
    ) -> T {
        work(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(action).or_default())
    }

    fn admit(&self, action: &'static str, key: &str) -> bool {
        self.with(action, |recent| {
            if recent.get(key).is_some_and(|made| made.elapsed() < QUIET) {
                return false;
            }
            recent.retain(|_, made| made.elapsed() < QUIET);
            recent.len() < MAX_ENTRIES && recent.insert(key.to_owned(), Instant::now()).is_none()
        })
    }
}

impl Store {
    /// Records that the author was shown the secrets of `files`. This store and its clones make
    /// the same entry once in ten minutes, and at most 4,096 of its kind in that time.
    pub async fn audit_reveal(&self, scope: &Scope, files: Vec<String>) -> Result<()> {
        self.note(REVEAL, scope.to_string(), files).await
    }

    /// Records that the author was refused `what` on `subject`, within the same bounds.
    pub async fn audit_denial(&self, subject: &str, what: &str) -> Result<()> {
        let cut = |text: &str| text[..text.floor_char_boundary(4 * MAX_NAME_BYTES)].to_owned();
        self.note(DENIED, cut(subject), vec![cut(what)]).await
    }

    async fn note(
        &self,
        action: &'static str,
        subject: String,
        details: Vec<String>,
    ) -> Result<()> {
        let entry = self.entry(action, subject, details);
        let key = layout::digest(&layout::encode(&entry));
        if !self.recent.admit(action, &key) {
            return Ok(());
        }
        let written = self.write_note(&entry).await;
        written.inspect_err(|_| self.recent.with(action, |recent| _ = recent.remove(&key)))
    }

    async fn write_note(&self, entry: &AuditEntry) -> Result<()> {
        let access = Access::read(&self.client).await?;
        let ops = match access.holder(&self.client.identities().await?) {
            Some(token) if !token.admin => {
                let directory = layout::statements(&token.name);
                let note = access.create(&format!("{directory}/{NOTE}"), layout::encode(entry));
                vec![Op::check(directory, Condition::MaxChildren(MAX_NOTES)), note.sequential()]
            }
            _ => {
                access.make_directory(&self.client, layout::AUDIT).await?;
                vec![audit::record(&access, entry)]
            }
        };
        self.client.multi([access.unchanged()].into_iter().chain(ops)).await?;
        Ok(())
    }

    /// Takes an admin's client.
    pub(super) async fn collect_notes(&self, access: &Access) -> Result<()> {
        let mut holders = layout::children_of(&self.client, layout::STATEMENTS).await?;
        holders.retain(|it| it.node.as_ref().is_some_and(|node| node.stat.num_children > 0));
        for token in holders.into_iter().map(|holder| holder.name) {
            let directory = layout::statements(&token);
            let notes = layout::children_of(&self.client, &directory).await?.into_iter();
            for note in notes.filter(|child| child.name.starts_with(NOTE)) {
                let entry =
                    note.node.and_then(|it| layout::decode::<AuditEntry>("", &it.data).ok());
                let entry = entry.filter(|it| [REVEAL, DENIED].contains(&&*it.action)).map(|it| {
                    AuditEntry {
                        actor: token.clone(),
                        ..self.entry(&it.action, it.subject, it.details)
                    }
                });
                let ops = [access.unchanged(), Op::delete(format!("{directory}/{}", note.name))];
                let record = entry.map(|entry| audit::record(access, &entry));
                match self.client.multi(ops.into_iter().chain(record)).await.map_err(Into::into) {
                    Err(error) if !lost_race(&error) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
