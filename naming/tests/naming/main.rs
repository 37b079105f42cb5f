//! Naming on a real ensemble.

mod names;
mod registering;
mod resolving;

use zabra_naming::{Instances, Resolver};
use zabra_testkit::soon;

fn addresses(list: &Instances) -> Vec<&str> {
    list.iter().map(|instance| instance.address.as_str()).collect()
}

/// Waits until exactly `wanted` are listed, and not as stale.
async fn lists(resolver: &Resolver, wanted: &[&str]) -> Instances {
    let listed = resolver.wait_for(|list| !list.is_stale() && addresses(list) == wanted);
    soon(&format!("the list {wanted:?}"), listed).await.unwrap()
}
