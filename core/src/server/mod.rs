//! The replicated server.
