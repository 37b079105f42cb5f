//! What loading, reading and following a subtree cost as it grows.

use std::hint::black_box;
use std::time::Instant;

use zabra_core::Op;
use zabra_mirror::{Mirror, Result};
use zabra_testkit::Ensemble;

const READS: u32 = 200_000;
const CHANGES: usize = 101;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    for size in [1000, 100_000] {
        let root = format!("/size-{size}");
        let paths: Vec<_> = (0..size).map(|node| format!("{root}/{}/{node}", node % 100)).collect();
        for chunk in paths.chunks(1000) {
            client
                .multi(chunk.iter().map(|path| Op::create(path, [0; 100]).with_parents()))
                .await?;
        }

        let start = Instant::now();
        let mirror = Mirror::new(&client, root).await?;
        let load = start.elapsed();

        let start = Instant::now();
        for path in paths.iter().cycle().take(READS as usize) {
            black_box(mirror.view().get(path).map(|entry| entry.version));
        }
        let read = start.elapsed() / READS;

        let mut updates = mirror.updates();
        updates.next().await;
        let mut delays = Vec::new();
        for path in &paths[..CHANGES] {
            client.set(path, [1; 100]).await?;
            let start = Instant::now();
            assert_eq!(updates.next().await.map(|update| update.changes.len()), Some(1));
            delays.push(start.elapsed());
        }
        delays.sort_unstable();
        let update = delays[CHANGES / 2];
        println!("{size} nodes: load {load:.1?}, read {read:.0?}, reply to update {update:.1?}");
    }
    Ok(())
}
