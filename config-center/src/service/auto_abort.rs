//! Aborts a canary that an instance has rejected, which the instance may lack the right to do.

use std::convert::Infallible;

use zabra_core::{Event, EventKind, Retry};

use super::Shared;
use crate::{Receipt, Result, Store, Verdict, layout};

pub async fn run(shared: &Shared) {
    let mut retry = Retry::new(&shared.client, "look for rejected canaries");
    loop {
        let Err(error) = watch(shared, &mut retry).await;
        let Ok(()) = retry.after(error).await else { return };
    }
}

async fn watch(Shared { client, store, .. }: &Shared, retry: &mut Retry) -> Result<Infallible> {
    let mut receipts = client.watch(layout::INSTANCES).recursive().with_data().await?;
    scan(store).await?;
    retry.reset();
    // Many instances reject one release, and a look at the first of them settles it.
    let mut judged = None;
    loop {
        for Event { kind, path, node, .. } in receipts.next().await? {
            if kind == EventKind::Resync {
                scan(store).await?;
            }
            let Some(((_, scope), node)) = layout::scope_of(&path).zip(node) else { continue };
            let reported: Vec<Receipt> = layout::decode(&path, &node.data).unwrap_or_default();
            for receipt in reported.iter().filter(|it| it.verdict == Verdict::Rejected) {
                let key = Some((scope.clone(), receipt.release, receipt.default_release));
                if judged != key {
                    store.abort_if_rejected(&scope, receipt).await?;
                    judged = key;
                }
            }
        }
    }
}

async fn scan(store: &Store) -> Result<()> {
    for environment in store.environments().await?.iter().filter(|it| it.canary.is_some()) {
        let instances = store.rollout(&environment.scope).await?.instances;
        for status in instances.iter().filter(|status| status.in_canary) {
            store.abort_if_rejected(&status.scope, &status.receipt).await?;
        }
    }
    Ok(())
}
