//! Review, promotion, checkouts and the webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use ring::hmac;
use serde_json::Value;

use super::{config, read, write};
use crate::support::{Ensemble, Run, eventually, free_address};

#[test]
fn a_release_is_promoted_through_a_second_person() {
    let ensemble = Ensemble::start(1);
    let root = config(&ensemble, "token create root --admin").ok();
    let by = |token: &str, arguments: &str| {
        let mut command = config(&ensemble, arguments);
        command.env("ZABRA_LOGIN", token.trim());
        command
    };
    let [ann, bob] = ["ann", "bob"].map(|name| {
        by(&root, &format!("token create {name} publish:shop/prod publish:shop/staging")).ok()
    });
    assert_eq!(
        by(&root, "protect shop/prod").ok(),
        ["application/default", "application/prod", "shop/default", "shop/prod"]
            .map(|it| format!("{it} is protected\n"))
            .concat()
    );
    write(&ensemble, "motd", "hello\x1b[2K\n");
    by(&ann, "publish shop/staging motd").ok();
    let diff = "--- /dev/null\n+++ b/motd\n@@ -0,0 +1 @@\n+hello\\u{1b}[2K\n";
    let waits = "shop/prod is protected; proposal 1 waits for another person's approval\n";
    assert_eq!(by(&ann, "promote shop/staging shop/prod").ok(), [diff, waits].concat());
    assert!(by(&bob, "proposals").ok().starts_with("shop/prod  1  open  "));
    assert!(by(&bob, "proposals shop/prod 1").ok().ends_with(diff));
    assert!(by(&ann, "approve shop/prod 1").fails().contains("your own"));
    assert!(by(&ann, "publish shop/prod/other motd --wait").fails().contains("nothing is out yet"));
    assert_eq!(by(&bob, "reject shop/prod 2 -m no").ok(), "proposal 2 of shop/prod is rejected\n");

    let service = by(&root, "serve --listen 127.0.0.1:0").start();
    service.wait_for_stdout("serving");
    assert_eq!(by(&bob, "approve shop/prod 1").ok(), "shop/prod is at release 1\n");
    assert!(
        by(&bob, "history shop/prod")
            .ok()
            .contains("ann  publish, approved by bob  motd  Promoted")
    );
    by(&ann, "get shop/default/none").fails();
    by(&ann, "publish shop/default motd").fails();
    assert!(by(&root, "audit --limit 1").ok().contains("  ann  denied  "));

    let mut sync = by(&ann, "sync shop/staging out --instance web-1").start();
    sync.next_line();
    let mut unconfirmed = by(&root, "delete shop/staging").start();
    assert!(!unconfirmed.finish().success() && unconfirmed.stdout().starts_with("web-1  "));
    by(&root, "token revoke ann").ok();
    sync.wait_for_stderr("may no longer read");
    by(&bob, "publish shop/staging/more motd").ok();
    assert!(by(&bob, "status shop/staging").ok().contains("\"ann\" is revoked"));
    assert!(by(&root, "delete shop/staging --yes").ok().ends_with("shop/staging is deleted\n"));
    assert_eq!(by(&root, "ls").ok(), "shop/prod/motd\n");
}

#[test]
fn a_checkout_is_applied_checked_and_exported_directly_and_over_http() {
    let (ensemble, address) = (Ensemble::start(1), free_address());
    let root = config(&ensemble, "token create root --admin").ok();
    let admin = |arguments: &str| {
        let mut command = config(&ensemble, arguments);
        command.env("ZABRA_LOGIN", root.trim()).env("ZABRA_CONFIG_KEY_FILE", "keys");
        command
    };
    admin("key new keys").ok();
    let token = admin("token create ci publish:*/*").ok();
    let service = admin(&format!("serve --listen {address}")).start();
    service.wait_for_stdout("serving");
    let ci = |arguments: &str| {
        let mut command = config(&ensemble, &format!("{arguments} --url http://{address}"));
        command.env("ZABRA_LOGIN", token.trim()).env("NO_PROXY", "127.0.0.1");
        command
    };
    write(&ensemble, "value", "sesame\n");
    let input = std::fs::File::open(ensemble.directory().join("value")).unwrap();
    let sealed = admin("seal shop/prod").stdin(input).output().unwrap().stdout;
    let db = format!("password: '{}'\n", String::from_utf8(sealed).unwrap().trim());
    for (name, text) in [
        ("README.md", ""),
        (".git/a/b", ""),
        ("shop/prod/db.yml", &db),
        ("shop/default/nginx/a.conf", "1"),
    ] {
        write(&ensemble, &format!("git/{name}"), text);
    }
    let mut check = ci("apply git --check").start();
    assert_eq!(check.finish().code(), Some(3));
    assert!(check.stdout().contains("+++ b/shop/default/nginx/a.conf"));
    assert_eq!(ci("apply git").ok(), "shop/default is at release 1\nshop/prod is at release 1\n");
    assert_eq!(ci("apply git --check").ok(), "");
    admin("sync shop/prod out --once").ok();
    assert_eq!(read(&ensemble, "out/db.yml").unwrap(), "password: 'sesame'\n");
    assert_eq!(read(&ensemble, "out/nginx/a.conf").unwrap(), "1");

    // The checkout outlives the key that its secret was sealed under.
    admin("key new keys").ok();
    admin("key reseal").ok();
    assert_eq!(admin("apply git --check").ok(), "");
    admin("publish shop/prod/.env value").ok();
    admin("publish shop/dev value").ok();
    assert_eq!(admin("apply git --check").start().finish().code(), Some(3));
    for (folder, mut export) in [("a", admin("export a")), ("b", ci("export b"))] {
        assert_eq!(export.ok().lines().count(), 4);
        let exported = read(&ensemble, &format!("{folder}/shop/prod/db.yml")).unwrap();
        assert!(exported.starts_with("password: 'SEALED<<"), "{exported}");
        assert_eq!(admin(&format!("apply {folder} --check --prune")).ok(), "");
    }
    assert_eq!(admin("apply git --prune").ok(), "shop/prod is at release 4\nshop/dev is deleted\n");
    write(&ensemble, "git/shop/prod/db.yml", "a: [");
    assert!(ci("apply git").fails().contains("shop/prod: db.yml, line 1: "));
    assert!(ci("apply git").env("ZABRA_LOGIN", "ci:wrong").fails().contains("401"));
}

#[test]
fn a_webhook_is_signed_retried_and_resumed() {
    const SECRET: &str = "0123456789abcdef";
    let (ensemble, listener) = (Ensemble::start(1), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let start = || {
        let arguments =
            format!("webhook http://{}/hook --attempts 2", listener.local_addr().unwrap());
        let mut command = config(&ensemble, &arguments);
        command.env("ZABRA_CONFIG_WEBHOOK_SECRET", SECRET).env("NO_PROXY", "127.0.0.1").start()
    };
    let answer = |status: u16| {
        let stream = eventually("a report", || listener.accept().ok()).0;
        let mut reader = BufReader::new(&stream);
        let head: Vec<String> =
            (&mut reader).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap();
        let mut body = vec![0; header("content-length: ").parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), &body);
        let hex: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(header("x-zabra-signature: sha256="), hex);
        write!(&stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        let body: Value = serde_json::from_slice(&body).unwrap();
        format!("{} {}", body["action"].as_str().unwrap(), body["release"])
    };
    write(&ensemble, "motd", "hello");
    config(&ensemble, "publish shop/prod/a motd").ok();
    let mut hook = start();
    hook.wait_for_stdout("reporting");
    config(&ensemble, "publish shop/prod/b motd --canary-percent 5").ok();
    config(&ensemble, "canary abort shop/prod").ok();
    assert_eq!([answer(503), answer(503), answer(503)], ["canary 2", "canary 2", "abort 3"]);
    hook.wait_for_stderr("dropped a report");
    hook.signal(crate::support::Signal::SIGTERM);
    hook.ok();

    config(&ensemble, "publish shop/prod/c motd").ok();
    let _hook = start();
    // The abort was still being tried, unless its last attempt came before the signal.
    let mut reports = std::iter::repeat_with(|| answer(200));
    assert_eq!(reports.find(|report| report != "abort 3").unwrap(), "publish 4");
}
