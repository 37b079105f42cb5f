//! The checks. They see every server and client at once, as no part of a real ensemble can.

pub mod first_release;
pub mod ledger;
pub mod model;
pub mod session;
