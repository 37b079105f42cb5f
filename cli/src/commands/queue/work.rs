//! `zabra queue work`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use zabra_core::{Client, Retry};
use zabra_queue::{Delivery, Error};

use super::{Target, take_within};
use crate::child::{Ending, Job, Runner};
use crate::connection::ClientArgs;
use crate::signals;

/// Run a command for each item, and acknowledge the item only if the command succeeds
///
/// The item is the command's stdin; ZABRA_ITEM_ID and ZABRA_ITEM_ATTEMPT say which it is. If the
/// command fails or this process dies, the item is delivered again, until it becomes a dead letter.
/// Signals go to the command, and one that asks for an end stops the worker after it.
#[derive(clap::Args)]
pub struct Work {
    #[command(flatten)]
    queue: Target,
    /// How often an item is tried before it becomes a dead letter [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: Option<u32>,
    /// How long an item waits after its first failure. It doubles each time, up to an hour
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    backoff: Duration,
    /// Exit after running the command this many times
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit once no item has been ready for this long, such as 30s; 0 does not wait
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// The command to run, and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Work {
    pub async fn run(self, client: &Client, arguments: &ClientArgs) -> Result<ExitCode> {
        let work = format!("take from queue {:?}", self.queue.name);
        let queue = self.queue.open(client).backoff(self.backoff);
        let queue = self.max_attempts.into_iter().fold(queue, zabra_queue::Queue::max_attempts);
        let mut runner = Runner::new(self.command, arguments.session_timeout)?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let take = || take_within(&queue, self.timeout);
            let delivery = tokio::select! {
                biased;
                status = runner.interrupted() => return Ok(status),
                taken = Retry::new(client, &work).run(Error::is_transient, take) => taken?,
            };
            let Some(delivery) = delivery else { break };
            perform(&mut runner, delivery).await?;
            if let Some(signal) = runner.ended_by {
                return Ok(signals::exit_status(signal as i32).into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn perform(runner: &mut Runner, delivery: Delivery) -> Result<()> {
    let (id, attempt) = (delivery.id().to_owned(), delivery.attempt());
    let variables =
        vec![("ZABRA_ITEM_ID", id.clone()), ("ZABRA_ITEM_ATTEMPT", attempt.to_string())];
    let job = Job { variables, input: Some(delivery.data().clone()) };
    let ending = runner.run(job, delivery.lost()).await;
    let reason = match ending {
        Ok(Ending::Exited(status)) if status.success() => None,
        Ok(Ending::Exited(status)) if runner.ended_by.is_none() => {
            Some(format!("the command ended with {status}"))
        }
        Ok(Ending::Lost) => Some("the worker lost the ensemble, and ended the command".to_owned()),
        // Neither a worker that is told to stop nor a command that cannot start is the item's fault.
        _ => {
            delivery.give_back_untried();
            return ending.map(drop);
        }
    };
    let settle = async {
        let Some(reason) = reason else { return delivery.ack().await };
        tracing::warn!(id, attempt, "{reason}");
        delivery.because(reason).give_back().await
    };
    match settle.await {
        Err(error) if error.is_transient() || matches!(error, Error::Lost { .. }) => {
            tracing::warn!(id, %error, "the item may be delivered again");
            Ok(())
        }
        settled => Ok(settled?),
    }
}
