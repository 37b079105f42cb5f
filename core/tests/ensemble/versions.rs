//! An ensemble that has yet to take the newest version. The checks under `testing/release` do the
//! same with the released binary.

use zabra_core::{Acl, Error, Identity, Permissions, ServerId, Version};
use zabra_testkit::{Ensemble, eventually};

fn is_declined_for(error: &Error, cause: &str) -> bool {
    matches!(error, Error::Declined { reason } if reason.contains(cause))
}

fn sasl() -> Vec<Acl> {
    vec![Acl::new(Identity::new("sasl", "ann"), Permissions::ALL)]
}

#[tokio::test]
async fn a_new_ensemble_takes_the_newest_version_once_all_its_founders_have_come() {
    let ensemble = Ensemble::builder(3).build();
    ensemble.restart(ServerId(1)).await;
    ensemble.restart(ServerId(2)).await;
    let client = ensemble.client().await;
    let admin = client.admin();
    assert!(admin.status().await.unwrap().is_upgrade_unfinished());
    assert!(is_declined_for(&admin.finish_upgrade().await.unwrap_err(), "server 3 is away"));
    assert_eq!(admin.remove_member(ServerId(3)).await, Err(Error::NeedsUpgrade));
    assert_eq!(client.create("/a", "").acl(sasl()).await.unwrap_err(), Error::NeedsUpgrade);
    client.create("/a", "").await.unwrap();

    ensemble.restart(ServerId(3)).await;
    eventually("the version rises", async || client.set_acl("/a", sasl()).await.is_ok()).await;
    assert_eq!(admin.finish_upgrade().await.unwrap().version, Version::NEWEST);
}

#[tokio::test]
async fn one_founder_of_the_first_release_keeps_the_ensemble_at_its_version() {
    let old = ServerId(3);
    let builder = Ensemble::builder(3).configure(move |config| {
        if config.id == old {
            config.supports = Version::FIRST;
        }
    });
    let ensemble = builder.build();
    for id in ensemble.servers() {
        ensemble.restart(id).await;
    }
    ensemble.settle().await;

    let refusal = ensemble.client_of(ServerId(1)).await.admin().finish_upgrade().await;
    assert!(is_declined_for(&refusal.unwrap_err(), "server 3 is too old"));
    let of_old = ensemble.client_of(old).await;
    assert_eq!(of_old.admin().finish_upgrade().await, Err(Error::NeedsUpgrade));
    of_old.create("/still", "serving").await.unwrap();
    assert_eq!(ensemble.status(ServerId(1)).await.version, Version::FIRST);
}

#[tokio::test]
async fn requests_behind_an_order_keep_their_places() {
    let ensemble = Ensemble::start(3).await;
    for id in ensemble.servers() {
        let client = ensemble.client_of(id).await;
        let (admin, path) = (client.admin(), format!("/{id}"));
        let (finished, created, found) = tokio::join!(
            biased;
            admin.finish_upgrade(),
            async { client.create(&path, "x").await },
            async { client.get(&path).await },
        );
        assert!(finished.unwrap().zxid < created.unwrap().stat.czxid);
        assert_eq!(found.unwrap().data, "x");
    }
}
