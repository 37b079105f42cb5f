//! IDs that never repeat.
