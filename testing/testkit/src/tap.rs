//! Reading a client's frames as they pass: to count its requests, and to learn its password.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use zabra_core::SessionId;
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::{Request, Response, Welcome};

/// Longer frames need no decoding to be told from a ping or an introduction.
const MAX_UPKEEP_BYTES: usize = 1024;

/// The last welcome of every session seen.
pub(crate) type Welcomes = Arc<Mutex<HashMap<SessionId, Welcome>>>;

/// One direction of a client's stream.
#[derive(Default)]
pub(crate) struct Tap {
    unfinished: Vec<u8>,
    frames: u64,
}

impl Tap {
    /// How many requests these bytes from the client complete.
    pub fn count_requests(&mut self, bytes: &[u8]) -> u64 {
        let mut requests = 0;
        self.split(bytes, |index, frame| {
            let is_upkeep = frame.len() <= MAX_UPKEEP_BYTES
                && matches!(
                    Request::from_cbor(frame),
                    Ok(Request::Ping { .. } | Request::FollowMembers | Request::Introduce(_))
                );
            requests += u64::from(index > 0 && !is_upkeep);
        });
        requests
    }

    /// Keeps the welcome, if these bytes from the server complete it.
    pub fn note_welcome(&mut self, bytes: &[u8], welcomes: &Welcomes) {
        if self.frames == 0 {
            self.split(bytes, |_, frame| {
                if let Ok(Response::Welcome(welcome)) = Response::from_cbor(frame) {
                    welcomes.lock().unwrap().insert(welcome.session, welcome);
                }
            });
        }
    }

    fn split(&mut self, bytes: &[u8], mut take: impl FnMut(u64, &[u8])) {
        self.unfinished.extend_from_slice(bytes);
        let mut rest = &self.unfinished[..];
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((frame, after)) = after.split_at_checked(u32::from_be_bytes(*length) as _)
        {
            take(self.frames, frame);
            self.frames += 1;
            rest = after;
        }
        self.unfinished.drain(..self.unfinished.len() - rest.len());
    }
}
