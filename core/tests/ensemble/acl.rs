//! What each right allows, and who has it.

use zabra_core::{Acl, Client, Condition, Error, EventKind, Identity, Op, Permissions};
use zabra_testkit::Ensemble;

use crate::support::*;

async fn logged_in(ensemble: &Ensemble, user: &str, password: &str) -> Client {
    ensemble.client_builder().login(user, password).session_timeout(LONG).connect().await.unwrap()
}

fn only_alice() -> [Acl; 1] {
    [Acl::digest("alice", "secret", Permissions::ALL)]
}

#[tokio::test]
async fn each_right_opens_its_own_calls_and_no_others() {
    let (ensemble, anyone) = alone().await;
    let alice = logged_in(&ensemble, "alice", "secret").await;
    for (right, expected) in [
        (Permissions::from_bits(0), &[][..]),
        (Permissions::READ, &["get", "get_many", "list", "check", "acl"]),
        (Permissions::WRITE, &["set"]),
        (Permissions::CREATE, &["create"]),
        (Permissions::DELETE, &["delete"]),
        (Permissions::ADMIN, &["acl", "set_acl"]),
    ] {
        let path = &format!("/{}", right.bits());
        let acl = [Acl::creator(Permissions::ALL), Acl::anyone(right)];
        alice.create(format!("{path}/old"), "").acl(acl).with_parents().await.unwrap();
        let results = [
            ("get", anyone.get(path).await.map(drop)),
            ("get_many", anyone.get_many([path]).await.map(drop)),
            ("list", anyone.list(path).await.map(drop)),
            ("check", anyone.multi([Op::check(path, Condition::Version(0))]).await.map(drop)),
            ("acl", anyone.acl(path).await.map(drop)),
            ("add", anyone.add(path, 1).await.map(drop)),
            ("set", anyone.set(path, "").await.map(drop)),
            ("create", anyone.create(format!("{path}/new"), "").await.map(drop)),
            ("delete", anyone.delete(format!("{path}/old")).await),
            ("set_acl", anyone.set_acl(path, only_alice()).await.map(drop)),
        ];
        for (call, result) in results {
            match result {
                Ok(()) => assert!(expected.contains(&call), "{right:?} allowed {call}"),
                Err(Error::Denied { .. }) => assert!(!expected.contains(&call), "{right:?} {call}"),
                Err(error) => panic!("{call}: {error}"),
            }
        }
        assert!(exists(&anyone, path).await);
    }
}

#[tokio::test]
async fn a_denial_comes_before_what_would_tell_of_the_node() {
    let (ensemble, anyone) = alone().await;
    let alice = logged_in(&ensemble, "alice", "secret").await;
    alice.create("/p/child", "").acl(only_alice()).with_parents().await.unwrap();
    refused!(anyone.set("/p", "").if_version(9), Denied, "/p");
    refused!(anyone.create("/p/child", ""), Denied, "/p/child");
    refused!(anyone.delete("/p/none"), Denied, "/p/none");
    refused!(anyone.create("/p/a/b", "").with_parents(), Denied, "/p/a/b");
    refused!(logged_in(&ensemble, "alice", "wrong").await.get("/p"), Denied, "/p");

    alice.create("/p/open", "not inherited").await.unwrap();
    assert_eq!(anyone.get("/p/open").await.unwrap().data, "not inherited");
}

#[tokio::test]
async fn an_unusable_acl_is_refused() {
    let (_ensemble, client) = alone().await;
    let of = |scheme: &str, id: &str| vec![Acl::new(Identity::new(scheme, id), Permissions::ALL)];
    let too_many = (0..129).flat_map(|host| of("ip", &format!("10.0.0.{host}"))).collect();
    for acl in [
        vec![],
        of("sasl", ""),
        of("kerberos", "alice"),
        of("world", "everyone"),
        of("digest", "no-colon"),
        of("ip", "10.0.0.0/33"),
        of("auth", ""),
        too_many,
    ] {
        refused!(client.create("/none/a", "").acl(acl.clone()), BadAcl, "/none/a");
        refused!(client.set_acl("/none", acl), BadAcl, "/none");
    }
}

#[tokio::test]
async fn auth_stands_for_the_logins_and_only_an_admin_sees_their_hashes() {
    let (ensemble, anyone) = alone().await;
    let alice = logged_in(&ensemble, "alice", "secret").await;
    let (mine, read) = (Acl::creator(Permissions::ALL), Acl::anyone(Permissions::READ));
    alice.create("/a", "").acl([mine.clone(), read.clone(), mine]).await.unwrap();
    assert_eq!(alice.acl("/a").await.unwrap().0, [only_alice()[0].clone(), read]);
    assert_eq!(anyone.acl("/a").await.unwrap().0[0].identity.id, "alice:x");
    assert!(alice.identities().await.unwrap().contains(&Identity::digest("alice:secret")));
}

#[tokio::test]
async fn an_ip_entry_matches_by_network() {
    let (_ensemble, client) = alone().await;
    for (path, network) in [("/near", "127.0.0.0/8"), ("/far", "10.0.0.0/8")] {
        let acl = [Acl::new(Identity::new("ip", network), Permissions::ALL)];
        client.create(path, "").acl(acl).await.unwrap();
    }
    client.set("/near", "").await.unwrap();
    refused!(client.set("/far", ""), Denied, "/far");
}

#[tokio::test]
async fn only_the_superuser_passes_every_acl_and_takes_backups() {
    let root = Identity::digest("root:sesame").id;
    let builder = Ensemble::builder(3).configure(move |c| c.super_digest = Some(root.clone()));
    let ensemble = builder.start().await;
    let (root, guesser) =
        (logged_in(&ensemble, "root", "sesame").await, logged_in(&ensemble, "root", "guess").await);
    root.create("/a", "").acl(only_alice()).await.unwrap();
    root.set("/a", "mine").await.unwrap();
    assert_eq!(root.get("/a").await.unwrap().data, "mine");
    assert!(root.backup_chunk(0).await.unwrap().is_some());
    refused!(guesser.set("/a", ""), Denied, "/a");
    assert!(matches!(guesser.backup_chunk(0).await, Err(Error::Denied { .. })));
}

#[tokio::test]
async fn watches_and_listings_leave_out_what_may_not_be_read() {
    let (ensemble, anyone) = alone().await;
    let alice = logged_in(&ensemble, "alice", "secret").await;
    let mut watcher = anyone.watch("/p").recursive().with_data().await.unwrap();
    alice.create("/p", "").await.unwrap();
    alice.create("/p/private", "hush").acl(only_alice()).await.unwrap();
    alice.set("/p/private", "hush").await.unwrap();
    // Readable when it is set, but its content is taken as the whole write leaves it.
    let hide = [Op::create("/p/hidden", ""), Op::set_acl("/p/hidden", only_alice())];
    alice.multi(hide.into_iter().chain([Op::set("/p/hidden", "hush")])).await.unwrap();

    let page = anyone.list("/p").with_data().linearizable().await.unwrap();
    assert_eq!(page.children.iter().map(|child| &child.node).collect::<Vec<_>>(), [&None, &None]);
    let events = arrived(&mut watcher);
    assert_eq!(outline(&events)[0], (EventKind::Created, "/p"));
    assert!(events.iter().all(|event| event.path != "/p/private"), "{events:?}");
    assert!(events.iter().flat_map(|event| &event.node).all(|node| node.data != "hush"));
}

#[tokio::test]
async fn a_login_survives_a_restart_and_its_password_is_never_stored() {
    let ensemble = Ensemble::start(1).await;
    let alice = logged_in(&ensemble, "alice", "secret").await;
    alice.create("/a", "").acl(only_alice()).await.unwrap();
    ensemble.restart(FIRST).await;
    alice.set("/a", "findable").await.unwrap();
    let files = std::fs::read_dir(ensemble.data_dir(FIRST)).unwrap();
    let stored: Vec<u8> =
        files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("findable") && !stored.contains("secret"));
}
