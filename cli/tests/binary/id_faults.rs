//! Processes draw IDs through leader kills, kills, pauses and leaping clocks, and none repeats.
//!
//! Each drawer is this test binary run again. It looks at every ID but records only runs of
//! consecutive ones, so tens of millions are cheap to compare.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use zabra_id::{Layout, Segment, Snowflake};

use crate::support::{Ensemble, Process, Run, Signal, eventually};

/// Set for a drawer, to its number, the count of drawers and the ensemble's addresses.
const ROLE: &str = "ID_FAULTS_DRAWER";
const SEGMENT: usize = 0;
const SNOWFLAKE: usize = 1;
const BATCH: usize = 4000;

#[test]
fn no_id_repeats_under_faults() {
    match std::env::var(ROLE) {
        Ok(role) => draw(&role),
        Err(_) => run(4, 200_000),
    }
}

#[test]
#[ignore = "takes a minute"]
fn no_id_repeats_among_fifty_million() {
    run(16, 50_000_000);
}

fn run(processes: usize, wanted: u64) {
    let mut run = Trial { ensemble: Ensemble::start(3), processes, started: 0 };
    let mut drawers: Vec<_> = (0..processes).map(|_| run.start_drawer()).collect();
    let mut rounds = 0;
    while rounds == 0 || run.totals().iter().any(|total| *total < wanted) {
        let (killed, paused) = (2 * rounds % processes, (2 * rounds + 1) % processes);
        drawers.iter_mut().for_each(|drawer| run.wait_for_more(drawer, SNOWFLAKE));

        let leader = run.ensemble.leader();
        run.ensemble.kill(leader);
        run.ensemble.leader();
        run.ensemble.restart(leader);

        // There are as many worker ids as drawers, so a newcomer takes over its victim's.
        drawers[killed] = run.start_drawer();
        let paused = &mut drawers[paused];
        run.wait_for_session(paused, true);
        paused.process.signal(Signal::SIGSTOP);
        run.wait_for_session(paused, false);
        let mut successor = run.start_drawer();
        run.wait_for_more(&mut successor, SNOWFLAKE);
        paused.process.signal(Signal::SIGCONT);
        run.wait_for_session(paused, true);
        run.wait_for_more(paused, SEGMENT);
        run.wait_for_more(&mut successor, SNOWFLAKE);
        run.ensemble.wait_until_serving();
        rounds += 1;
    }
    drawers.iter_mut().for_each(|drawer| run.wait_for_more(drawer, SNOWFLAKE));
    drop(drawers);

    let overlap =
        |runs: &[Range<u64>]| runs.windows(2).find(|w| w[0].end > w[1].start).map(<[_]>::to_vec);
    for kind in [SEGMENT, SNOWFLAKE] {
        let each: Vec<_> = (0..run.started).map(|number| run.runs(number, kind)).collect();
        each.iter().for_each(|runs| assert_eq!(overlap(runs), None, "a drawer's IDs went back"));
        let mut all = each.concat();
        all.sort_by_key(|ids| ids.start);
        assert_eq!(overlap(&all), None, "IDs of kind {kind} repeat");
    }
    let [segments, snowflakes] = run.totals();
    println!("{segments} segment and {snowflakes} snowflake IDs, {rounds} rounds of faults");
}

struct Trial {
    ensemble: Ensemble,
    processes: usize,
    started: usize,
}

struct Drawer {
    number: usize,
    process: Process,
}

impl Trial {
    fn start_drawer(&mut self) -> Drawer {
        let number = self.started;
        self.started += 1;
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "id_faults::no_id_repeats_under_faults", "--nocapture"]);
        command.env(ROLE, format!("{number} {} {}", self.processes, self.ensemble.addresses()));
        Drawer { number, process: command.current_dir(self.ensemble.directory()).start() }
    }

    fn record(&self, number: usize, kind: usize) -> PathBuf {
        self.ensemble.directory().join(record_name(number, kind))
    }

    fn runs(&self, number: usize, kind: usize) -> Vec<Range<u64>> {
        let bytes = std::fs::read(self.record(number, kind)).unwrap_or_default();
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        numbers.as_chunks().0.iter().map(|&[start, end]| start..end).collect()
    }

    fn totals(&self) -> [u64; 2] {
        [SEGMENT, SNOWFLAKE].map(|kind| {
            let runs = (0..self.started).flat_map(|number| self.runs(number, kind));
            runs.map(|ids| ids.end - ids.start).sum()
        })
    }

    fn wait_for_more(&self, drawer: &mut Drawer, kind: usize) {
        let size = || self.record(drawer.number, kind).metadata().map_or(0, |file| file.len());
        let before = size();
        eventually("more IDs", || {
            assert!(drawer.process.is_running(), "a drawer failed");
            (size() > before).then_some(())
        });
    }

    fn wait_for_session(&self, drawer: &Drawer, is_alive: bool) {
        let marker = format!("drawer-{}\n", drawer.number);
        eventually("a session to start or end", || {
            let listing = self.ensemble.zabra(&["ls", "/"]).output().unwrap();
            let is_listed = String::from_utf8_lossy(&listing.stdout).contains(&marker);
            (listing.status.success() && is_listed == is_alive).then_some(())
        });
    }
}

fn record_name(number: usize, kind: usize) -> String {
    format!("ids-{number}-{kind}")
}

#[tokio::main(flavor = "current_thread")]
async fn draw(role: &str) {
    let [number, processes, servers] = role.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let (number, processes) = (number.parse().unwrap(), processes.parse::<u32>().unwrap());
    let builder = zabra_quic::Quic::new().unwrap().client(servers);
    let client = builder.session_timeout(Duration::from_secs(2)).connect_lazily().unwrap();
    tokio::spawn(mark_sessions(client.clone(), number));
    // It ends with the test even if that is killed, which closes this pipe.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));

    let clock = Arc::new(AtomicU64::new(0));
    let layout = Layout::new(0, 41, processes.ilog2(), 12).unwrap();
    let millis = clock.clone();
    let now = move || UNIX_EPOCH + Duration::from_millis(millis.load(Ordering::Relaxed));
    let snowflake = Snowflake::new(&client, "faults").layout(layout).clock(now);
    // Small ranges, so that faults often meet a reservation in flight.
    let segment = Segment::new(&client, "faults").range_sizes(1000..=50_000);
    let mut records =
        [SEGMENT, SNOWFLAKE].map(|kind| File::create(record_name(number, kind)).unwrap());
    let mut random = fastrand::Rng::with_seed(number as u64);
    for round in 0.. {
        // Every drawer's clock covers the same ground, in leaps that exceed a reservation.
        clock.store(round + 20_000 * random.u64(0..=1 + round / 100), Ordering::Relaxed);
        record(&mut records[SEGMENT], segment.next().await.map(|id| vec![id]));
        record(&mut records[SEGMENT], segment.next_batch(BATCH).await);
        record(&mut records[SNOWFLAKE], snowflake.next().await.map(|id| vec![id]));
        record(&mut records[SNOWFLAKE], snowflake.next_batch(BATCH).await);
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
}

/// Keeps an ephemeral node in each session, by which the test sees sessions end.
async fn mark_sessions(client: zabra_core::Client, number: usize) {
    loop {
        if let Ok(session) = client.session().await
            && session.create(format!("/drawer-{number}"), "").ephemeral().await.is_ok()
        {
            session.ended().await;
        }
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
}

fn record(file: &mut File, drawn: zabra_id::Result<Vec<u64>>) {
    match drawn {
        Ok(ids) => {
            let runs = ids.chunk_by(|id, next| id + 1 == *next);
            let bounds = runs.flat_map(|run| [run[0], run[run.len() - 1] + 1]);
            file.write_all(&bounds.flat_map(u64::to_le_bytes).collect::<Vec<_>>()).unwrap();
        }
        Err(error) => assert!(error.is_transient(), "{error}"),
    }
}
