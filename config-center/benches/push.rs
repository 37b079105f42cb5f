//! The time from the start of a publish until the last watcher has the value.
//!
//! It fails if 1,000 native watchers take over three times as long as a bare watch on the same
//! sessions, or 10,000 HTTP watchers take over a second. The service runs in a child process, so
//! each side needs `ulimit -n` of 11,000.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use zabra_config::service::Service;
use zabra_config::{Config, Draft, Keys, Release, Store, Terms};
use zabra_testkit::{Ensemble, PATIENCE, eventually};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const NATIVE_WATCHERS: usize = 1000;
const HTTP_WATCHERS: usize = 10_000;
const ROUNDS: u32 = 9;
const FILE: &str = "application.properties";
/// Lets the receipts of one round be written before the next is timed.
const REST: Duration = Duration::from_millis(700);

#[derive(Deserialize)]
struct Limits {
    rate: u32,
}

/// About a kilobyte.
fn content(rate: u32) -> String {
    let settings = (0..30).map(|n| format!("some.setting.number{n}=some value\n"));
    settings.chain([format!("rate={rate}\n")]).collect()
}

async fn publish(store: &Store, scope: &str, rate: u32) -> Result<Release> {
    let draft = Draft::new().put(FILE, content(rate));
    Ok(store.publish(&scope.parse()?, &draft, &Terms::new()).await?.release)
}

/// Times `change` until `count` watchers have reported `rate`.
async fn time<T>(
    change: impl Future<Output = Result<T>>,
    arrivals: &mut mpsc::UnboundedReceiver<u32>,
    count: usize,
    rate: u32,
) -> Result<Duration> {
    tokio::time::sleep(REST).await;
    let start = Instant::now();
    change.await?;
    for _ in 0..count {
        assert_eq!(tokio::time::timeout(PATIENCE, arrivals.recv()).await?, Some(rate));
    }
    Ok(start.elapsed())
}

fn median(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    println!("{what:34} median {median:8.1?}  worst {worst:8.1?}");
    median
}

async fn native(ensemble: &Ensemble, store: &Store) -> Result<f64> {
    let writer = ensemble.client().await;
    writer.create("/bare", "").await?;
    publish(store, "shop/native", 0).await?;
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let (mut watchers, builder) = (JoinSet::new(), ensemble.client_builder());
    let join = async |_| -> Result<_> {
        let client = builder.clone().session_timeout(PATIENCE).connect().await?;
        let limits = Config::new(&client, "shop/native")?.watch::<Limits>(FILE).await?;
        Ok((client.watch("/bare").with_data().await?, limits))
    };
    let joined = stream::iter(0..NATIVE_WATCHERS).map(join).buffered(32);
    for (mut bare, mut limits) in joined.try_collect::<Vec<_>>().await? {
        let arrived = arrived.clone();
        watchers.spawn(async move {
            loop {
                let rate = tokio::select! {
                    Ok(events) = bare.next() => events[0].node.as_ref().unwrap().stat.version as u32,
                    Some(limits) = limits.changed() => limits.rate,
                };
                arrived.send(rate).unwrap();
            }
        });
    }
    let (mut bare, mut typed) = (Vec::new(), Vec::new());
    for rate in 1..=ROUNDS {
        let set = async { Ok(writer.set("/bare", content(rate)).await?) };
        bare.push(time(set, &mut arrivals, NATIVE_WATCHERS, rate).await?);
        let release = publish(store, "shop/native", rate);
        typed.push(time(release, &mut arrivals, NATIVE_WATCHERS, rate).await?);
    }
    watchers.shutdown().await;
    let bare = median("1,000 bare watches", bare);
    Ok(median("1,000 native watchers", typed).div_duration_f64(bare))
}

/// One connection, read just far enough to find a number.
struct Connection(TcpStream, String);

impl Connection {
    async fn ask(&mut self, path: &str) -> Result {
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        Ok(self.0.write_all(request.as_bytes()).await?)
    }

    async fn number_after(&mut self, marker: &str) -> Result<u32> {
        loop {
            if let Some((_, rest)) = self.1.split_once(marker)
                && let Some(end) = rest.find(|c: char| !c.is_ascii_digit())
            {
                let number = rest[..end].parse()?;
                self.1 = rest[end..].to_owned();
                return Ok(number);
            }
            let mut bytes = Vec::with_capacity(2048);
            if self.0.read_buf(&mut bytes).await? == 0 {
                return Err("the service hung up".into());
            }
            self.1 += str::from_utf8(&bytes)?;
        }
    }
}

async fn watch_over_http(
    env: &str,
    n: usize,
    stream: TcpStream,
    arrived: mpsc::UnboundedSender<u32>,
) -> Result {
    let mut connection = Connection(stream, String::new());
    if env == "events" {
        connection.ask(&format!("/api/v1/apps/shop/envs/events/events?instance={n}")).await?;
        loop {
            arrived.send(connection.number_after("rate=").await?)?;
        }
    }
    let (mut seen, ip) = (0, format!("10.0.{}.{}", n / 250, n % 250));
    loop {
        let list = format!(
            "%5B%7B%22namespaceName%22:%22application%22,%22notificationId%22:{seen}%7D%5D"
        );
        connection
            .ask(&format!("/notifications/v2?appId=shop&cluster=apollo&notifications={list}"))
            .await?;
        seen = connection.number_after("\"notificationId\":").await?;
        connection.ask(&format!("/configs/shop/apollo/application?ip={ip}")).await?;
        arrived.send(connection.number_after("\"rate\":\"").await?)?;
    }
}

async fn http(
    ensemble: &Ensemble,
    store: &Store,
    env: &'static str,
    what: &str,
) -> Result<Duration> {
    let scope = format!("shop/{env}");
    publish(store, &scope, 0).await?;
    let mut service = tokio::process::Command::new(std::env::current_exe()?);
    service.args(["serve", &ensemble.addresses()]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut service = service.spawn()?;
    let stdout = BufReader::new(service.stdout.take().ok_or("no pipe")?);
    let address = stdout.lines().next_line().await?.ok_or("the service did not start")?;

    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let mut watchers = JoinSet::new();
    for n in 0..HTTP_WATCHERS {
        watchers.spawn(watch_over_http(
            env,
            n,
            TcpStream::connect(&address).await?,
            arrived.clone(),
        ));
    }
    time(async { Ok(()) }, &mut arrivals, HTTP_WATCHERS, 0).await?;
    let (mut times, metrics) = (Vec::new(), reqwest::Client::builder().no_proxy().build()?);
    for rate in 1..=ROUNDS {
        eventually("every watcher to wait", async || {
            let response = metrics.get(format!("http://{address}/metrics")).send().await.unwrap();
            response.text().await.unwrap().contains(&format!("watchers {HTTP_WATCHERS}\n"))
        })
        .await;
        times.push(time(publish(store, &scope, rate), &mut arrivals, HTTP_WATCHERS, rate).await?);
    }
    Ok(median(what, times))
}

async fn serve(servers: &str) -> Result {
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(4096)?;
    println!("{}", listener.local_addr()?);
    let client = zabra_quic::connect(servers).await?;
    Service::new(&client, Keys::default(), listener).await?.run(std::future::pending()).await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result {
    if let [_, role, servers] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "serve"
    {
        return serve(servers).await;
    }
    let ensemble = Ensemble::start(3).await;
    let store = Store::new(&ensemble.client().await);
    let ratio = native(&ensemble, &store).await?;
    println!("{:34} {ratio:.2}x", "native against bare");
    let events = http(&ensemble, &store, "events", "10,000 event streams").await?;
    let apollo = http(&ensemble, &store, "apollo", "10,000 Apollo polls, then fetches").await?;
    assert!(ratio <= 3.0, "native watchers took {ratio:.1} times as long as bare watches");
    assert!(events.max(apollo) < Duration::from_secs(1), "HTTP watchers took over a second");
    Ok(())
}
