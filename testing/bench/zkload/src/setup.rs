//! What comes before and after the measured part of a workload.

use std::io::{ErrorKind, Result};

use tokio::task::JoinSet;

use crate::cli::Args;
use crate::session::Session;
use crate::wire::{Mode, NODE_EXISTS, Request, Ticket};

/// Stays below the default listen backlog of a Java server.
const CONNECTS_AT_ONCE: usize = 32;

/// Creates a node that no other run uses, and returns its path.
pub async fn create_root(session: &mut Session) -> Result<String> {
    let reply = session.call(Request::Create("/zkload", &[], Mode::Persistent)).await?;
    if reply.code != NODE_EXISTS {
        reply.ok()?;
    }
    let create = Request::Create("/zkload/r", &[], Mode::PersistentSequential);
    Ok(session.call(create).await?.ok()?.text()?.to_owned())
}

/// Opens `count` sessions over all hosts, and a fresh root node that each can see.
pub async fn open(args: &Args, count: usize) -> Result<(String, Vec<Session>)> {
    let hosts: Vec<_> = args.hosts.iter().copied().cycle().take(count).collect();
    let mut sessions = Vec::with_capacity(count);
    for batch in hosts.chunks(CONNECTS_AT_ONCE) {
        let connect =
            |&host| tokio::spawn(Session::connect(host, args.tls.clone(), Ticket::default()));
        for task in batch.iter().map(connect).collect::<Vec<_>>() {
            sessions.push(task.await??);
        }
    }
    let root = create_root(&mut sessions[0]).await?;
    call_all(&mut sessions, Request::Sync(&root)).await?;
    Ok((root, sessions))
}

/// Makes the same request on every session at once; all must succeed.
pub async fn call_all(sessions: &mut [Session], request: Request<'_>) -> Result<()> {
    for session in sessions.iter_mut() {
        session.queue(request);
        session.flush().await?;
    }
    for session in sessions {
        session.reply().await?.ok()?;
    }
    Ok(())
}

/// Ends the sessions. As in other clients, a hang-up counts as an answer to this request.
pub async fn close(mut sessions: Vec<Session>) -> Result<()> {
    for session in &mut sessions {
        session.queue(Request::Close);
        session.flush().await?;
    }
    for session in &mut sessions {
        match session.reply().await {
            Ok(reply) => reply.ok().map(drop)?,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Waits for all tasks, giving up at the first that fails.
pub async fn join<T: 'static>(mut tasks: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}
