//! Measures each generator against its yardstick: `cargo bench -p zabra-id --features service`.
//!
//! The two take turns, so that a busy machine slows both alike. The HTTP part needs `wrk`.

use std::error::Error;
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use zabra_id::service::Service;
use zabra_id::{Segment, Sequence, Snowflake};
use zabra_testkit::Ensemble;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 7;
const SNOWFLAKE_CEILING: f64 = 4_096_000.0;

/// The calls per second of an expression.
macro_rules! rate {
    ($count:expr, $call:expr) => {{
        let start = Instant::now();
        for _ in 0..$count {
            black_box($call);
        }
        f64::from($count) / start.elapsed().as_secs_f64()
    }};
}

// IDs are drawn on the main thread; the one worker runs the session and the HTTP service.
#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let ensemble = Ensemble::start(3).await;
    let client = ensemble.client().await;
    let (segment, snowflake) = (Segment::new(&client, "a"), Snowflake::new(&client, "a"));
    let (sequence, counter) = (Sequence::new(&client, "a"), AtomicU64::new(0));

    // The first draws let the ranges grow.
    let _ = rate!(20_000_000, segment.next().await?);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let bare = rate!(30_000_000, black_box(&counter).fetch_add(1, Ordering::Relaxed));
        rounds.push((rate!(30_000_000, segment.next().await?), bare));
    }
    report("segment, one thread", "a bare atomic increment", rounds);

    // These use up the allowance for running ahead of the clock.
    let _ = rate!(2_000_000, snowflake.next().await?);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push((rate!(2_000_000, snowflake.next().await?), SNOWFLAKE_CEILING));
    }
    report("snowflake, one thread", "the layout's ceiling", rounds);
    println!("sequence, one call at a time: {:.0}/s", rate!(1000, sequence.next().await?));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let routes = Service::new(&client).routes(address)?;
    tokio::spawn(axum::serve(listener, routes.ids.merge(routes.monitoring)).into_future());
    let paths = ["/v1/ids/segment/a", "/v1/ids/snowflake/a", "/api/segment/get/a"];
    let mut rounds = paths.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        let health = wrk(&format!("http://{address}/health"))?;
        for (path, rounds) in paths.iter().zip(&mut rounds) {
            rounds.push((wrk(&format!("http://{address}{path}"))?, health));
        }
    }
    paths.iter().zip(rounds).for_each(|(path, rounds)| report(path, "/health", rounds));
    Ok(())
}

fn wrk(url: &str) -> Result<f64> {
    let run = Command::new("wrk").args(["-t1", "-c32", "-d1s", url]).output();
    let text = String::from_utf8(run.map_err(|error| format!("cannot run wrk: {error}"))?.stdout)?;
    let rate = text.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    match rate {
        Some(rate) if !text.contains("Non-2xx") => Ok(rate.trim().parse()?),
        _ => Err(format!("requests to {url} failed:\n{text}").into()),
    }
}

/// Prints the round with the median ratio, and the range of the ratios.
fn report(what: &str, yardstick: &str, mut rounds: Vec<(f64, f64)>) {
    let percent = |(rate, base): (f64, f64)| 100.0 * rate / base;
    rounds.sort_by(|a, b| percent(*a).total_cmp(&percent(*b)));
    let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|index| percent(rounds[index]));
    let (rate, base) = rounds[ROUNDS / 2];
    println!(
        "{what}: {rate:.0}/s, {median:.0}% of {yardstick} at {base:.0}/s ({least:.0}% to {most:.0}%)"
    );
}
