//! The client API against real ensembles.

mod acl;
mod cancel;
mod connecting;
mod failover;
mod frames;
mod heavy;
mod limits;
mod links;
mod room;
mod session_list;
mod sessions;
mod storage;
mod support;
mod tree;
mod trust;
mod versions;
mod watches;
