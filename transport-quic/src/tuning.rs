//! The bounds and timers of each kind of link.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::congestion::{ControllerFactory, CubicConfig};
use quinn::{AckFrequencyConfig, MtuDiscoveryConfig, TransportConfig, VarInt};

use crate::congestion::LossTolerantConfig;

/// Who dials on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callers {
    Clients,
    #[cfg_attr(not(feature = "server"), allow(dead_code, reason = "only servers have peers"))]
    Peers,
}

impl Callers {
    /// The ALPN name of their protocol, which carries its version.
    pub fn protocol(self) -> &'static [u8] {
        match self {
            Self::Clients => b"zabra/1",
            Self::Peers => b"zabra-peer/1",
        }
    }
}

/// quinn hands the kernel up to ten datagrams at once, and together they must fit in 64 KiB.
pub(crate) const MAX_DATAGRAM_BYTES: u16 = 6500;
/// What every QUIC path carries, and what a link falls back to when larger ones vanish.
const MIN_DATAGRAM_BYTES: u16 = 1200;
/// A lost handshake packet is sent again after three times this.
const INITIAL_RTT: Duration = Duration::from_millis(10);
/// QUIC's default.
const USUAL_ACK_DELAY: Duration = Duration::from_millis(25);
const INITIAL_CONGESTION_WINDOW: u64 = 128 << 10;

/// One end of one kind of link.
pub(crate) struct Tuning {
    /// How many streams the other end may have open.
    pub streams: u32,
    /// How many unread bytes one stream may hold.
    pub stream_window: u32,
    /// How many unread bytes all streams may hold, at first.
    pub receive_window: u32,
    /// How many unacknowledged bytes this end keeps.
    pub send_window: u64,
    /// How long the other end may keep an acknowledgement, beyond loopback. A packet that is lost
    /// with none behind it is missed that much later.
    pub ack_delay: Duration,
    /// Only frees memory: heartbeats and pings find a dead link long before.
    pub idle_timeout: Duration,
}

impl Tuning {
    pub const CLIENT: Self = Self {
        streams: 0,
        stream_window: 2 << 20,
        receive_window: 2 << 20,
        send_window: 2 << 20,
        ack_delay: USUAL_ACK_DELAY,
        idle_timeout: Duration::from_secs(30),
    };

    pub fn paths(&self, has_offload: bool) -> Paths {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(INITIAL_CONGESTION_WINDOW);
        let cubic = Arc::new(cubic);
        // Loopback loses only what a full socket drops.
        let mut loopback = self.transport(cubic.clone(), USUAL_ACK_DELAY);
        loopback.initial_mtu(MAX_DATAGRAM_BYTES).enable_segmentation_offload(has_offload);
        let mut network = self.transport(Arc::new(LossTolerantConfig(cubic)), self.ack_delay);
        network.initial_mtu(MIN_DATAGRAM_BYTES).enable_segmentation_offload(has_offload);
        Paths { loopback: Arc::new(loopback), network: Arc::new(network) }
    }

    fn transport(
        &self,
        congestion: Arc<dyn ControllerFactory + Send + Sync>,
        ack_delay: Duration,
    ) -> TransportConfig {
        let mut discovery = MtuDiscoveryConfig::default();
        discovery.upper_bound(MAX_DATAGRAM_BYTES).minimum_change(64);
        // Most packets are answered at once, and the answer carries the acknowledgement.
        let mut acks = AckFrequencyConfig::default();
        acks.ack_eliciting_threshold(8u32.into()).max_ack_delay(Some(ack_delay));

        let mut config = TransportConfig::default();
        config
            .max_concurrent_bidi_streams(self.streams.into())
            .max_concurrent_uni_streams(0u32.into())
            .datagram_receive_buffer_size(None)
            .stream_receive_window(self.stream_window.into())
            .receive_window(self.receive_window.into())
            .send_window(self.send_window)
            .max_idle_timeout(Some(VarInt::from_u32(self.idle_timeout.as_millis() as u32).into()))
            .keep_alive_interval(Some(self.idle_timeout / 4))
            .ack_frequency_config(Some(acks))
            .initial_rtt(INITIAL_RTT)
            .min_mtu(MIN_DATAGRAM_BYTES)
            .mtu_discovery_config(Some(discovery))
            .congestion_controller_factory(congestion);
        config
    }
}

/// A [`Tuning`] for each kind of path. Loopback carries the largest datagrams, and finding that
/// out by probes would cost more than the handshake.
#[derive(Clone)]
pub(crate) struct Paths {
    loopback: Arc<TransportConfig>,
    network: Arc<TransportConfig>,
}

impl Paths {
    pub fn to(&self, remote: SocketAddr) -> Arc<TransportConfig> {
        let is_loopback = remote.ip().to_canonical().is_loopback();
        if is_loopback { self.loopback.clone() } else { self.network.clone() }
    }
}
