use std::time::Duration;

use futures_util::future::join_all;
use zabra_core::Client;
use zabra_naming::{Balancer, Error, Filter, Instance, Registration, Resolver, Service, Strategy};
use zabra_testkit::{Ensemble, PATIENCE, eventually, soon};

use crate::{addresses, lists};

async fn register(client: &Client, address: &str) -> Registration {
    Service::new(client, "web").register(Instance::new(address)).await.unwrap()
}

async fn resolve(client: &Client, grace: Duration) -> Resolver {
    Service::new(client, "web").resolve(Filter::new().expiry_grace(grace)).await.unwrap()
}

#[tokio::test]
async fn an_update_moves_an_instance_into_and_out_of_a_filter() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let resolver =
        Service::new(&client, "web").resolve(Filter::new().version("2.*")).await.unwrap();
    let registration = register(&client, "a:1").await;
    client.create("/zabra/naming/services/web/not an instance", "{").await.unwrap();
    for (version, listed) in [("2.0", &["a:1"][..]), ("3.0", &[])] {
        registration.update(Instance::new("a:1").with_version(version)).await.unwrap();
        lists(&resolver, listed).await;
    }
}

#[tokio::test]
async fn an_outage_serves_the_last_list_as_stale() {
    let ensemble = Ensemble::start(1).await;
    let provider = ensemble.client().await;
    let (consumer, cable) = ensemble.severable_client(Duration::from_secs(2)).await;
    let registration = register(&provider, "a:1").await;
    let resolver = resolve(&consumer, 2 * PATIENCE).await;
    let session = consumer.session().await.unwrap();

    cable.cut();
    registration.deregister().await.unwrap();
    soon("the session's end", session.ended()).await;
    assert!(resolver.instances().is_stale());
    assert_eq!(Balancer::new(&resolver, Strategy::Random).pick().unwrap().address, "a:1");
    cable.mend();
    lists(&resolver, &[]).await;
}

#[tokio::test]
async fn providers_that_all_expire_are_served_as_stale_for_the_grace_alone() {
    let ensemble = Ensemble::start(1).await;
    let consumer = ensemble.client().await;
    let providers = [ensemble.client().await, ensemble.client().await];
    let _kept = [register(&providers[0], "a:1").await, register(&providers[1], "b:1").await];
    let patient = resolve(&consumer, 2 * PATIENCE).await;
    let hasty = resolve(&consumer, Duration::from_millis(50)).await;

    providers[0].close().await;
    lists(&patient, &["b:1"]).await;
    providers[1].close().await;
    lists(&hasty, &[]).await;
    let both = patient.wait_for(|list| list.is_stale() && addresses(list) == ["a:1", "b:1"]);
    soon("the last good list", both).await.unwrap();

    let newcomer = register(&consumer, "c:1").await;
    lists(&patient, &["c:1"]).await;
    newcomer.deregister().await.unwrap();
    lists(&patient, &[]).await;
}

#[tokio::test]
async fn a_farewell_that_was_missed_does_not_pass_for_that_of_an_expired_provider() {
    let ensemble = Ensemble::start(1).await;
    let (provider, other) = (ensemble.client().await, ensemble.client().await);
    let (consumer, cable) = ensemble.severable_client(Duration::from_secs(2)).await;
    let _kept = register(&provider, "a:1").await;
    // Its removal shows when the consumer has caught up.
    let service = Service::new(&other, "web");
    service.register_permanently(Instance::new("marker:1")).await.unwrap();
    let resolver = resolve(&consumer, 2 * PATIENCE).await;

    cable.cut();
    soon("a stale list", resolver.wait_for(|list| list.is_stale())).await.unwrap();
    register(&other, "b:1").await.deregister().await.unwrap();
    provider.close().await;
    service.deregister("marker:1").await.unwrap();
    cable.mend();
    let caught_up = resolver.wait_for(|list| list.get("marker:1").is_none());
    let list = soon("catching up", caught_up).await.unwrap();
    assert_eq!((addresses(&list), list.is_stale()), (vec!["a:1"], true));
}

#[tokio::test]
async fn a_service_whose_instances_all_deregister_is_empty_at_once() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let all = join_all(["a:1", "b:1", "c:1"].map(|address| register(&client, address))).await;
    let resolver = resolve(&client, 2 * PATIENCE).await;
    let balancer = Balancer::new(&resolver, Strategy::RoundRobin);
    assert!(balancer.pick().is_ok());
    drop(all);
    lists(&resolver, &[]).await;
    assert!(matches!(balancer.pick(), Err(Error::NoInstance { .. })));
    assert!(matches!(balancer.pick_by_key("k"), Err(Error::NoInstance { .. })));
}

#[tokio::test]
async fn a_failing_instance_is_ejected_at_once_and_comes_back_by_itself() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let _kept = [register(&client, "a:1").await, register(&client, "b:1").await];
    let resolver = resolve(&client, PATIENCE).await;
    let eject_one = |period| {
        let balancer = Balancer::new(&resolver, Strategy::RoundRobin).eject_after(1, period);
        let pick = balancer.pick().unwrap();
        let ejected = pick.address.clone();
        pick.failed();
        (balancer, ejected)
    };
    let (balancer, ejected) = eject_one(PATIENCE);
    assert!((0..10).all(|_| balancer.pick().unwrap().address != ejected));
    let (balancer, ejected) = eject_one(Duration::from_millis(20));
    eventually("its return", async || balancer.pick().unwrap().address == ejected).await;
}

#[cfg(feature = "tower")]
#[tokio::test]
async fn discover_inserts_and_removes_as_instances_come_and_go() {
    use futures_util::StreamExt;
    use tower::discover::Change;

    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let registration = register(&client, "a:1").await;
    let mut changes = resolve(&client, PATIENCE).await.discover(|instance| instance.weight);
    let mut next = async || soon("a change", changes.next()).await.unwrap().unwrap();
    assert!(matches!(next().await, Change::Insert(address, 100) if address == "a:1"));
    registration.update(Instance::new("a:1").with_weight(5)).await.unwrap();
    assert!(matches!(next().await, Change::Insert(_, 5)));
    drop(registration);
    assert!(matches!(next().await, Change::Remove(address) if address == "a:1"));
}

#[tokio::test]
async fn a_resolved_instance_equals_the_one_registered_and_a_restart_is_a_change() {
    let ensemble = Ensemble::start(1).await;
    let service = Service::new(&ensemble.client().await, "orders");
    let instance = Instance::new("Orders-1:080").with_zone("east");
    let _first = service.register(instance.clone()).await.unwrap();
    let resolver = service.resolve(Filter::new()).await.unwrap();
    let before = resolver.instances();
    assert_eq!(before.iter().collect::<Vec<_>>(), [&instance]);

    let registered = std::time::Instant::now();
    zabra_testkit::eventually("a later millisecond", async || registered.elapsed().as_millis() > 1)
        .await;
    let restarted = Service::new(&ensemble.client().await, "orders");
    let _second = restarted.register(instance.clone()).await.unwrap();
    let changed = resolver.wait_for(|list| *list != before);
    let after = zabra_testkit::soon("the restart", changed).await.unwrap();
    assert!(after.changes_since(&before).eq([(Some(&instance), Some(&instance))]));
}
