//! Tests of the built `zabra` binary, on real processes, sockets and disks. One module per topic.

mod backup;
mod config;
mod console;
mod elect;
mod failover;
mod flood;
mod id;
mod id_faults;
mod import;
mod limits;
mod lock;
mod members;
mod naming;
mod operations;
mod queue;
mod settings;
mod sharing;
mod shell;
mod support;
mod tree;
mod zookeeper;
