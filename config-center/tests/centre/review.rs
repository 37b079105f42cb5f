use zabra_config::{
    Audience, Draft, Error, Keys, Kind, Proposal, Published, SHARED_FILE, Store, Terms,
};
use zabra_core::{Acl, Client, Op, Permissions};
use zabra_testkit::{eventually, soon};

use crate::support::{Centre, prod, rate, scope};

/// `shop/prod` is protected at release 1, and two people may publish.
struct Team {
    centre: Centre,
    anns_client: Client,
    ann: Store,
    bob: Store,
}

impl Team {
    async fn start() -> Self {
        let mut centre = Centre::start(1).await;
        let refusal = centre.store.protect(&prod()).await.unwrap_err();
        assert!(refusal.to_string().contains("token create"), "{refusal}");
        centre.lock().await;
        centre.publish("shop/prod", rate(1)).await;
        let anns_client = centre.log_in(&centre.token("ann", "publish:*/*").await).await;
        let bob = Store::new(&centre.log_in(&centre.token("bob", "publish:*/*").await).await);
        assert!(bob.protect(&prod()).await.is_err());
        centre.store.protect(&prod()).await.unwrap();
        Self { ann: Store::new(&anns_client), anns_client, bob, centre }
    }

    fn serve(&self) {
        let service = self.centre.store.clone();
        tokio::spawn(async move { service.attend().await });
    }

    async fn propose(&self, to: &str, draft: Draft) -> Proposal {
        proposed(self.ann.publish(&scope(to), &draft, &Terms::new().comment("why")).await)
    }

    async fn latest(&self) -> u64 {
        self.centre.store.environment(&prod()).await.unwrap().latest()
    }
}

fn proposed(outcome: Result<Published, Error>) -> Proposal {
    match outcome {
        Err(Error::Proposed { proposal }) => *proposal,
        other => panic!("{other:?} is no proposal"),
    }
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    outcome.unwrap_err().to_string()
}

#[tokio::test]
async fn a_change_goes_live_when_another_person_approves_the_diff_that_was_made() {
    let team = Team::start().await;
    let Team { ann, bob, centre, .. } = &team;
    team.serve();
    let (first, second) =
        (team.propose("shop/prod", rate(2)).await, team.propose("shop/prod", rate(3)).await);
    assert_eq!(team.propose("shop/prod", rate(2)).await, first);
    assert_eq!((first.number, second.number, team.latest().await), (1, 2, 1));
    let diffs = bob.proposal(&prod(), 1).await.unwrap().1;
    assert_eq!(diffs[0].diff, "@@ -1 +1 @@\n-rate = 1\n+rate = 2\n");

    assert!(refusal(ann.approve(&prod(), 1, None).await).contains("your own"));
    assert!(
        refusal(ann.clone().author("bob").approve(&prod(), 1, None).await).contains("your own")
    );
    assert!(refusal(bob.approve(&prod(), 1, Some(&second.digest)).await).contains("not the one"));
    let reader = Store::new(&centre.log_in(&centre.token("web", "read:shop/*").await).await);
    assert!(refusal(reader.approve(&prod(), 1, None).await).contains("denied"));

    let release = bob.approve(&prod(), 1, Some(&first.digest)).await.unwrap().release;
    assert_eq!(
        (release.number, &*release.author, release.approver.as_deref(), &*release.comment),
        (2, "ann", Some("bob"), "why")
    );
    assert!(refusal(bob.approve(&prod(), 2, None).await).contains("has changed since"));
    bob.reject(&prod(), 2, "too late").await.unwrap();
    assert_eq!(ann.all_proposals().await.unwrap(), []);
    assert_eq!(centre.store.history(&prod()).await.unwrap().len(), 2);

    // An admin needs a second person too, and no number is used again.
    let own = proposed(centre.store.rollback(&prod(), None, &Terms::new()).await);
    assert!(refusal(centre.store.approve(&prod(), own.number, None).await).contains("your own"));
    assert_eq!(ann.approve(&prod(), 3, None).await.unwrap().release.kind, Kind::Rollback);
    let audit = centre.store.audit(None, 6).await.unwrap();
    let said: Vec<String> = audit.iter().map(|it| format!("{} {}", it.actor, it.action)).collect();
    assert_eq!(
        said,
        [
            "root rollback",
            "ann approve",
            "root propose",
            "bob reject",
            "ann publish",
            "bob approve"
        ]
    );
}

#[tokio::test]
async fn every_way_to_change_what_instances_read_is_reviewed() {
    let team = Team::start().await;
    let (ann, admin, terms) = (&team.ann, &team.centre.store, Terms::new());
    let approve = async |it: Proposal| admin.approve(&it.scope, it.number, None).await.unwrap();
    approve(team.propose("shop/default", Draft::new().put("motd", "hello")).await).await;
    approve(team.propose("shop/prod", rate(2).canary(Audience::new().percent(1))).await).await;
    approve(proposed(ann.widen(&prod(), &Audience::new().percent(9), &terms).await)).await;
    let promotion = proposed(ann.promote(&prod(), &terms).await);
    team.serve();
    let abort = ann.abort(&prod(), &terms).await.unwrap().release;
    assert_eq!(
        (abort.kind, abort.approver, abort.writer.as_deref()),
        (Kind::Abort, None, Some("ann"))
    );
    assert!(admin.approve(&prod(), promotion.number, None).await.is_err());

    team.centre.publish("common/prod", Draft::new().put("zone", "eu")).await;
    let sharing = Draft::new().put(SHARED_FILE, "common");
    assert!(refusal(ann.publish(&prod(), &sharing, &terms).await).contains("protect it first"));
    admin.protect(&scope("common/prod")).await.unwrap();
    approve(team.propose("shop/prod", sharing).await).await;
    team.propose("application/prod", Draft::new().put("zone", "us")).await;
    for twin in ["shop/PROD", "shop/Default"] {
        assert!(refusal(admin.publish(&scope(twin), &rate(1), &terms).await).contains("case"));
    }
    team.propose("common/default", Draft::new().put("zone", "us")).await;
    assert!(refusal(admin.unprotect(&scope("common/prod")).await).contains("shop/prod reads"));
    assert!(refusal(admin.delete("shop", None).await).contains("is protected"));

    admin.unprotect(&prod()).await.unwrap();
    admin.unprotect(&scope("common/prod")).await.unwrap();
    admin.unprotect(&scope("application/prod")).await.unwrap();
    assert!(ann.publish(&prod(), &rate(7), &terms).await.unwrap().is_new);
    assert_eq!(admin.protect(&prod()).await.unwrap().len(), 6);
    assert_eq!(admin.all_proposals().await.unwrap(), []);
}

#[tokio::test]
async fn the_ensemble_refuses_a_publisher_who_writes_nodes_directly() {
    let team = Team::start().await;
    let (client, proposal) = (&team.anns_client, team.propose("shop/prod", rate(2)).await);
    let (root, digest) = ("/zabra/config", &proposal.digest);
    let head = format!("{root}/heads/shop/prod");
    let content = format!("{head}/{}", client.children(&head).await.unwrap()[0]);
    for op in [
        Op::set(&head, "x"),
        Op::set(&content, "rate = 9"),
        Op::delete(&content),
        Op::set(format!("{root}/heads/shop/default"), "x"),
        Op::delete(format!("{root}/history/shop/prod/2")),
        Op::set(format!("{root}/protected"), ""),
        Op::delete(format!("{root}/proposals/shop/prod/{digest}")),
        Op::create(format!("{root}/statements/bob/approve-{digest}"), ""),
    ] {
        let outcome = client.multi([op.clone()]).await;
        assert!(matches!(outcome, Err(zabra_core::Error::Denied { .. })), "{op:?}: {outcome:?}");
    }
    assert!(team.centre.client.set(&head, "x").await.is_err(), "nor does an admin write it");

    // What she may write does not count: her own approval, or a proposal in another's name.
    client.create(format!("{root}/statements/ann/approve-{digest}"), "").await.unwrap();
    let record = client.get(format!("{root}/proposals/shop/prod/{digest}")).await.unwrap().data;
    let forged = String::from_utf8_lossy(&record).replace("\"ann\"", "\"bob\"");
    let hash = ring::digest::digest(&ring::digest::SHA256, forged.as_bytes());
    let name: String = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let forgery = format!("{root}/proposals/shop/prod/{name}");
    client.create(&forgery, forged).await.unwrap();
    client.create(format!("{root}/statements/ann/approve-{name}"), "").await.unwrap();
    team.serve();
    eventually("the forgery to go", async || client.exists(&forgery).await.unwrap().is_none())
        .await;
    assert_eq!(
        (team.bob.proposals(&prod()).await.unwrap(), team.latest().await),
        (vec![proposal], 1)
    );
}

#[tokio::test]
async fn a_service_puts_back_the_acl_that_an_older_client_resets() {
    let team = Team::start().await;
    let (admin, head) = (&team.centre.client, "/zabra/config/heads/shop/prod");
    let wanted = admin.acl(head).await.unwrap().0;
    let open = admin.acl("/zabra/config/instances/shop/prod").await.unwrap().0;
    admin.multi([Op::set_acl(head, open)]).await.unwrap();
    team.serve();
    eventually("the ACL", async || admin.acl(head).await.unwrap().0 == wanted).await;
}

#[tokio::test]
async fn a_promotion_seals_secrets_anew_and_equal_ones_compare_equal() {
    let (mut centre, keys) = (Centre::start(1).await, Keys::generate());
    centre.store = centre.store.clone().keys(keys.clone());
    let (store, staging) = (&centre.store, scope("shop/staging"));
    let db =
        |version| Draft::new().put("db.yml", format!("password: SECRET<<sesame>>\nv: {version}\n"));
    centre.publish("shop/staging", db("1.10")).await;
    centre.publish("shop/prod", db("1.1").put("db.yml.schema.json", "{}")).await;
    let diffs = store.compare(&prod(), &staging).await.unwrap();
    assert!(
        diffs[0].diff.ends_with(">>\n-v: 1.1\n+v: 1.10\n") && diffs[0].diff.contains("\n password")
    );
    assert_eq!(diffs[1].name, "db.yml.schema.json");

    let draft = store.promotion(&staging, None, None, &prod()).await.unwrap();
    assert!(store.preview(&prod(), &draft).await.unwrap().changes[0].diff.contains("\n password"));
    centre.publish("shop/prod", draft).await;
    assert_eq!(store.compare(&prod(), &staging).await.unwrap(), []);
    let snapshot = centre.config().keys(keys).snapshot().await.unwrap();
    assert_eq!(snapshot.content("db.yml").unwrap(), "password: sesame\nv: 1.10\n");
}

#[tokio::test]
async fn environments_and_apps_are_deleted_whole() {
    let centre = Centre::start(1).await;
    let store = &centre.store;
    centre.publish("shop/default", rate(1)).await;
    centre.publish("shop/prod", rate(2)).await;
    centre.publish("shop/prdo", Draft::new().put("motd", "x")).await;
    centre.publish("shop/prdo", Draft::new().remove("motd")).await;
    let schema = Draft::new().put("db.json.schema.json", r#"{"required": ["a"]}"#);
    centre.publish("shop/prod", Draft::new().put("db.json", r#"{"a": 1}"#)).await;
    centre.publish("shop/default", schema.put("db.json", "{}")).await;

    let mut follower = centre.config().instance("web-1").follow(None).unwrap();
    follower.next().await.unwrap();
    assert_eq!(store.readers("shop", Some("prdo")).await.unwrap(), []);
    assert_eq!(store.readers("shop", None).await.unwrap()[0].receipt.instance.name, "web-1");
    assert_eq!(store.delete("shop", Some("prdo")).await.unwrap(), [scope("shop/prdo")]);
    assert!(refusal(store.delete("shop", Some("default")).await).contains("shop/prod lies over"));
    store.delete("shop", Some("prod")).await.unwrap();
    assert_eq!(soon("the deletion", follower.next()).await.unwrap().release(), 0);
    assert_eq!(
        centre.publish("shop/prod", Draft::new().put("db.json", r#"{"a": 2}"#)).await.number,
        1
    );
    assert_eq!(soon("the release", follower.next()).await.unwrap().release(), 1);

    assert_eq!(store.delete("shop", None).await.unwrap().len(), 2);
    assert_eq!(centre.client.children("/zabra/config/history").await.unwrap(), [""; 0]);
    assert!(refusal(store.delete("shop", None).await).contains("no such"));
}

#[tokio::test]
async fn what_a_publisher_left_before_the_protection_gives_no_way_round_it() {
    let team = Team::start().await;
    let (admin, client) = (&team.centre.store, &team.anns_client);
    let head = "/zabra/config/heads/shop/prod";
    admin.unprotect(&prod()).await.unwrap();
    let content = |release: &zabra_config::Release| {
        format!("{head}/{}", release.files.values().next().unwrap())
    };
    let publish = async |value| team.ann.publish(&prod(), &rate(value), &Terms::new()).await;
    let altered = content(&publish(2).await.unwrap().release);
    let live = content(&publish(3).await.unwrap().release);
    client.set(&altered, "rate = 666\n").await.unwrap();
    let shut = "/zabra/config/heads/shop/closed";
    let create = Op::create(shut, "").acl([Acl::anyone(Permissions::READ)]);
    team.centre.client.multi([create]).await.unwrap();

    assert!(refusal(admin.protect(&prod()).await).contains(shut));
    assert!(matches!(client.set(&live, "x").await, Err(zabra_core::Error::Denied { .. })));
    admin.approve(&prod(), proposed(publish(2).await).number, None).await.unwrap();
    assert_eq!(client.get(&altered).await.unwrap().data, "rate = 2\n");
}
