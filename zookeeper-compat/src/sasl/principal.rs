//! ZooKeeper's rules for turning a Kerberos principal into a name in ACLs.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 1 << 20;

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let rule =
        r"^(?:DEFAULT|RULE:\[(\d+):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?)\s*";
    Regex::new(rule).expect("it is well formed")
});
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$([0-9]*)").expect("it is well formed"));

/// How `service/host@REALM` is shortened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortening {
    /// What stands in place of `service`.
    pub rules: Rules,
    /// Whether `/host` is left out.
    pub removes_host: bool,
    /// Whether `@REALM` is left out.
    pub removes_realm: bool,
}

impl Shortening {
    /// A principal that no rule covers stays whole, so that it cannot pass for another realm's.
    pub fn apply(&self, principal: &str, default_realm: &str) -> String {
        self.shorten(principal, default_realm).unwrap_or_else(|| principal.to_owned())
    }

    fn shorten(&self, principal: &str, default_realm: &str) -> Option<String> {
        let (name, realm) = principal.split_once('@')?;
        let parts: Vec<&str> = [realm].into_iter().chain(name.split('/')).collect();
        if parts.len() > 3 || realm.contains(['/', '@']) || principal.contains('\\') {
            return None;
        }
        let short = self.rules.rules.iter().find_map(|rule| rule.apply(&parts, default_realm));
        let mut short = short.filter(|short| !short.is_empty() && !short.contains(['/', '@']))?;
        if let Some(host) = parts.get(2).filter(|_| !self.removes_host) {
            short = format!("{short}/{host}");
        }
        Some(if self.removes_realm { short } else { format!("{short}@{realm}") })
    }
}

/// The value of `security.auth_to_local`. The first rule that fits counts.
#[derive(Clone, Debug)]
pub struct Rules {
    text: String,
    rules: Vec<Rule>,
}

impl Default for Rules {
    fn default() -> Self {
        Self { text: "DEFAULT".to_owned(), rules: vec![Rule::Default] }
    }
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Rules {}

impl FromStr for Rules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let parts = RULE.captures(rest);
            let Some((rule, parts)) = parts.and_then(|parts| Some((Rule::new(&parts)?, parts)))
            else {
                return Err(format!(
                    "{rest:?} is no rule; write DEFAULT, or RULE:[N:FORMAT](PATTERN)s/FROM/TO/ with \
                     patterns that do not look ahead or back"
                ));
            };
            rules.push(rule);
            rest = &rest[parts[0].len()..];
        }
        Ok(Self { text: text.to_owned(), rules })
    }
}

#[derive(Clone, Debug)]
enum Rule {
    /// The first part of any principal of the default realm.
    Default,
    /// `replace` is a pattern, what takes its place, and how often; zero is every time.
    Format {
        parts: usize,
        format: String,
        only: Option<Regex>,
        replace: Option<(Regex, String, usize)>,
    },
}

impl Rule {
    fn new(rule: &Captures<'_>) -> Option<Self> {
        let Some(parts) = rule.get(1) else { return Some(Self::Default) };
        let (parts, format): (usize, _) = (parts.as_str().parse().ok()?, rule[2].to_owned());
        let is_in_range = |it: Captures<'_>| it[1].parse().is_ok_and(|index: usize| index <= parts);
        let compile =
            |text: &str| RegexBuilder::new(text).size_limit(MAX_PATTERN_BYTES).build().ok();
        let only = match rule.get(3) {
            Some(pattern) => Some(compile(&format!("^(?:{})$", pattern.as_str()))?),
            None => None,
        };
        let replace = match rule.get(4) {
            Some(from) => {
                Some((compile(from.as_str())?, rule[5].to_owned(), rule.get(6).is_none().into()))
            }
            None => None,
        };
        let is_sound = PARAMETER.captures_iter(&format).all(is_in_range);
        is_sound.then_some(Self::Format { parts, format, only, replace })
    }

    /// `found` is the realm and then the principal's parts.
    fn apply(&self, found: &[&str], default_realm: &str) -> Option<String> {
        let Self::Format { parts, format, only, replace } = self else {
            return (found[0] == default_realm).then(|| found[1].to_owned());
        };
        if *parts != found.len() - 1 {
            return None;
        }
        let base =
            PARAMETER.replace_all(format, |it: &Captures<'_>| found[it[1].parse().unwrap_or(0)]);
        if only.as_ref().is_some_and(|only| !only.is_match(&base)) {
            return None;
        }
        Some(match replace {
            Some((from, to, times)) => from.replacen(&base, *times, to.as_str()).into_owned(),
            None => base.into_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const RULES: &str = "RULE:[1:$1@$0](.*@PARTNER)s/@.*/-guest/ RULE:[2:$1.$2](db.*)s/\\./-/g\n\
        RULE:[1:$1@$0](.*@WHOLE) DEFAULT";

    fn shortening(rules: &str, removes_host: bool, removes_realm: bool) -> Shortening {
        Shortening { rules: rules.parse().unwrap(), removes_host, removes_realm }
    }

    #[test]
    fn the_host_and_the_realm_go_only_when_asked_and_only_at_home() {
        for (removes_host, removes_realm, name) in [
            (false, false, "kafka/a.example@HOME"),
            (true, false, "kafka@HOME"),
            (false, true, "kafka/a.example"),
            (true, true, "kafka"),
        ] {
            let shortening = shortening("DEFAULT", removes_host, removes_realm);
            assert_eq!(shortening.apply("kafka/a.example@HOME", "HOME"), name);
            for whole in
                ["kafka/a.example@AWAY", "kafka/a/b@HOME", "kafka\\@HOME@AWAY", "a\\/b@HOME"]
            {
                assert_eq!(shortening.apply(whole, "HOME"), whole);
            }
        }
    }

    #[test]
    fn the_first_rule_that_fits_counts() {
        let shortening = shortening(RULES, true, true);
        for (principal, name) in [
            ("ann@PARTNER", "ann-guest"),
            ("db/a.example@AWAY", "db-a-example"),
            ("mydb/a@HOME", "mydb"),
            ("ann@WHOLE", "ann@WHOLE"),
        ] {
            assert_eq!(shortening.apply(principal, "HOME"), name);
        }
        for bad in ["default", "RULE:[1:$2]", "RULE:[1:$]", "RULE:[1:$1](*)", "DEFAULT x"] {
            assert!(bad.parse::<Rules>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn mangled_rules_never_give_an_empty_name(
            (at, byte) in (0..RULES.len(), prop::sample::select(&b"$09[]()/*:"[..])),
            principal in "(ann|db)(/[a.@]{0,3})?@(HOME|PARTNER)",
        ) {
            let mut text = RULES.as_bytes().to_vec();
            text[at] = byte;
            if let Ok(rules) = str::from_utf8(&text).unwrap().parse() {
                let shortening = Shortening { rules, removes_host: true, removes_realm: true };
                prop_assert!(!shortening.apply(&principal, "HOME").is_empty());
            }
        }
    }
}
