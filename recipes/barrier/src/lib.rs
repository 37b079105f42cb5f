//! Distributed barriers.
