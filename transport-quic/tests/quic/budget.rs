//! What a server holds for all of its clients together.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use zabra_core::transport::{Connection, Listener, Reader, Transport, Writer};
use zabra_quic::{Route, Security};

use crate::support::*;

const SHARED_BYTES: usize = 64 << 20;

/// One end of a connection's stream.
struct End {
    _connection: Box<dyn Connection>,
    reader: Reader,
    writer: Writer,
}

async fn dial(address: &str) -> End {
    let connection = only(Route::Quic, Security::new()).connect(address).await.unwrap();
    let (reader, mut writer) = connection.open().await.unwrap();
    writer.write_u8(0).await.unwrap();
    End { _connection: connection, reader, writer }
}

async fn accept(listener: &dyn Listener) -> End {
    let connection = listener.accept().await.unwrap().await.unwrap();
    let (mut reader, writer) = connection.accept().await.unwrap();
    reader.read_u8().await.unwrap();
    End { _connection: connection, reader, writer }
}

async fn carry(bytes: usize, from: &mut End, to: &mut End) {
    let (sent, mut received) =
        ((0..bytes).map(|n| (n % 251) as u8).collect::<Vec<_>>(), vec![0; bytes]);
    let both = async {
        tokio::try_join!(from.writer.write_all(&sent), to.reader.read_exact(&mut received))
    };
    soon(both).await.unwrap();
    assert!(sent == received, "the bytes differ");
}

/// How much each end's writer takes before it blocks.
async fn fill(ends: Vec<End>) -> Vec<(usize, End)> {
    let filling = ends
        .into_iter()
        .map(|mut end| async move { (bytes_taken_until_blocked(&mut end.writer).await, end) });
    filling.collect::<JoinSet<_>>().join_all().await
}

#[tokio::test]
async fn clients_that_acknowledge_nothing_share_one_budget_and_give_it_back() {
    const CLIENTS: usize = 100;
    let ports = bind(1, Security::new());
    let (listener, address) = (ports.client_listener(), ports.client_address().to_string());
    let (thaw, frozen) = std::sync::mpsc::channel::<()>();
    let (target, (freeze, told)) = (address.clone(), tokio::sync::oneshot::channel());
    let (report, is_frozen) = tokio::sync::oneshot::channel();
    let crowd = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let dials = async {
            (0..CLIENTS)
                .map(|_| target.clone())
                .map(|to| async move { dial(&to).await })
                .collect::<JoinSet<_>>()
                .join_all()
                .await
        };
        let _ends = runtime.block_on(dials);
        runtime.block_on(told).unwrap();
        report.send(()).unwrap();
        let _ = frozen.recv();
    });
    let mut ends = Vec::new();
    for _ in 0..CLIENTS {
        ends.push(soon(accept(&*listener)).await);
    }
    freeze.send(()).unwrap();
    is_frozen.await.unwrap();

    let stalled = fill(ends).await;
    let held: usize = stalled.iter().map(|(bytes, _)| bytes).sum();
    assert!((SHARED_BYTES / 2..SHARED_BYTES + CLIENTS * (16 << 10)).contains(&held), "{held}");
    let (mut client, mut server) =
        soon(async { tokio::join!(dial(&address), accept(&*listener)) }).await;
    carry(300_000, &mut server, &mut client).await;

    drop((stalled, thaw));
    crowd.join().unwrap();
    eventually(async || {
        let taken = server.writer.write(&[0; 32 << 10]).await.unwrap();
        client.reader.read_exact(&mut vec![0; taken]).await.unwrap();
        taken == 32 << 10
    })
    .await;
}

#[tokio::test]
async fn only_so_many_busy_clients_may_send_far_ahead() {
    const CLIENTS: usize = 260;
    let ports = bind(1, Security::new());
    let (listener, address) = (ports.client_listener(), ports.client_address().to_string());
    let (mut clients, mut servers) = (Vec::new(), Vec::new());
    for _ in 0..CLIENTS {
        let (mut client, mut server) =
            soon(async { tokio::join!(dial(&address), accept(&*listener)) }).await;
        carry(64 << 10, &mut client, &mut server).await;
        clients.push(client);
        servers.push(server);
    }
    let ahead = fill(clients).await;
    let wide = ahead.iter().filter(|(bytes, _)| *bytes > 16 << 10).count();
    assert!((1..=SHARED_BYTES / (256 << 10)).contains(&wide), "{wide}");
}
