//! Which process is behind a session.
//!
//! A contender's name and value are both spoken for, by Curator and by an election's observers.
//! So a process describes itself apart, in an ephemeral node that is named after its session.

use std::fmt;

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use zabra_core::{Acl, Client, Error, Op, Retry, Session, SessionId};

use crate::Contender;

const PROCESSES: &str = "/zabra/processes";
const MAX_COMMAND_BYTES: usize = 256;
/// So many descriptions are read at a time.
const BATCH: usize = 1024;

/// A process, as it describes itself. Nothing checks that the description is true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// The name of its machine.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// What it runs.
    pub command: String,
}

/// Keeps a [`Process`] announced in each new session. The current one's lasts until that ends.
#[derive(Debug)]
#[must_use = "dropping this leaves later sessions unannounced"]
pub struct Announcement {
    _task: JoinSet<()>,
}

impl Process {
    /// This process, which runs `command`. That is cut to 256 bytes.
    pub fn current(command: &str) -> Self {
        Self {
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            command: command[..command.floor_char_boundary(MAX_COMMAND_BYTES)].to_owned(),
        }
    }

    /// Shows this description, to anyone, as [`Contender::process`] of every lock and election
    /// that `client` contends for.
    ///
    /// It never fails, since locks work without it: where the ensemble refuses the node under
    /// `/zabra/processes`, contenders have no process.
    ///
    /// # Cancel safety
    /// The current session may be announced all the same.
    pub async fn announce(&self, client: &Client) -> Announcement {
        let record = serde_json::to_vec(self).expect("strings and a number always encode");
        let (client, mut task) = (client.clone(), JoinSet::new());
        let mut announced = write(&client, &record).await;
        task.spawn(async move {
            let mut retry = Retry::new(&client, "say which process holds this session");
            loop {
                match announced {
                    Ok(session) => {
                        retry.reset();
                        session.ended().await;
                    }
                    Err(error) if error.is_transient() => {
                        let Ok(()) = retry.after(error).await else { return };
                    }
                    Err(error) => return tracing::debug!(%error, "this process stays unnamed"),
                }
                announced = write(&client, &record).await;
            }
        });
        Announcement { _task: task }
    }
}

impl fmt::Display for Process {
    /// Control characters are escaped, so it stays on one line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pid {} {:?}", self.host.escape_debug(), self.pid, self.command)
    }
}

fn path_of(session: SessionId) -> String {
    format!("{PROCESSES}/{session}")
}

async fn write(client: &Client, record: &[u8]) -> Result<Session, Error> {
    let session = client.session().await?;
    session.ensure(Op::create(PROCESSES, []).with_parents()).await?;
    let read_only: Acl = "world:anyone:r".parse()?;
    match session.create(path_of(session.id()), record).ephemeral().acl([read_only]).await {
        Ok(_) | Err(Error::NodeExists { .. }) => Ok(session),
        Err(error) => Err(error),
    }
}

/// Gives each contender the process that its own session announced, if any.
pub(crate) async fn identify(client: &Client, contenders: &mut [Contender]) -> Result<(), Error> {
    for batch in contenders.chunks_mut(BATCH) {
        let paths = batch.iter().map(|one| path_of(one.session.unwrap_or_default()));
        let nodes = match client.get_many(paths).await {
            Err(Error::Denied { .. } | Error::ReplyTooLarge { .. }) => continue,
            nodes => nodes?,
        };
        for (contender, node) in batch.iter_mut().zip(nodes) {
            let own = node.filter(|node| node.stat.ephemeral_owner == contender.session);
            contender.process = own.and_then(|node| serde_json::from_slice(&node.data).ok());
        }
    }
    Ok(())
}
