//! The native front end: one task per client, which decodes, submits, encodes and writes.

use std::io;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Responses, ServerHandle, Submitter, within};
use crate::protocol::framing::{FrameReader, FrameWriter};
use crate::protocol::{Farewell, Hello, MAX_REQUEST_FRAME_BYTES, Request, Response};
use crate::server::{Caller, Dialect, LARGE_REQUEST_BYTES};
use crate::transport::{Connection, Handshake, Listener};

/// How long a client has to finish its handshake and say hello.
const GREETING_TIME: Duration = Duration::from_secs(10);
/// How long a client has to read its last frames and hang up.
const PARTING_TIME: Duration = Duration::from_secs(2);
/// Connections beyond the limit that may be greeted, to be told so or to ask for the status.
const SPARE_CONNECTIONS: usize = 256;
const WRITE_BYTES: usize = 256 << 10;

pub async fn serve(listener: Box<dyn Listener>, server: ServerHandle, max_connections: usize) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            handshake = listener.accept() => match handshake {
                Some(handshake) if connections.len() < max_connections.saturating_add(SPARE_CONNECTIONS) => {
                    connections.spawn(server.share_time(serve_one(handshake, server.clone())));
                }
                Some(_refused) => {}
                None => return,
            },
        }
    }
}

/// Closes the connection however its task ends.
pub struct Closing(pub Box<dyn Connection>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

async fn serve_one(handshake: Handshake, server: ServerHandle) {
    let opening = async {
        let connection = Closing(handshake.await?);
        let (reader, writer) = connection.0.accept().await?;
        let mut reader = FrameReader::new(reader, MAX_REQUEST_FRAME_BYTES);
        let hello = reader.next::<Hello>().await;
        io::Result::Ok((connection, reader, FrameWriter::new(writer), hello))
    };
    let Ok(Ok((connection, mut reader, mut writer, hello))) = timeout(GREETING_TIME, opening).await
    else {
        return;
    };
    let address = connection.0.remote_address();
    let caller = Caller {
        address: address.ip(),
        certified_name: connection.0.certified_name(),
        dialect: Dialect::Native,
    };
    let conversation = async {
        match hello? {
            Hello::Status => {
                let status = server.status().await;
                writer.push(&status.map_or(Response::Farewell(Farewell::NoQuorum), |status| {
                    Response::Status(Box::new(status))
                }));
            }
            hello => match server.attach(caller, hello).await {
                Err(farewell) => writer.push(&Response::Farewell(farewell)),
                Ok((welcome, submitter, mut responses)) => {
                    submitter.note_port(address.port());
                    let patience = Duration::from_millis(welcome.timeout_ms.into());
                    writer.push(&Response::Welcome(welcome));
                    tokio::select! {
                        () = responses.cut_off() => return Err(io::ErrorKind::TimedOut.into()),
                        result = read_requests(&mut reader, &submitter) => result?,
                        result = write_responses(&mut writer, &mut responses, patience) => result?,
                    }
                }
            },
        }
        io::Result::Ok(())
    };
    match conversation.await {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(client = %address, %error, "closing a connection that sent a bad frame");
            writer.push(&Response::Farewell(Farewell::BadFrame(error.to_string())));
        }
        Err(_) => return,
    }
    // Closing discards what is undelivered, so the client hangs up once it has the last frame.
    let _ = timeout(PARTING_TIME, async {
        writer.flush().await.is_ok() && connection.0.accept().await.is_ok()
    })
    .await;
}

async fn read_requests(reader: &mut FrameReader, submitter: &Submitter) -> io::Result<()> {
    loop {
        if submitter.wait_if_crowded().await {
            reader.slow_down();
        }
        let bytes = reader.next_length().await?;
        if bytes > LARGE_REQUEST_BYTES {
            let (request, _permit) = submitter.receive_large(bytes, reader.next()).await?;
            submitter.submit(vec![request]).await.map_err(io::Error::other)?;
            continue;
        }
        let mut requests: Vec<Request> = vec![reader.next().await?];
        while let Some(request) = reader.buffered()? {
            requests.push(request);
        }
        submitter.submit(requests).await.map_err(io::Error::other)?;
    }
}

/// A client that takes nothing for `patience` is dropped, with all that was queued for it.
async fn write_responses(
    writer: &mut FrameWriter,
    responses: &mut Responses,
    patience: Duration,
) -> io::Result<()> {
    within(patience, writer.flush()).await?;
    while let Some(batch) = responses.next().await {
        let last = batch.len() - 1;
        for (index, response) in batch.into_iter().enumerate() {
            writer.push(&response);
            if index == last || writer.queued_bytes() >= WRITE_BYTES {
                within(patience, writer.flush()).await?;
            }
        }
    }
    Ok(())
}
