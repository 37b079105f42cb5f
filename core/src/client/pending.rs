//! The future of a request that has been issued.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::protocol::Reply;
use crate::{Error, Result};

/// Makes a call's value from its reply. `None` is a reply of the wrong kind.
enum Finish<T> {
    /// Needs no allocation.
    Plain(fn(Reply) -> Option<T>),
    Boxed(Box<dyn FnOnce(Reply) -> Option<Result<T>> + Send + Sync>),
}

/// The reply to a request that has already been issued. Hold many to pipeline.
///
/// # Cancel safety
/// Dropping it discards the reply. The request still takes effect, once.
#[must_use = "the request is issued, but its errors are lost unless this is awaited"]
pub struct Pending<T> {
    reply: Result<oneshot::Receiver<Result<Reply>>>,
    finish: Option<Finish<T>>,
}

impl<T> Pending<T> {
    pub(super) fn new(
        reply: Result<oneshot::Receiver<Result<Reply>>>,
        finish: impl FnOnce(Reply) -> Option<Result<T>> + Send + Sync + 'static,
    ) -> Self {
        Self { reply, finish: Some(Finish::Boxed(Box::new(finish))) }
    }

    pub(super) fn plain(
        reply: Result<oneshot::Receiver<Result<Reply>>>,
        extract: fn(Reply) -> Option<T>,
    ) -> Self {
        Self { reply, finish: Some(Finish::Plain(extract)) }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let receiver = self.reply.as_mut().map_err(|error| error.clone())?;
        let reply = ready!(Pin::new(receiver).poll(context)).unwrap_or(Err(Error::Closed))?;
        let value = self.finish.take().and_then(|finish| match finish {
            Finish::Plain(extract) => extract(reply).map(Ok),
            Finish::Boxed(finish) => finish(reply),
        });
        Poll::Ready(value.unwrap_or_else(|| {
            Err(Error::Protocol {
                path: String::new(),
                detail: "a reply of the wrong kind".to_owned(),
            })
        }))
    }
}
