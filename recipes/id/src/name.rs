//! Where a name lives in the tree, and how it is created.

use zabra_core::{Acl, Client, Condition, Error as ClientError, Op, Retry, path};

use crate::{Error, Result};

const ROOT: &str = "/zabra/id";
const MAX_NAME_BYTES: usize = 128;

/// How often a conditional write is tried. Each failure is another client's success.
pub(crate) const MAX_ATTEMPTS: u32 = 64;

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub client: Client,
    pub text: String,
    pub acl: Option<Vec<Acl>>,
    /// It is not created if its kind has this many names already.
    pub max_names: Option<u64>,
    parent: String,
}

impl Name {
    pub fn new(client: &Client, kind: &str, text: String) -> Self {
        let parent = path::join(ROOT, kind);
        Self { client: client.clone(), text, acl: None, max_names: None, parent }
    }

    pub fn path(&self) -> Result<String> {
        let bad = |reason| Error::BadName { name: self.text.clone(), reason };
        match path::validate_name(&self.text) {
            Err(ClientError::BadPath { reason, .. }) => Err(bad(reason)),
            Err(error) => Err(error.into()),
            Ok(()) if self.text.len() > MAX_NAME_BYTES => Err(bad("shorten it to 128 bytes")),
            // "orders " would be a second counter that repeats the IDs of "orders".
            Ok(()) if self.text.trim() != self.text => Err(bad("remove the spaces around it")),
            Ok(()) => Ok(path::join(&self.parent, &self.text)),
        }
    }

    /// A step that creates a node with this name's ACL.
    pub fn create_op(&self, path: &str, data: &[u8]) -> Op {
        Op::create(path, data).maybe_acl(self.acl.as_deref())
    }

    /// Paces the attempts to reserve IDs of this name.
    pub fn retry(&self) -> Retry {
        Retry::new(&self.client, format!("reserve IDs of {:?}", self.text))
    }

    /// Runs `call` again in the next session if its own expired. That suits any write whose
    /// double effect is only a gap.
    pub async fn across_sessions<T, F>(&self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let is_expiry = |e: &Error| matches!(e, Error::Client(ClientError::SessionExpired { .. }));
        self.retry().at_most(2).run(is_expiry, call).await
    }

    /// Creates the name's node and its empty `children` at once, unless the name exists.
    pub async fn create(&self, data: &[u8], children: &[&str]) -> Result<()> {
        let path = self.path()?;
        // The parents are shared by all names, so they do not get this one's ACL.
        self.client.ensure(Op::create(&self.parent, "").with_parents()).await?;
        let limit = self.max_names.unwrap_or(u64::MAX);
        let mut ops = vec![self.create_op(&path, data)];
        ops.extend(children.iter().map(|child| self.create_op(&path::join(&path, child), &[])));
        ops.extend(self.max_names.map(|max| Op::check(&self.parent, Condition::MaxChildren(max))));
        match self.client.multi(ops).await {
            Ok(_) | Err(ClientError::NodeExists { .. }) => Ok(()),
            Err(ClientError::ConditionFailed { .. }) => {
                Err(Error::TooManyNames { name: self.text.clone(), limit })
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Reads the value of a counter or a ceiling.
pub(crate) fn read_number(path: &str, data: &[u8]) -> Result<u64> {
    let number = if data.is_empty() { Ok(0) } else { data.try_into().map(i64::from_be_bytes) };
    number.ok().and_then(|number| number.try_into().ok()).ok_or_else(|| Error::Unreadable {
        path: path.to_owned(),
        reason: "its value is not an eight-byte number of zero or more".to_owned(),
    })
}
