//! `variants-v1.txt` has a frame for each kind of message that `frames-v1.txt` lacks: the
//! direction, the variant's name and hex.

use std::fmt::Debug;

use zabra_core::protocol::Response;
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::framing::put_frame;
use zabra_core::server::replica::message::Message;

fn assert_round_trip<T: Cbor + Debug>(variant: &str, frame: &[u8]) {
    let value = T::from_cbor(&frame[4..]).unwrap_or_else(|error| panic!("{variant}: {error:?}"));
    let meaning = format!("{value:?}");
    let mut words = meaning.split(|letter: char| !letter.is_alphabetic());
    assert!(words.any(|word| word == variant), "{variant} is read as {meaning}");
    let mut again = Vec::new();
    put_frame(&value, &mut again);
    assert_eq!(again, frame, "{meaning}");
}

#[test]
fn every_other_message_is_read_and_written_as_before() {
    for line in include_str!("variants-v1.txt").lines() {
        let [direction, variant, hex] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let check = match direction {
            "peer" => assert_round_trip::<Message>,
            _ => assert_round_trip::<Response>,
        };
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        check(variant, &(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>());
    }
}
