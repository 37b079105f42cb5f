//! Files that come from elsewhere.

use std::io::Write;

use serde_json::json;

use super::{config, http, read, serve, write};
use crate::support::{Ensemble, Run, free_address};

fn body(address: &str, path: &str) -> String {
    http(address, path, "")
        .skip_while(|line| !line.is_empty())
        .skip(1)
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn a_file_is_converted_only_when_told_and_a_misspelt_environment_is_named() {
    let ensemble = Ensemble::start(1);
    std::fs::write(ensemble.directory().join("a.properties"), b"city=M\xfcnchen\n").unwrap();
    assert!(config(&ensemble, "publish shop/default a.properties").fails().contains("--encoding"));
    assert!(
        config(&ensemble, "publish shop/default a.properties --encoding gb")
            .fails()
            .contains("no encoding")
    );
    config(&ensemble, "publish shop/default a.properties --encoding latin1").ok();

    assert!(config(&ensemble, "sync shop/prdo out --once --strict").fails().contains("no release"));
    assert_eq!(read(&ensemble, "out/a.properties"), None);
    let mut sync = config(&ensemble, "sync shop/prdo out --once").start();
    sync.ok();
    assert!(sync.stderr().contains("shop/prdo has no release"));
    assert_eq!(read(&ensemble, "out/a.properties").unwrap(), "city=München\n");
}

#[test]
fn a_spring_repository_is_imported_and_what_is_left_out_is_named() {
    let (ensemble, address) = (Ensemble::start(1), free_address());
    for (name, text) in [
        ("application.yml", "a: shared\nb: shared\nc: shared\nd: shared"),
        ("application-eu.yml", "b: shared-eu\nc: shared-eu"),
        ("api-gateway.yml", "a: own\nb: own\nkey: '{cipher}AQB'"),
        ("api-gateway-eu.properties", "c=own-eu"),
        ("api-us.yml", ""),
        ("billing-us.yml", ""),
        ("api.yml", "a: api"),
        ("orders/application-prod.yml", "a: orders"),
        ("nginx/site.conf", "${a}"),
        ("broken.yml", "a: ["),
        ("a b.txt", ""),
        (".git/config", ""),
    ] {
        write(&ensemble, &format!("repo/{name}"), text);
    }
    let mut import = config(&ensemble, "import repo").start();
    assert!(!import.finish().success());
    assert!(
        import
            .stdout()
            .contains("api-gateway-eu.properties -> api-gateway/eu/api-gateway.properties\n")
    );
    for said in [
        "{cipher}",
        "billing-us is taken for a profile of billing",
        "\nbroken.yml: line 1: ",
        "\na b.txt: bad name",
    ] {
        assert!(import.stderr().contains(said), "{said}");
    }
    let _service = serve(&ensemble, &address);
    let expected = "a: own\nb: shared-eu\nc: own-eu\nd: shared\nkey: {cipher}AQB";
    assert_eq!(body(&address, "/spring/api-gateway-eu.properties"), expected);
    assert_eq!(body(&address, "/spring/orders/prod/main/nginx/site.conf"), "orders");
}

#[test]
fn apollos_export_is_imported_with_its_public_namespaces() {
    let (ensemble, address) = (Ensemble::start(1), free_address());
    let items = |items: &[(&str, &str)]| {
        let item =
            |(key, value): &(&str, &str)| json!({"key": key, "value": value, "comment": "why\nso"});
        items.iter().map(item).collect()
    };
    let public =
        json!({"appId": "infra", "name": "TEAM.db", "format": "properties", "isPublic": true});
    let mut zip =
        zip::ZipWriter::new(std::fs::File::create(ensemble.directory().join("e.zip")).unwrap());
    for (name, content) in [
        ("ann/shop/app.metadata", json!({})),
        ("infra+TEAM.db.appnamespace.metadata", public),
        ("ann/infra/PRO/infra+default+TEAM.db.properties", items(&[("host", "a"), ("pool", "5")])),
        ("ann/shop/PRO/shop+default+TEAM.db.properties", items(&[("pool", "9")])),
        (
            "ann/shop/PRO/shop+default+application.properties",
            items(&[("", ""), ("k =", " a\\\n商 "), ("only", "1")]),
        ),
        ("ann/shop/PRO/shop+HK+application.properties", items(&[("k =", "hk")])),
        ("ann/shop/PRO/shop+default+a.yml", items(&[("content", "z: no")])),
        ("ann/shop/DEV/shop+default+a.yml", items(&[("content", "z: dev")])),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        write!(zip, "{content}").unwrap();
    }
    zip.finish().unwrap();
    assert!(config(&ensemble, "import e.zip").fails().contains("--env"));
    let mut import = config(&ensemble, "import e.zip --env pro").start();
    import.ok();
    assert!(import.stderr().contains("keys of `default`: [\"only\"]"), "{}", import.stderr());

    let _service = serve(&ensemble, &address);
    for (path, expected) in [
        ("default/application", r#"{"k =":" a\\\n商 ","only":"1"}"#),
        ("hk/TEAM.db", r#"{"host":"a","pool":"9"}"#),
        ("default/a.yml", r#"{"content":"z: no"}"#),
    ] {
        assert_eq!(body(&address, &format!("/configfiles/json/shop/{path}")), expected);
    }
}
