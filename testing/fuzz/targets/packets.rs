//! Whatever a client sends is refused or answered, with one packet.

#![no_main]

use zabra_core::Zxid;
use zabra_core::protocol::{Code, Reply};
use zabra_zookeeper_compat::wire::{Batch, Connect, Encoder, MAX_PACKET_BYTES, take_packet};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = take_packet(&mut &bytes[..], MAX_PACKET_BYTES);
    let _ = Connect::decode(bytes).map(|connect| connect.answer(None));
    let mut batch = Batch::default();
    if batch.push(bytes).is_err() || batch.awaited.is_empty() {
        return;
    }
    assert_eq!(batch.requests.len(), batch.awaited.len());
    for reply in [Reply::Done, Reply::Refused { code: Code::NoNode, step: 1 }] {
        let mut encoder = Encoder::new(Zxid(0), "");
        for awaited in &batch.awaited {
            encoder.reply(awaited, Zxid(1), &reply);
        }
        assert_eq!(encoder.packets, 1);
    }
});
