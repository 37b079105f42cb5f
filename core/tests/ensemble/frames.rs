//! Callers that break the protocol harm only their own connection.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zabra_core::limits::{MAX_PATH_BYTES, MAX_PATH_DEPTH, MAX_VALUE_BYTES};
use zabra_core::protocol::framing::{FrameReader, put_frame};
use zabra_core::protocol::{Farewell, Hello, Query, Reply, Request, Response};
use zabra_core::transport::Transport;
use zabra_core::{ServerId, client};
use zabra_quic::server::PortOptions;
use zabra_quic::{Quic, Security};
use zabra_testkit::soon;

use crate::support::*;

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

fn bad_frames() -> Vec<Vec<u8>> {
    let endless_array = [0x9b, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
    vec![
        framed(&[]),
        framed(&[0xff; 40]),
        framed(&[0x81, 0x18, 99]),
        framed(&endless_array),
        framed(&[0x81; 100_000]),
        u32::MAX.to_be_bytes().to_vec(),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
    ]
}

#[tokio::test]
async fn a_bad_frame_is_answered_with_its_cause() {
    let (ensemble, client) = alone().await;
    let mut hello = Vec::new();
    put_frame(&Hello::Open { timeout_ms: 10_000 }, &mut hello);
    for frame in bad_frames() {
        for opening in [&[][..], &hello] {
            let connection = Quic::new().unwrap().connect(&ensemble.addresses()).await.unwrap();
            let (reader, mut writer) = connection.open().await.unwrap();
            let _ = writer.write_all(&[opening, &frame].concat()).await;
            let mut reader = FrameReader::new(reader, 1024);
            let mut response = soon("an answer", reader.next()).await.unwrap();
            if let Response::Welcome(_) = response {
                response = soon("an answer", reader.next()).await.unwrap();
            }
            assert!(matches!(response, Response::Farewell(Farewell::BadFrame(_))), "{response:?}");
        }
    }
    client.create("/unharmed", "").await.unwrap();
}

#[tokio::test]
async fn a_write_cut_off_in_mid_frame_does_not_happen() {
    let (ensemble, client) = alone().await;
    let mut bytes = Vec::new();
    put_frame(&Hello::Open { timeout_ms: 10_000 }, &mut bytes);
    put_frame(&numbered_create(1, "/half", vec![0; 100]), &mut bytes);
    let connection = Quic::new().unwrap().connect(&ensemble.addresses()).await.unwrap();
    let (mut reader, mut writer) = connection.open().await.unwrap();
    writer.write_all(&bytes[..bytes.len() - 1]).await.unwrap();
    drop(writer);
    let _ = soon("the server hangs up", reader.read_to_end(&mut Vec::new())).await;
    assert!(!exists(&client, "/half").await);
}

#[tokio::test]
async fn the_server_enforces_the_limits_that_clients_check() {
    let (ensemble, client) = alone().await;
    client.create("/d".repeat(MAX_PATH_DEPTH), "").with_parents().await.unwrap();
    let before = ensemble.status(FIRST).await.nodes;
    for request in [
        numbered_create(1, "/big", vec![0; MAX_VALUE_BYTES + 1]),
        numbered_create(1, &format!("/{}", "a".repeat(MAX_PATH_BYTES)), vec![]),
        numbered_create(1, &"/d".repeat(MAX_PATH_DEPTH + 1), vec![]),
        numbered_create(1, "/..", vec![]),
        numbered_create(1, "", vec![]),
        numbered_create(2, "/skips-a-number", vec![]),
        numbered_create(0, "/unnumbered", vec![]),
        numbered_create(u64::MAX, "/last-number", vec![]),
    ] {
        let (mut raw, _) = Raw::open(&ensemble.addresses()).await;
        raw.send(&request).await;
        let response = raw.next().await.unwrap();
        assert!(
            matches!(
                response,
                Response::Farewell(Farewell::BadFrame(_))
                    | Response::Reply { reply: Reply::Refused { .. }, .. }
            ),
            "{response:?}"
        );
    }
    assert_eq!(ensemble.status(FIRST).await.nodes, before);
}

#[tokio::test]
async fn reads_of_impossible_things_are_answered() {
    let (ensemble, _client) = alone().await;
    let (mut raw, _) = Raw::open(&ensemble.addresses()).await;
    for path in ["", "a", "//", "/\0", "/é/"].map(str::to_owned) {
        for query in [
            Query::Get { path: path.clone(), watch: None },
            Query::List { path: path.clone(), listing: Default::default(), watch: None },
            Query::CountDescendants { path: path.clone() },
            Query::Acl { path },
            Query::Backup { index: u64::MAX, supports: Default::default() },
        ] {
            let reply = raw.ask(&Request::read(query.clone())).await;
            assert!(matches!(reply, Reply::Refused { .. }), "{query:?}: {reply:?}");
        }
    }
}

#[tokio::test]
async fn garbage_on_the_peer_port_closes_only_its_own_link() {
    let (ensemble, client) = alone().await;
    let any = ([127, 0, 0, 1], 0).into();
    let stranger = PortOptions::new(ServerId(9), Security::new()).bind(any, any).unwrap();
    for frame in bad_frames() {
        let connection = stranger.peer_transport().connect(&ensemble.peer_address(FIRST)).await;
        let connection = connection.unwrap();
        let (mut reader, mut writer) = connection.open().await.unwrap();
        let (_unread, mut second) = connection.open().await.unwrap();
        let _ = tokio::join!(writer.write_all(&frame), second.write_all(&frame));
        let _ = soon("the server hangs up", reader.read_to_end(&mut Vec::new())).await;
    }
    client.create("/unharmed", "").await.unwrap();
    let status = client::status(&Quic::new().unwrap(), &ensemble.addresses()).await.unwrap();
    assert!(status.is_serving);
}
