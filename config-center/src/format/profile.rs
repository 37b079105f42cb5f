//! The profiles that a part of a file is for, as Spring Boot writes them.

use super::document::Node;
use crate::limits::MAX_DEPTH;

/// The second is that of Spring Boot before 2.4.
const CONDITIONS: [&str; 2] = ["spring.config.activate.on-profile", "spring.profiles"];
const PLATFORM: &str = "spring.config.activate.on-cloud-platform";

/// Whether this part of a file counts while the profiles `active` are.
pub fn applies(root: &Node, active: &[&str]) -> bool {
    let leaves = root.leaves();
    let wanted: Vec<String> = CONDITIONS.iter().flat_map(|key| list(&leaves, key)).collect();
    list(&leaves, PLATFORM).is_empty()
        && (wanted.is_empty() || wanted.iter().any(|expression| holds(expression, active)))
}

/// The items under `key`, which may be a list or a text with commas, in any of Spring's spellings.
pub fn list(leaves: &[(String, &Node)], key: &str) -> Vec<String> {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    let is_wanted =
        |found: &str| letters(found.split('[').next().unwrap_or(found)).eq(letters(key));
    let texts = leaves.iter().filter(|(found, _)| is_wanted(found)).filter_map(|(_, it)| it.text());
    let items =
        texts.flat_map(|it| it.split(',').map(|it| it.trim().to_owned()).collect::<Vec<_>>());
    items.filter(|item| !item.is_empty()).collect()
}

/// Reads an expression such as `prod & !(eu | us)`.
fn holds(expression: &str, active: &[&str]) -> bool {
    let spaced: String = expression
        .chars()
        .flat_map(|c| if "()&|!".contains(c) { vec![' ', c, ' '] } else { vec![c] })
        .collect();
    group(&mut spaced.split_whitespace(), active, 0)
}

fn group<'a>(words: &mut impl Iterator<Item = &'a str>, active: &[&str], depth: usize) -> bool {
    let (mut result, mut is_and, mut is_negated) = (false, false, false);
    while let Some(word) = words.next() {
        let value = match word {
            ")" => break,
            "&" | "|" => {
                is_and = word == "&";
                continue;
            }
            "!" => {
                is_negated = !is_negated;
                continue;
            }
            "(" => depth < MAX_DEPTH && group(words, active, depth + 1),
            profile => active.contains(&profile),
        };
        let value = value != std::mem::take(&mut is_negated);
        result = if is_and { result && value } else { result || value };
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_combine_profiles() {
        for (expression, expected) in [
            ("prod", true),
            ("!prod", false),
            ("dev | eu", true),
            ("prod & dev", false),
            ("prod&!(dev | us)", true),
            ("(prod & us) | dev", false),
        ] {
            assert_eq!(holds(expression, &["prod", "eu"]), expected, "{expression}");
        }
    }
}
