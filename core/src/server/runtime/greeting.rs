//! Opens a link to a peer: who is there, and whether the two belong together.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::native::Closing;
use crate::ServerId;
use crate::limits::MAX_MEMBERS;
use crate::protocol::codec::cbor_struct;
use crate::protocol::framing::{FrameReader, put_frame};
use crate::server::replica::Contacts;
use crate::server::replica::message::{Introduction, MAX_PEER_FRAME_BYTES};
use crate::transport::{Connection, Writer, peer_name};

/// How long a refused peer has to read this server's greeting, and so learn the cause too.
const PARTING_TIME: Duration = Duration::from_millis(200);

/// The first frame each way on each of a link's streams.
#[derive(Clone)]
struct Greeting {
    from: ServerId,
    /// Random for each run of a server.
    run: u64,
    voters: Vec<ServerId>,
    introduction: Introduction,
}
cbor_struct!(Greeting { from, run, voters; introduction });

/// A connection to a peer, with its control and data streams open.
pub struct Greeted {
    pub peer: ServerId,
    pub run: u64,
    pub dialer: ServerId,
    pub introduction: Introduction,
    pub(super) connection: Closing,
    pub(super) lanes: [(FrameReader, Writer); 2],
}

/// Opens the streams and checks who is there. `dialed` is the peer that this server called.
///
/// # Errors
/// A refusal has the kind `PermissionDenied`.
pub async fn greet(
    connection: Box<dyn Connection>,
    (me, run): (ServerId, u64),
    contacts: &Contacts,
    dialed: Option<ServerId>,
) -> io::Result<Greeted> {
    let connection = Closing(connection);
    let (voters, introduction) = (contacts.voters.clone(), contacts.introduction.clone());
    let mut greeting = Vec::new();
    put_frame(&Greeting { from: me, run, voters, introduction }, &mut greeting);
    let open_lane = async || {
        let (reader, mut writer) = if dialed.is_some() {
            connection.0.open().await?
        } else {
            connection.0.accept().await?
        };
        writer.write_all(&greeting).await?;
        io::Result::Ok((FrameReader::new(reader, MAX_PEER_FRAME_BYTES), writer))
    };
    let mut lanes = [open_lane().await?, open_lane().await?];
    let theirs: Greeting = lanes[0].0.next().await?;
    if let Some(refusal) = objection(&theirs, &*connection.0, me, contacts, dialed) {
        tokio::time::sleep(PARTING_TIME).await;
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal));
    }
    lanes[1].0.next::<Greeting>().await?;
    let Greeting { from: peer, run, introduction, .. } = theirs;
    let dialer = if dialed.is_some() { me } else { peer };
    Ok(Greeted { peer, run, dialer, introduction, connection, lanes })
}

/// Rule: servers whose members come from their settings must agree on the voters, or each could
/// find a majority of its own. Stored members need no such check, and may differ while a server
/// lags: it must then be open to a leader that it has never heard of.
fn objection(
    Greeting { from: peer, voters, introduction: theirs, .. }: &Greeting,
    connection: &dyn Connection,
    me: ServerId,
    contacts: &Contacts,
    dialed: Option<ServerId>,
) -> Option<String> {
    let own = &contacts.introduction;
    let is_by_settings = !own.has_stored_members && !theirs.has_stored_members;
    let is_stranger = is_by_settings && own.settings.get(*peer).is_none();
    Some(match connection.certified_name() {
        Some(name) if name != peer_name(*peer) => {
            format!("it says it is server {peer}, but its certificate is for {name:?}")
        }
        _ if is_by_settings && *voters != contacts.voters => format!(
            "server {peer} has the voters {:?} and this server has {:?}; give all the \
             same list, and change it only with `zabra member`",
            &voters[..voters.len().min(MAX_MEMBERS)],
            contacts.voters
        ),
        _ if *peer == me || is_stranger || dialed.is_some_and(|dialed| dialed != *peer) => format!(
            "it says it is server {peer}, which is not expected there; check the ids and peer \
             addresses"
        ),
        _ if own.cluster.zip(theirs.cluster).is_some_and(|(own, theirs)| own != theirs) => format!(
            "the data of server {peer} is from another ensemble; check the peer addresses, or \
             empty the wrong directory"
        ),
        _ => return None,
    })
}
