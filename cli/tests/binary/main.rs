//! Tests of the built `zabra` binary, on real processes, sockets and disks. One module per topic.

mod support;
mod tree;
