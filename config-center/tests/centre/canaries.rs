use zabra_config::{Audience, Draft, Kind, Terms};
use zabra_testkit::{PATIENCE, soon};

use crate::support::{Centre, Limits, prod, rate, scope};

#[tokio::test]
async fn a_canary_reaches_its_audience_until_it_is_promoted_or_aborted() {
    let centre = Centre::start(1).await;
    let (store, terms) = (&centre.store, Terms::new());
    centre.publish("shop/prod", rate(1)).await;
    let mut watches = Vec::new();
    let far = centre.config().address("10.1.2.3".parse().unwrap());
    for config in [centre.config().label("beta"), far, centre.config()] {
        watches.push(config.watch::<Limits>("limits.toml").await.unwrap());
    }
    let rates_after = async |release| {
        assert!(store.wait(&prod(), &release, PATIENCE).await.unwrap().has_applied(&release));
        watches.iter().map(|watch| watch.get().rate).collect::<Vec<_>>()
    };
    let beta = || Audience::new().label("beta");

    assert_eq!(
        rates_after(centre.publish("shop/prod", rate(2).canary(beta())).await).await,
        [2, 1, 1]
    );
    assert!(centre.refusal("shop/prod", rate(9)).await.contains("promote or abort it first"));
    let wider = store.widen(&prod(), &Audience::new().address("10.1.0.0/16"), &terms).await;
    assert_eq!(rates_after(wider.unwrap().release).await, [2, 2, 1]);
    assert_eq!(rates_after(store.abort(&prod(), &terms).await.unwrap().release).await, [1, 1, 1]);

    centre.publish("shop/prod", rate(3).canary(beta())).await;
    assert_eq!(rates_after(store.promote(&prod(), &terms).await.unwrap().release).await, [3, 3, 3]);
    let back = store.rollback(&prod(), None, &terms).await.unwrap().release;
    assert_eq!(rates_after(back).await, [1, 1, 1]);
    assert!(centre.refusal("shop/prod", rate(4).canary(Audience::new())).await.contains("choose"));
}

#[tokio::test]
async fn a_rejection_aborts_a_canary_that_asked_for_it() {
    let centre = Centre::start(1).await;
    centre.publish("shop/default", rate(1)).await;
    let mut limits =
        centre.config().instance("web-1").watch::<Limits>("limits.toml").await.unwrap();
    let everyone = Audience::new().percent(100).auto_abort(true);
    let canary = centre.publish("shop/default", rate(-1).canary(everyone)).await;

    let default = scope("shop/default");
    zabra_testkit::eventually("the abort", async || {
        centre.store.environment(&default).await.unwrap().canary.is_none()
    })
    .await;
    let rollout = centre.store.wait(&default, &canary, PATIENCE).await.unwrap();
    let abort = rollout.abort_of(&canary).unwrap();
    assert_eq!((abort.kind, &*abort.author), (Kind::Abort, "auto-abort"));
    assert!(abort.comment.starts_with("web-1 rejected release 2: "), "{}", abort.comment);
    assert!(!rollout.has_applied(&canary));

    centre.publish("shop/default", rate(2)).await;
    assert_eq!(soon("the next release", limits.changed()).await.unwrap().rate, 2);
}

#[tokio::test]
async fn a_rejection_is_blamed_on_its_own_release_and_says_what_still_runs() {
    let centre = Centre::start(1).await;
    let (store, everyone) = (&centre.store, || Audience::new().percent(100));
    centre.publish("shop/default", rate(1)).await;
    let _limits = centre.config().watch::<Limits>("limits.toml").await.unwrap();
    let bad = centre.publish("shop/default", rate(-1).canary(everyone())).await;
    store.wait(&scope("shop/default"), &bad, PATIENCE).await.unwrap();

    let harmless = Draft::new().put("motd", "hello").canary(everyone().auto_abort(true));
    let harmless = centre.publish("shop/prod", harmless).await;
    let rollout = store.wait(&prod(), &harmless, PATIENCE).await.unwrap();
    let receipt = &rollout.instances[0].receipt;
    assert_eq!(receipt.blamed, ["shop/default"]);
    assert_eq!(receipt.running.map(|it| (it.release, it.default_release)), Some((0, 1)));
    assert_eq!(rollout.default.unwrap().canary, Some(bad));

    let abort = store.abort(&scope("shop/default"), &Terms::new()).await.unwrap().release;
    let rollout = store.wait(&scope("shop/default"), &abort, PATIENCE).await.unwrap();
    assert!(rollout.instances[0].receipt.last_rejection.as_ref().unwrap().reason.contains("u32"));
    assert_eq!(store.environment(&prod()).await.unwrap().canary, Some(harmless));
}

#[tokio::test]
async fn a_step_that_does_nothing_is_refused_and_each_step_names_the_writer() {
    let centre = Centre::start(1).await;
    let (bob, terms) = (centre.store.clone().author("bob"), Terms::new());
    centre.publish("shop/prod", rate(1).canary(Audience::new().percent(20))).await;
    for more in
        [Audience::new(), Audience::new().percent(10).label("a"), Audience::new().percent(20)]
    {
        let refusal = bob.widen(&prod(), &more, &terms).await.unwrap_err();
        assert!(refusal.to_string().contains("can only grow"), "{refusal}");
    }
    bob.widen(&prod(), &Audience::new().percent(30), &terms).await.unwrap();
    let promoted = bob.author("cy").promote(&prod(), &terms).await.unwrap();
    assert_eq!(
        (&*promoted.release.author, promoted.release.writer.as_deref()),
        ("cy", Some("ann"))
    );
    assert!(promoted.warnings[0].message.contains("reached no instance"));
}
