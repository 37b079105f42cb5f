//! The ensemble that a test holds.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use zabra_core::protocol::framing::{FrameReader, FrameWriter};
use zabra_core::protocol::{Farewell, Hello, MAX_RESPONSE_FRAME_BYTES, Request, Response, Welcome};
use zabra_core::server::ServerHandle;
use zabra_core::transport::Transport;
use zabra_core::{Client, ClientBuilder, Role, ServerId, Status};
use zabra_quic::{Quic, Security};

use crate::cable::Direction;
use crate::member::{Member, Stop};
use crate::tap::Welcomes;
use crate::wait::pause;
use crate::wired::WiredTransport;
use crate::{Cable, EnsembleBuilder, PATIENCE, soon};

/// How long the threads of a stopped server may take to let go of its directory.
const START_PATIENCE: Duration = Duration::from_secs(20);
const CLOSE_ATTEMPT: Duration = Duration::from_secs(2);

/// Servers with the ids 1, 2, 3 and so on. Dropping it stops them and deletes their data.
///
/// They grant session timeouts from 300 ms.
pub struct Ensemble {
    members: BTreeMap<ServerId, Member>,
    /// By the lower id, then the higher.
    cables: BTreeMap<(ServerId, ServerId), Cable>,
    quic: Quic,
    welcomes: Welcomes,
    /// Last, so that the servers stop before it goes.
    _directory: TempDir,
}

impl Ensemble {
    /// Starts `voters` servers, and waits until all of them serve.
    pub async fn start(voters: u64) -> Self {
        Self::builder(voters).start().await
    }

    /// Settings for an ensemble of `voters` servers.
    pub fn builder(voters: u64) -> EnsembleBuilder {
        EnsembleBuilder::new(voters)
    }

    pub(crate) fn new(
        members: BTreeMap<ServerId, Member>,
        cables: BTreeMap<(ServerId, ServerId), Cable>,
        security: Security,
        directory: TempDir,
    ) -> Self {
        let quic = Quic::with_security(security).expect("the clients' certificates");
        Self { members, cables, quic, welcomes: Welcomes::default(), _directory: directory }
    }

    /// The ids of all servers, running or not.
    pub fn servers(&self) -> Vec<ServerId> {
        self.members.keys().copied().collect()
    }

    /// The client addresses of all servers, separated by commas.
    pub fn addresses(&self) -> String {
        self.members.keys().map(|&id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    /// Where clients reach one server.
    pub fn address(&self, id: ServerId) -> String {
        self.members[&id].client_port.address().to_string()
    }

    /// Where its peers reach one server.
    pub fn peer_address(&self, id: ServerId) -> String {
        self.members[&id].peer_port.address().to_string()
    }

    /// One server's data directory.
    pub fn data_dir(&self, id: ServerId) -> &Path {
        &self.members[&id].config.data_dir
    }

    /// A running server's own interface, for testing a front end.
    pub fn handle(&self, id: ServerId) -> ServerHandle {
        self.try_handle(id).unwrap_or_else(|| panic!("server {id} is stopped"))
    }

    /// A connected client of all servers.
    pub async fn client(&self) -> Client {
        connect(self.client_builder()).await
    }

    /// A connected client that uses only one server.
    pub async fn client_of(&self, id: ServerId) -> Client {
        connect(self.builder_through(&Cable::default(), &self.address(id))).await
    }

    /// Settings for a client of all servers.
    pub fn client_builder(&self) -> ClientBuilder {
        self.builder_through(&Cable::default(), &self.addresses())
    }

    /// A connected client of all servers, and the cable that it runs through.
    pub async fn severable_client(&self, session_timeout: Duration) -> (Client, Cable) {
        let cable = Cable::default();
        let builder = self.builder_through(&cable, &self.addresses());
        (connect(builder.session_timeout(session_timeout)).await, cable)
    }

    /// Settings for a client that reaches only `addresses`, through `cable`.
    pub fn builder_through(&self, cable: &Cable, addresses: &str) -> ClientBuilder {
        let (cable, allowed) = (cable.clone(), addresses.to_owned());
        let transport = WiredTransport {
            inner: Arc::new(self.quic.clone()),
            cable_to: Box::new(move |address| {
                allowed.split([',', '/']).any(|it| it.trim() == address).then(|| cable.clone())
            }),
            welcomes: Some(self.welcomes.clone()),
        };
        ClientBuilder::new(Arc::new(transport), addresses).connect_timeout(PATIENCE)
    }

    /// Ends the session of a client that this ensemble made, and waits until the client knows.
    ///
    /// This does not wait out the timeout, so for a moment the client's lease outlives its
    /// session. To test that holders never overlap, cut a [`Cable`] instead.
    pub async fn expire(&self, client: &Client) {
        let session = client.session().await.expect("the client has a session");
        let welcome = self.welcomes.lock().unwrap().get(&session.id()).cloned();
        let welcome = welcome.expect("the client was made by this ensemble");
        soon("the session ends", async {
            for &id in self.members.keys().cycle() {
                let attempt = tokio::time::timeout(CLOSE_ATTEMPT, self.close_session(id, &welcome));
                if let Ok(Ok(Farewell::Expired)) = attempt.await {
                    break;
                }
                pause().await;
            }
            // The client's server may not know where the session went until it is asked.
            drop(session.sync());
            session.ended().await;
        })
        .await;
    }

    /// What a running server says about itself.
    pub async fn status(&self, id: ServerId) -> Status {
        self.handle(id).status().await.unwrap_or_else(|| panic!("server {id} has halted"))
    }

    /// Waits for a leader that reaches a majority of running voters, and gives its id.
    pub async fn leader(&self) -> ServerId {
        soon("a leader with a majority", async {
            loop {
                let statuses = self.statuses().await;
                if let Some(leader) = statuses.iter().find(|one| self.leads(one, &statuses)) {
                    return leader.id;
                }
                pause().await;
            }
        })
        .await
    }

    /// Waits until every running server serves, and has every write made before this call.
    pub async fn settle(&self) {
        let zxid = self.status(self.leader().await).await.zxid;
        let has_caught_up = |status: &Status| status.is_serving && status.zxid >= zxid;
        soon("every running server catches up", async {
            while !self.statuses().await.iter().all(has_caught_up) {
                pause().await;
            }
        })
        .await;
    }

    /// Stops a server as a kill would: it tells nobody, and its ports close.
    pub async fn stop(&self, id: ServerId) {
        self.end(id, Stop::Abruptly).await;
    }

    /// Stops a server as an operator would: it hands over, and closes its connections.
    pub async fn shut_down(&self, id: ServerId) {
        self.end(id, Stop::Gracefully).await;
    }

    /// Starts a server on its ports and directory, first stopping it if it runs. It may not
    /// serve yet; see [`settle`](Self::settle).
    pub async fn restart(&self, id: ServerId) {
        self.stop(id).await;
        let (member, began) = (&self.members[&id], Instant::now());
        let running = loop {
            match member.start().await {
                Ok(running) => break running,
                Err(_) if began.elapsed() < START_PATIENCE => pause().await,
                Err(error) => panic!("server {id} does not start: {error}"),
            }
        };
        *member.running.lock().unwrap() = Some(running);
    }

    /// Silently cuts a server off from the others. Its clients still reach it.
    pub fn isolate(&self, id: ServerId) {
        self.partition(&[id]);
    }

    /// Silently cuts every link between `side` and the other servers.
    pub fn partition(&self, side: &[ServerId]) {
        for ((one, other), cable) in &self.cables {
            if side.contains(one) != side.contains(other) {
                cable.cut();
            }
        }
    }

    /// Silently cuts the link between two servers.
    pub fn cut_between(&self, one: ServerId, other: ServerId) {
        self.cable(one, other).cut();
    }

    /// Mends every link between servers.
    pub fn heal(&self) {
        self.cables.values().for_each(Cable::mend);
    }

    fn cable(&self, one: ServerId, other: ServerId) -> &Cable {
        &self.cables[&(one.min(other), one.max(other))]
    }

    fn try_handle(&self, id: ServerId) -> Option<ServerHandle> {
        self.members[&id].running.lock().unwrap().as_ref().map(|running| running.handle.clone())
    }

    async fn statuses(&self) -> Vec<Status> {
        let mut statuses = Vec::new();
        for id in self.servers() {
            if let Some(handle) = self.try_handle(id) {
                statuses.extend(handle.status().await);
            }
        }
        statuses
    }

    /// A leader that was just cut off still calls itself one, so the cables are asked too.
    fn leads(&self, leader: &Status, statuses: &[Status]) -> bool {
        let is_with_it = |voter: ServerId| {
            self.cable(leader.id, voter).is_open(Direction::Both)
                && statuses.iter().any(|one| one.id == voter && one.leader == Some(leader.id))
        };
        let voters = leader.members.iter().filter(|member| member.is_voter);
        let supporters = voters.clone().filter(|voter| is_with_it(voter.id)).count();
        leader.role == Role::Leading && leader.is_serving && supporters * 2 > voters.count()
    }

    async fn end(&self, id: ServerId, how: Stop) {
        let running = self.members[&id].running.lock().unwrap().take();
        if let Some(running) = running {
            tokio::task::spawn_blocking(move || running.stop(how)).await.expect("the server stops");
        }
    }

    /// Takes a session over, and closes it.
    async fn close_session(&self, id: ServerId, welcome: &Welcome) -> io::Result<Farewell> {
        let connection = self.quic.connect(&self.address(id)).await?;
        let (reader, writer) = connection.open().await?;
        let mut reader = FrameReader::new(reader, MAX_RESPONSE_FRAME_BYTES);
        let mut writer = FrameWriter::new(writer);
        let &Welcome { session, password, timeout_ms, .. } = welcome;
        writer.push(&Hello::Resume { session, password, timeout_ms });
        writer.push(&Request::Close);
        writer.flush().await?;
        loop {
            if let Response::Farewell(reason) = reader.next().await? {
                return Ok(reason);
            }
        }
    }
}

async fn connect(builder: ClientBuilder) -> Client {
    builder.connect().await.expect("the client connects")
}
