use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use zabra_core::{Acl, Client, Permissions, SessionId};
use zabra_naming::{Error, Filter, Instance, Service, State};
use zabra_testkit::{Ensemble, PATIENCE, eventually, soon};

use crate::{addresses, lists};

const NODE: &str = "/zabra/naming/services/web/a:1";

async fn owner(client: &Client) -> Option<SessionId> {
    client.exists(NODE).linearizable().await.unwrap()?.ephemeral_owner
}

async fn states(service: &Service) -> Vec<State> {
    service.list().await.unwrap().iter().map(|listed| listed.state).collect()
}

#[tokio::test]
async fn a_provider_is_back_exactly_once_after_each_expiry_and_consumers_never_miss_it() {
    let ensemble = Ensemble::start(3).await;
    let (provider, consumer) = (ensemble.client().await, ensemble.client().await);
    let registration = Service::new(&provider, "web").register(Instance::new("a:1")).await.unwrap();
    registration.update(Instance::new("a:1").with_weight(7)).await.unwrap();
    let web = Service::new(&consumer, "web");
    let resolver = web.resolve(Filter::new().expiry_grace(PATIENCE)).await.unwrap();

    let expiries = async {
        for round in 0..3 {
            let before = owner(&consumer).await;
            ensemble.expire(&provider).await;
            if round == 1 {
                ensemble.stop(ensemble.leader().await).await;
            }
            let is_back = async || owner(&consumer).await.is_some_and(|now| Some(now) != before);
            eventually("its return", is_back).await;
            assert_eq!(states(&web).await, [State::Up]);
            assert_eq!(lists(&resolver, &["a:1"]).await.get("a:1").unwrap().weight, 7);
        }
    };
    tokio::select! {
        () = resolver.updates().for_each(async |list| assert_eq!(addresses(&list), ["a:1"])) => {
            panic!("the updates ended")
        }
        () = expiries => {}
    }
}

#[tokio::test]
async fn a_restarted_provider_outlives_the_session_of_its_former_self() {
    let ensemble = Ensemble::start(1).await;
    let (former, later) = (ensemble.client().await, ensemble.client().await);
    let first = Service::new(&former, "web").register(Instance::new("a:1")).await.unwrap();
    let web = Service::new(&later, "web");
    let registration = web.register(Instance::new("A:1")).await.unwrap();
    let created = later.exists(NODE).await.unwrap();
    assert_eq!(owner(&later).await, Some(later.session().await.unwrap().id()));

    // The former one opens a new session, and stands by rather than fight for the address.
    ensemble.expire(&former).await;
    eventually("its new session", async || first.update(Instance::new("a:1")).await.is_ok()).await;
    assert_eq!(later.exists(NODE).await.unwrap(), created);
    registration.deregister().await.unwrap();
    let standby = former.session().await.unwrap().id();
    eventually("the standby", async || owner(&later).await == Some(standby)).await;
}

#[tokio::test]
async fn a_node_that_is_deleted_or_overwritten_is_put_right() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let web = Service::new(&client, "web");
    let registration = web.register(Instance::new("a:1")).await.unwrap();
    client.set(NODE, "rubbish").await.unwrap();
    eventually("the repair", async || states(&web).await == [State::Up]).await;
    client.delete(NODE).await.unwrap();
    eventually("its return", async || states(&web).await == [State::Up]).await;

    let moved = registration.update(Instance::new("b:1")).await;
    assert!(matches!(moved, Err(Error::BadInstance { .. })));
    drop(registration);
    eventually("its leaving", async || states(&web).await.is_empty()).await;
}

#[tokio::test]
async fn an_unhealthy_or_draining_instance_is_registered_but_not_resolved() {
    let ensemble = Ensemble::start(1).await;
    let web = Service::new(&ensemble.client().await, "web");
    let is_healthy = Arc::new(AtomicBool::new(false));
    let probe = is_healthy.clone();
    let check = move || std::future::ready(probe.load(Ordering::Relaxed));
    let register = web.register(Instance::new("a:1")).health_check(Duration::from_millis(5), check);
    let registration = register.await.unwrap();
    assert_eq!(states(&web).await, [State::Unhealthy]);

    let resolver = web.resolve(Filter::new()).await.unwrap();
    for (verdict, listed) in [(true, &["a:1"][..]), (false, &[]), (true, &["a:1"])] {
        is_healthy.store(verdict, Ordering::Relaxed);
        lists(&resolver, listed).await;
    }
    let drain = tokio::spawn(registration.drain(PATIENCE));
    lists(&resolver, &[]).await;
    assert_eq!(states(&web).await, [State::Draining]);
    drain.abort();
    eventually("its leaving", async || states(&web).await.is_empty()).await;
}

#[tokio::test]
async fn a_permanent_instance_outlives_its_client_and_is_not_taken_over() {
    let ensemble = Ensemble::start(1).await;
    let (brief, client) = (ensemble.client().await, ensemble.client().await);
    Service::new(&brief, "web").register_permanently(Instance::new("a:1")).await.unwrap();
    brief.close().await;
    let web = Service::new(&client, "web");
    assert!(matches!(web.register(Instance::new("a:1")).await, Err(Error::Permanent { .. })));
    web.register_permanently(Instance::new("a:1").with_zone("east")).await.unwrap();
    let resolver =
        web.resolve(Filter::new().zone("east").expiry_grace(2 * PATIENCE)).await.unwrap();
    assert_eq!(resolver.instances().len(), 1);
    web.deregister("a:1").await.unwrap();
    lists(&resolver, &[]).await;
    assert!(matches!(web.deregister("a:1").await, Err(Error::NotPermanent { .. })));
}

#[tokio::test]
async fn an_acl_keeps_strangers_out_of_its_service_alone() {
    let ensemble = Ensemble::start(1).await;
    let ann = ensemble.client_builder().login("ann", "pw").connect().await.unwrap();
    let acl = [Acl::creator(Permissions::ALL), Acl::anyone(Permissions::READ)];
    let _web = Service::new(&ann, "web").acl(acl).register(Instance::new("a:1")).await.unwrap();
    let stranger = ensemble.client().await;
    let web = Service::new(&stranger, "web");
    assert_eq!(states(&web).await, [State::Up]);
    let denied = web.register(Instance::new("a:1")).await;
    assert!(matches!(denied, Err(Error::Client(zabra_core::Error::Denied { .. }))));
    assert!(stranger.set(NODE, "").await.is_err());
    let _other = Service::new(&stranger, "api").register(Instance::new("a:1")).await.unwrap();
    assert_eq!(zabra_naming::services(&stranger).await.unwrap(), ["api", "web"]);
}

#[tokio::test]
async fn a_registration_cancelled_at_any_point_leaves_nothing() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let web = Service::new(&client, "web");
    for polls in 1.. {
        let mut register = web.register(Instance::new("a:1")).into_future();
        let mut is_done = false;
        for _ in 0..polls {
            is_done = is_done || (&mut register).now_or_never().is_some();
            soon("a round trip", client.sync()).await.unwrap();
        }
        drop(register);
        eventually("no instance", async || states(&web).await.is_empty()).await;
        if is_done {
            break;
        }
    }
}
