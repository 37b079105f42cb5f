//! `data-v1` is a server's directory: two snapshots, and a log that goes on past the newer.

use std::fs;
use std::path::Path;

use zabra_core::server::image::Image;
use zabra_core::{Acl, Client, Error, Permissions, ServerId};
use zabra_testkit::{Ensemble, eventually};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/data-v1");

fn snapshots() -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(SAMPLE).unwrap().map(|file| file.unwrap().path());
    let mut snapshots: Vec<_> =
        files.filter(|file| file.to_string_lossy().contains("/snapshot-")).collect();
    snapshots.sort();
    snapshots
}

async fn start_on(fill: impl FnOnce(&Path)) -> (Ensemble, Client) {
    let ensemble = Ensemble::builder(1).build();
    fs::create_dir_all(ensemble.data_dir(ServerId(1))).unwrap();
    fill(ensemble.data_dir(ServerId(1)));
    ensemble.restart(ServerId(1)).await;
    let client = ensemble.client_builder().login("ann", "secret").connect().await.unwrap();
    (ensemble, client)
}

/// The same nodes were written under `/early`, before the snapshots, and `/late`, after them.
async fn assert_holds(ensemble: &Ensemble, client: &Client, root: &str) {
    let client = client.chroot(root).unwrap();
    let node = client.get("/配置").await.unwrap();
    assert_eq!(
        (&node.data[..], node.stat.version, node.stat.aversion),
        (&b"second\r\n\xff"[..], 1, 1)
    );
    assert!(node.stat.czxid < node.stat.mzxid && node.stat.ctime > 1_700_000_000_000);
    assert_eq!(
        client.acl("/配置").await.unwrap().0,
        [Acl::digest("ann", "secret", Permissions::ALL)]
    );
    let stranger = ensemble.client().await;
    assert!(matches!(stranger.get(format!("{root}/配置")).await, Err(Error::Denied { .. })));

    assert_eq!(client.children("/queue").await.unwrap(), ["0000000000", "0000000002"]);
    assert_eq!(client.create("/queue/", "").sequential().await.unwrap().path, "/queue/0000000003");
    assert_eq!(client.add("/counter", 1).await, Ok(-41));
    assert_eq!(client.get("/ttl").await.unwrap().data, "for thirty years");
    // Its session is restored too, and so times out.
    eventually("the ephemeral node goes", async || client.exists("/ephemeral").await == Ok(None))
        .await;
    assert_eq!(client.exists("/").await.unwrap().unwrap().cversion, 6);
}

#[tokio::test]
async fn a_data_directory_opens_whole() {
    let (ensemble, client) = start_on(|dir| {
        for file in fs::read_dir(SAMPLE).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), dir.join(file.file_name())).unwrap();
        }
    })
    .await;
    assert_holds(&ensemble, &client, "/early").await;
    assert_holds(&ensemble, &client, "/late").await;
}

#[tokio::test]
async fn a_backup_restores_whole() {
    let image = Image::from_snapshot_file(snapshots().last().unwrap()).unwrap();
    let (ensemble, client) = start_on(|dir| _ = image.install(dir, dir).unwrap()).await;
    assert_holds(&ensemble, &client, "/early").await;
    assert_eq!(client.exists("/late").await, Ok(None));
}
