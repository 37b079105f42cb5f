//! Joining, leaving and dying.

use zabra_core::{Acl, Permissions};
use zabra_election::{Group, Observer, Roster};
use zabra_testkit::{Ensemble, abandon_after, eventually, soon};

use crate::{LONG, SHORT};

const PATH: &str = "/groups/workers";

async fn wait_for(observer: &mut Observer<Roster>, values: &[&str], is_stale: bool) {
    let is_wanted = |roster: Roster| {
        roster.is_stale == is_stale && roster.members.iter().map(|member| &member.value).eq(values)
    };
    let what = format!("the members {values:?}");
    soon(&what, async { while !is_wanted(observer.next().await.unwrap()) {} }).await;
}

#[tokio::test]
async fn a_member_that_is_cut_off_goes_and_comes_back() {
    let ensemble = Ensemble::start(3).await;
    let (steady, _) = ensemble.severable_client(LONG).await;
    let (flaky, cable) = ensemble.severable_client(SHORT).await;
    let (group, far_group) = (Group::new(&steady, PATH), Group::new(&flaky, PATH));
    let mut observer = group.observe().await.unwrap();
    let far = far_group.join("far").await.unwrap();
    let near = group.join("near").await.unwrap();
    let mut far_observer = far_group.observe().await.unwrap();
    wait_for(&mut observer, &["far", "near"], false).await;

    cable.cut();
    ensemble.stop(ensemble.leader().await).await;
    wait_for(&mut observer, &["near"], false).await;
    wait_for(&mut far_observer, &["far", "near"], true).await;
    cable.mend();
    wait_for(&mut observer, &["near", "far"], false).await;
    wait_for(&mut far_observer, &["near", "far"], false).await;

    near.leave().await.unwrap();
    assert!(group.members().await.unwrap().iter().all(|member| member.value == "far"));
    drop(far);
    wait_for(&mut observer, &[], false).await;
}

#[tokio::test]
async fn a_deleted_member_comes_back_with_its_acl() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client_builder().login("ann", "secret").connect().await.unwrap();
    let acl = [Acl::digest("ann", "secret", Permissions::ALL)];
    client.create(PATH, "").with_parents().await.unwrap();
    let group = Group::new(&client, PATH).acl(acl.clone());
    let _membership = group.join("a").await.unwrap();
    client.delete(format!("{PATH}/member-0000000000")).await.unwrap();
    eventually("the member", async || group.members().await.unwrap().len() == 1).await;
    assert_eq!(client.acl(format!("{PATH}/member-0000000001")).await.unwrap().0, acl);
}

#[tokio::test]
async fn a_future_dropped_at_any_point_leaves_no_member() {
    let ensemble = Ensemble::start(1).await;
    let group = Group::new(&ensemble.client().await, PATH);
    for polls in 1..4 {
        drop(abandon_after(polls, group.join("a")).await);
        abandon_after(polls, group.join("b").await.unwrap().leave()).await;
        eventually("an empty group", async || group.members().await.unwrap().is_empty()).await;
    }
}
