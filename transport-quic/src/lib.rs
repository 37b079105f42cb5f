//! Connects to a zabra ensemble over QUIC.
