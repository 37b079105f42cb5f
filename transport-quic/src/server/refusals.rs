//! The log of callers that were turned away.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(10);
const MAX_REPEATS_IN_WINDOW: usize = 5;
const MAX_LINES_IN_WINDOW: usize = 100;
/// A cause can quote what a stranger sent.
const MAX_CAUSE_CHARACTERS: usize = 400;

/// Logs each host and cause five times in ten seconds, and a hundred in all, so that strangers cannot
/// fill the disk. The next line counts those that were left out.
#[derive(Debug, Default)]
pub struct Refusals(Mutex<Window>);

#[derive(Debug, Default)]
struct Window {
    began: Option<Instant>,
    logged: HashMap<(IpAddr, String), usize>,
    lines: usize,
    left_out: u64,
}

impl Refusals {
    /// Logs that `caller` was refused. `cause` must hold no secret.
    pub fn note(&self, caller: SocketAddr, cause: impl Display) {
        let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
        let cause = cause.to_string();
        let cause: String = cause.chars().take(MAX_CAUSE_CHARACTERS).map(printable).collect();
        let admitted = self.0.lock().unwrap().admit(Instant::now(), caller.ip(), &cause);
        if let Some(left_out) = admitted {
            let unlogged_before = Some(left_out).filter(|&count| count > 0);
            tracing::warn!(%caller, unlogged_before, "refused a caller: {cause}");
        }
    }
}

impl Window {
    /// If this one is to be logged, how many were not since the last.
    fn admit(&mut self, now: Instant, host: IpAddr, cause: &str) -> Option<u64> {
        if self.began.is_none_or(|began| now - began >= WINDOW) {
            (self.began, self.lines) = (Some(now), 0);
            self.logged.clear();
        }
        if self.lines < MAX_LINES_IN_WINDOW {
            let repeats = self.logged.entry((host, cause.to_owned())).or_default();
            if *repeats < MAX_REPEATS_IN_WINDOW {
                (*repeats, self.lines) = (*repeats + 1, self.lines + 1);
                return Some(std::mem::take(&mut self.left_out));
            }
        }
        self.left_out += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_counted_rather_than_logged() {
        let (mut window, now, host) = (Window::default(), Instant::now(), [10, 0, 0, 1].into());
        (0..5).for_each(|_| assert_eq!(window.admit(now, host, "same"), Some(0)));
        assert_eq!(window.admit(now, host, "same"), None);
        assert_eq!(window.admit(now, host, "other"), Some(1));
        let logged = (0..1000).filter_map(|cause| window.admit(now, host, &cause.to_string()));
        assert_eq!(logged.count(), 94);
        assert_eq!(window.admit(now + WINDOW, host, "same"), Some(906));
    }
}
