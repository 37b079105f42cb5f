//! ZooKeeper's audit log: a line for each write by one of its clients, in its layout.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Mutex;

use zabra_core::protocol::{Change, Lifetime, Query, Reply, Request};
use zabra_core::{Acl, Identity, Outcome, SessionId};

use crate::wire::CONFIG_NODE;

/// The log target of its lines.
pub const TARGET: &str = "zabra::audit";
/// As many as a connection can have.
const MAX_USERS: usize = 32;
const MAX_USER_CHARACTERS: usize = 1024;

/// One connection's trail. Writes that are unanswered when it is dropped may yet take effect, and
/// are logged as `invoked`.
pub(super) struct Audit {
    session: SessionId,
    address: IpAddr,
    trail: Mutex<Trail>,
}

#[derive(Default)]
struct Trail {
    users: Vec<String>,
    /// One for each request that is owed a reply; `None` unless it writes.
    awaited: VecDeque<Option<Write>>,
}

struct Write {
    users: String,
    steps: Vec<Option<Step>>,
}

struct Step {
    operation: &'static str,
    path: String,
    detail: Option<(&'static str, String)>,
}

impl Audit {
    pub fn new(session: SessionId, address: IpAddr) -> Self {
        Self { session, address, trail: Mutex::default() }
    }

    pub fn note_user(&self, name: &str) {
        self.trail.lock().unwrap().note_user(name);
    }

    pub fn note_requests(&self, requests: &[Request]) {
        let mut trail = self.trail.lock().unwrap();
        for request in requests {
            let steps = match request {
                Request::Ping { .. } => continue,
                Request::Write { changes, .. } => Some(changes.iter().map(Step::of).collect()),
                Request::Order(_) => {
                    let path = CONFIG_NODE.to_owned();
                    Some(vec![Some(Step { operation: "reconfig", path, detail: None })])
                }
                Request::Read { query: Query::LogIn { login }, .. } => {
                    trail.note_user(user_of(&Identity::digest(login).id, login.contains(&b':')));
                    None
                }
                _ => None,
            };
            let write = steps.map(|steps| {
                let users = trail.users.iter().cloned().chain([self.address.to_string()]);
                Write { users: users.collect::<Vec<_>>().join(","), steps }
            });
            trail.awaited.push_back(write);
        }
    }

    pub fn note_reply(&self, reply: &Reply) {
        let Some(Some(write)) = self.trail.lock().unwrap().awaited.pop_front() else { return };
        match reply {
            Reply::Written(outcomes) => {
                for (step, outcome) in write.steps.into_iter().zip(outcomes) {
                    let Some(mut step) = step else { continue };
                    if let Outcome::Created(created) = outcome {
                        step.path.clone_from(&created.path);
                    }
                    self.log(&write.users, Some(&step), "success");
                }
            }
            Reply::Node(_) | Reply::Status(_) => {
                self.log(&write.users, write.steps[0].as_ref(), "success")
            }
            _ => match &write.steps[..] {
                [] | [None] => {}
                [step] => self.log(&write.users, step.as_ref(), "failure"),
                _ => self.log(&write.users, None, "failure"),
            },
        }
    }

    /// Without a step, it is a whole multi.
    fn log(&self, users: &str, step: Option<&Step>, result: &str) {
        let (session, address, users) = (self.session, self.address, users.escape_debug());
        let operation = step.map_or("multiOperation", |step| step.operation);
        let fields = step.into_iter().flat_map(|step| {
            let detail = step.detail.iter().map(|(name, text)| (*name, text));
            [("znode", &step.path)].into_iter().chain(detail)
        });
        let fields: String =
            fields.map(|(name, text)| format!("{name}={}\t", text.escape_debug())).collect();
        tracing::info!(
            target: TARGET,
            "session={session}\tuser={users}\tip={address}\toperation={operation}\t{fields}result={result}"
        );
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let awaited = self.trail.get_mut().map(|trail| std::mem::take(&mut trail.awaited));
        for write in awaited.into_iter().flatten().flatten() {
            write
                .steps
                .iter()
                .flatten()
                .for_each(|step| self.log(&write.users, Some(step), "invoked"));
        }
    }
}

impl Trail {
    fn note_user(&mut self, name: &str) {
        let name: String = name.chars().take(MAX_USER_CHARACTERS).collect();
        if self.users.len() < MAX_USERS && !name.is_empty() && !self.users.contains(&name) {
            self.users.push(name);
        }
    }
}

/// The name in `user:hash`. A login without a colon may be a bare password, and has none.
fn user_of(digest: &str, has_name: bool) -> &str {
    digest.split(':').next().filter(|_| has_name).unwrap_or_default()
}

impl Step {
    fn of(change: &Change) -> Option<Self> {
        let (operation, path, detail) = match change {
            Change::Create { path, lifetime, is_sequential, .. } => {
                let kind = match (lifetime, is_sequential) {
                    (Lifetime::Container, _) => "container",
                    (Lifetime::Ephemeral, false) => "ephemeral",
                    (Lifetime::Ephemeral, true) => "ephemeral_sequential",
                    (Lifetime::Ttl { .. }, false) => "persistent_with_ttl",
                    (Lifetime::Ttl { .. }, true) => "persistent_sequential_with_ttl",
                    (_, false) => "persistent",
                    (_, true) => "persistent_sequential",
                };
                ("create", path, Some(("znode_type", kind.to_owned())))
            }
            Change::Delete { path, .. } => ("delete", path, None),
            Change::Set { path, .. } => ("setData", path, None),
            Change::SetAcl { path, acl, .. } => {
                let entries: Vec<_> = acl.iter().map(without_hash).collect();
                ("setAcl", path, Some(("acl", entries.join(","))))
            }
            _ => return None,
        };
        Some(Self { operation, path: path.clone(), detail })
    }
}

/// A digest's hash lets its password be guessed.
fn without_hash(entry: &Acl) -> String {
    let Identity { scheme, id, .. } = &entry.identity;
    match scheme.as_str() {
        "digest" => format!("digest:{}:x:{}", user_of(id, id.contains(':')), entry.permissions),
        _ => entry.to_string(),
    }
}
