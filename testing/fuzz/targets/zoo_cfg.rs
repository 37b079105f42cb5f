//! Any `zoo.cfg` is refused, or describes a server that is part of its own ensemble.

#![no_main]

use std::path::Path;

use zabra_zookeeper_compat::ZooCfg;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = [b"dataDir=data\nclientPort=2181\nserver.1=one:2888:3888\n", bytes].concat();
    let read = |path: &Path| Ok(if path.ends_with("myid") { b"1".to_vec() } else { file.clone() });
    if let Ok(config) = ZooCfg::load_with(Path::new("zoo.cfg"), &read) {
        assert!(config.servers.iter().any(|server| server.id == config.id));
    }
});
