//! Protected environments and their proposals.

use anyhow::Result;
use serde_json::json;
use zabra_config::{Proposal, Scope};

use super::inspect::print_diffs;
use super::release::Waiting;
use super::{OpenCentre, one_line, time};

/// Make every change to an environment wait for a second person's approval
///
/// Its `default` and the apps that it shares are protected with it. This takes an admin's token.
#[derive(clap::Args)]
pub struct Protect {
    #[arg(value_name = "APP/ENV")]
    scope: Scope,
}

impl Protect {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        centre.store.protect(&self.scope).await?.iter().try_for_each(|scope| {
            let value = json!({"app": scope.app(), "env": scope.env(), "is_protected": true});
            centre.output.print(format!("{scope} is protected"), value)
        })
    }
}

/// End an environment's protection, and drop its proposals
#[derive(clap::Args)]
pub struct Unprotect {
    #[arg(value_name = "APP/ENV")]
    scope: Scope,
}

impl Unprotect {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let scope = &self.scope;
        centre.store.unprotect(scope).await?;
        let value = json!({"app": scope.app(), "env": scope.env(), "is_protected": false});
        centre.output.print(format!("{scope} is no longer protected"), value)
    }
}

/// List the changes that wait for approval; with N, print that one's diff
#[derive(clap::Args)]
pub struct Proposals {
    #[arg(value_name = "APP/ENV")]
    scope: Option<Scope>,
    #[arg(value_name = "N")]
    number: Option<u64>,
}

impl Proposals {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let store = &centre.store;
        let (proposals, diffs) = match (&self.scope, self.number) {
            (Some(scope), Some(number)) => {
                store.proposal(scope, number).await.map(|(it, diffs)| (vec![it], diffs))?
            }
            (Some(scope), None) => (store.proposals(scope).await?, Vec::new()),
            (None, _) => (store.all_proposals().await?, Vec::new()),
        };
        proposals.iter().try_for_each(|it| centre.output.print(describe(it), it))?;
        print_diffs(centre.output, &diffs)
    }
}

fn describe(proposal: &Proposal) -> String {
    let Proposal { scope, number, author, comment, .. } = proposal;
    let kind = match &proposal.audience {
        Some(audience) => format!("canary for {audience}"),
        None => proposal.kind.name().to_owned(),
    };
    let state = match &proposal.approver {
        _ if proposal.is_stale => "stale".to_owned(),
        Some(approver) => format!("approved by {approver}"),
        None => "open".to_owned(),
    };
    let (time, files) = (time(proposal.time), proposal.changed.join(","));
    one_line(
        format!("{scope}  {number}  {state}  {time}  {author}  {kind}  {files}  {comment}")
            .trim_end(),
    )
}

/// Approve another person's proposal, which releases it
#[derive(clap::Args)]
pub struct Approve {
    #[arg(value_name = "APP/ENV")]
    scope: Scope,
    #[arg(value_name = "N")]
    number: u64,
    #[command(flatten)]
    waiting: Waiting,
}

impl Approve {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let outcome = centre.store.approve(&self.scope, self.number, None).await;
        self.waiting.finish(centre, &self.scope, outcome).await
    }
}

/// End a proposal without releasing it
#[derive(clap::Args)]
pub struct Reject {
    #[arg(value_name = "APP/ENV")]
    scope: Scope,
    #[arg(value_name = "N")]
    number: u64,
    /// Why, for the audit trail
    #[arg(long, short = 'm', value_name = "TEXT", default_value = "")]
    comment: String,
}

impl Reject {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let Self { scope, number, comment } = self;
        centre.store.reject(&scope, number, &comment).await?;
        let value = json!({"app": scope.app(), "env": scope.env(), "rejected": number});
        centre.output.print(format!("proposal {number} of {scope} is rejected"), value)
    }
}
