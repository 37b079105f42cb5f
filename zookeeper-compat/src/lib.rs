//! ZooKeeper's client protocol, configuration and data for zabra.
