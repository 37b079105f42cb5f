//! The HTTP server of zabra's services.
