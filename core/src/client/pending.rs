//! The future of a request that has been issued.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::protocol::Reply;
use crate::{Error, Result};

/// Makes a call's value from its reply and the length of the caller's root. `None` is a reply
/// of the wrong kind.
type Finish<T> = Box<dyn FnOnce(Reply, usize) -> Option<Result<T>> + Send + Sync>;

/// The reply to a request that has already been issued. Hold many to pipeline.
///
/// # Cancel safety
/// Dropping it discards the reply. The request still takes effect, once.
#[must_use = "the request is issued, but its errors are lost unless this is awaited"]
pub struct Pending<T> {
    reply: Result<oneshot::Receiver<Result<Reply>>>,
    root_len: usize,
    finish: Option<Finish<T>>,
}

impl<T> Pending<T> {
    pub(super) fn new(
        reply: Result<oneshot::Receiver<Result<Reply>>>,
        root_len: usize,
        finish: impl FnOnce(Reply, usize) -> Option<Result<T>> + Send + Sync + 'static,
    ) -> Self {
        Self { reply, root_len, finish: Some(Box::new(finish)) }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let receiver = self.reply.as_mut().map_err(|error| error.clone())?;
        let reply = ready!(Pin::new(receiver).poll(context)).unwrap_or(Err(Error::Closed))?;
        let value = self.finish.take().and_then(|finish| finish(reply, self.root_len));
        Poll::Ready(value.unwrap_or_else(|| {
            Err(Error::Protocol {
                path: String::new(),
                detail: "a reply of the wrong kind".to_owned(),
            })
        }))
    }
}
