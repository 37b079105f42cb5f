//! Paths of nodes, such as `/app/locks/orders`. The rules are ZooKeeper's.

use super::limits::{MAX_FIRST_PATH_BYTES, MAX_PATH_BYTES, MAX_PATH_DEPTH};
use crate::{Error, Result, Version};

/// Checks that `path` can name a node.
///
/// # Errors
/// [`Error::BadPath`], with the rule that was broken.
pub fn validate(path: &str) -> Result<()> {
    refuse(path, flaw(path))
}

/// Checks that `name` can be one part of a path.
///
/// # Errors
/// [`Error::BadPath`], with the rule that was broken.
pub fn validate_name(name: &str) -> Result<()> {
    let flaw = match name {
        "" => Some("a name must not be empty"),
        _ if name.contains('/') => Some("a name must not contain `/`"),
        _ => flaw_in_part(name),
    };
    refuse(name, flaw)
}

/// The path of the child `name` of `parent`.
pub fn join(parent: &str, name: &str) -> String {
    [parent.strip_suffix('/').unwrap_or(parent), "/", name].concat()
}

/// The path of the parent, or `None` for the root.
pub fn parent(path: &str) -> Option<&str> {
    match split_last(path)? {
        ("", "") => None,
        ("", _) => Some("/"),
        (parent, _) => Some(parent),
    }
}

/// The last part of `path`; empty for the root.
pub fn name(path: &str) -> &str {
    split_last(path).map_or(path, |(_, name)| name)
}

/// As `rsplit_once('/')`, whose setup takes longer than a short name takes to scan.
fn split_last(path: &str) -> Option<(&str, &str)> {
    let slash = path.bytes().rposition(|byte| byte == b'/')?;
    Some((&path[..slash], &path[slash + 1..]))
}

fn refuse(path: &str, flaw: Option<&'static str>) -> Result<()> {
    flaw.map_or(Ok(()), |reason| Err(Error::BadPath { path: path.to_owned(), reason }))
}

/// The first rule that `path` breaks.
pub(crate) fn flaw(path: &str) -> Option<&'static str> {
    flaw_under(path, Version::NEWEST)
}

/// As [`flaw`], in an ensemble of `version`.
pub(crate) fn flaw_under(path: &str, version: Version) -> Option<&'static str> {
    if is_plain(path.as_bytes()) {
        return None;
    }
    let is_too_new = version < Version::SECOND && path.len() > MAX_FIRST_PATH_BYTES;
    flaw_by_rules(path)
        .or(is_too_new.then_some("shorten it to 4096 bytes, or run `zabra upgrade finish`"))
}

/// Passes the usual path without branching on its bytes. It fails many valid ones.
fn is_plain(path: &[u8]) -> bool {
    let [b'/', .., last] = path else { return false };
    let may_follow = |before: u8, byte: u8| {
        (b' '..=b'~').contains(&byte) & !((before == b'/') & matches!(byte, b'/' | b'.'))
    };
    *last != b'/'
        && path.len() <= 2 * MAX_PATH_DEPTH
        && path.iter().zip(&path[1..]).fold(true, |all, (&a, &b)| all & may_follow(a, b))
}

fn flaw_by_rules(path: &str) -> Option<&'static str> {
    let Some(parts) = path.strip_prefix('/') else {
        return Some("start it with `/`");
    };
    if parts.is_empty() {
        return None;
    }
    if path.len() > MAX_PATH_BYTES {
        return Some("shorten it to 65536 bytes");
    }
    if parts.ends_with('/') {
        return Some("remove the `/` at its end");
    }
    parts.split('/').enumerate().find_map(|(depth, part)| match part {
        _ if depth >= MAX_PATH_DEPTH => Some("use at most 128 parts"),
        "" => Some("remove the doubled `/`"),
        _ => flaw_in_part(part),
    })
}

fn flaw_in_part(part: &str) -> Option<&'static str> {
    let is_banned = |c| matches!(c, '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    match part {
        "." | ".." => Some("`.` and `..` are not allowed as names"),
        _ if part.contains(is_banned) => {
            Some("remove control characters, private-use characters and emoji")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_what_zookeeper_accepts() {
        for path in ["/", "/a", "/a/...", "/a b/\u{a0}", "/配置"] {
            assert_eq!(flaw(path), None, "{path:?}");
        }
    }

    #[test]
    fn refuses_what_zookeeper_refuses() {
        let deep = "/a".repeat(MAX_PATH_DEPTH + 1);
        for path in ["", "a", "/a/", "//", "/a//b", "/.", "/a/../b", "/\n", "/\u{85}", "/😀", &deep]
        {
            assert!(flaw(path).is_some(), "{path:?}");
        }
    }

    #[test]
    fn the_longest_path_depends_on_the_version() {
        let is_valid = |bytes: usize, version| {
            flaw_under(&format!("/{}", "a".repeat(bytes - 1)), version).is_none()
        };
        assert!(is_valid(4096, Version::FIRST) && !is_valid(4097, Version::FIRST));
        assert!(is_valid(65_536, Version::SECOND) && !is_valid(65_537, Version::SECOND));
    }

    #[test]
    fn the_shortcut_passes_only_valid_paths() {
        let letters = ["/", ".", "a", " ", "~", "\u{1f}", "\u{7f}", "\u{85}", "é"];
        let mut paths = vec![String::new()];
        for _ in 0..5 {
            let longer = paths.iter().flat_map(|path| letters.map(|last| format!("{path}{last}")));
            paths = longer.collect();
            for path in &paths {
                assert_eq!(flaw(path), flaw_by_rules(path), "{path:?}");
            }
        }
        assert!(is_plain(b"/app/locks/lock-0000000001"));
    }

    #[test]
    fn splits_and_joins() {
        assert_eq!((parent("/a/b"), parent("/a"), parent("/")), (Some("/a"), Some("/"), None));
        assert_eq!((name("/a/b"), name("/")), ("b", ""));
        assert_eq!((join("/", "a"), join("/a", "b")), ("/a".into(), "/a/b".into()));
    }
}
