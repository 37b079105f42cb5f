use serde_json::{Value, json};

use super::*;

fn value(format: Format, text: &str) -> Value {
    format.values(&[text], "prod").unwrap_or_else(|flaw| panic!("{flaw:?} in {text:?}")).to_value()
}

fn overlay(format: Format, base: &str, own: &str) -> String {
    format.overlay(base.as_bytes(), own.as_bytes()).unwrap()
}

fn refusal(format: Format, text: &[u8]) -> Flaw {
    format.parse(text).map_or_else(|flaw| flaw, |mut document| document.slips.remove(0))
}

#[test]
fn files_as_people_save_them_give_the_same_values() {
    for (format, clean, untidy) in [
        (Format::Properties, "name=商店\nempty=\n", "# C:\\users\n\n\tname = 商店  \n! x\nempty"),
        (Format::Yaml, "name: 商店\nempty: ''\n", "# 注释\n---\nname:\t商店  # x\n\nempty: \"\""),
        (Format::Toml, "name='商店'\nempty=''\n", "# 注释\n\n\tname = \"商店\" # x\nempty = \"\""),
        (
            Format::Json,
            r#"{"name":"商店","empty":""}"#,
            "{\n\t\"name\": \"商店\", // x\n\"empty\": \"\",}",
        ),
    ] {
        let windows = format!("\u{feff}{}", untidy.replace('\n', "\r\n"));
        for text in [clean, untidy, &windows] {
            assert_eq!(value(format, text), json!({"name": "商店", "empty": ""}), "{text:?}");
        }
    }
    assert_eq!(value(Format::Toml, "s = \"\"\"\r\nx\r\ny\\r\\n\"\"\""), json!({"s": "x\ny\r\n"}));
}

#[test]
fn keys_that_look_like_another_encoding_are_written_whole() {
    for key in ["\u{feff}a", "a\0"] {
        let text = properties::write([(key.to_owned(), "1".to_owned())]);
        assert_eq!(value(Format::Properties, &text), json!({key: "1"}));
    }
}

#[test]
fn an_overlay_that_only_looks_like_a_new_part_gets_one() {
    let base = "a: 1\n---\nb: 2\n";
    assert_eq!(overlay(Format::Yaml, base, "---b: 3\n"), format!("{base}---\n---b: 3\n"));
    assert_eq!(
        overlay(Format::Yaml, base, " # c\n---\nb: 3\n"),
        format!("{base} # c\n---\nb: 3\n")
    );
}

#[test]
fn faults_have_their_line_and_a_remedy() {
    let dots = format!("a=1\n{}a=1", "a.".repeat(200_000));
    let faults: [(Format, &[u8], &str); 18] = [
        (Format::Properties, b"a=1\nb=\\u12", "four hex digits"),
        (Format::Properties, b"a=1\ncity=M\xfcnchen", "--encoding"),
        (Format::Properties, b"a=1\na=2", "on line 1"),
        (Format::Properties, b"\na\0=\0b\0", "save the file as UTF-8"),
        (Format::Properties, "\nname＝商店".as_bytes(), "write `=`"),
        (Format::Properties, "\nname： 商店".as_bytes(), "write `=`"),
        (Format::Properties, dots.as_bytes(), "fewer dots"),
        (Format::Yaml, b"a: 1\na: 2\n", "remove one"),
        (Format::Yaml, b"a: 1\nb: c: d\n", "mapping"),
        (Format::Yaml, b"a: 1\n\tb: 2\n", "use spaces"),
        (Format::Yaml, b"\naccount: 12345678901234567890123", "in quotes"),
        (Format::Yaml, b"\nversion: @project.version@", "in quotes"),
        (Format::Yaml, b"\ncommit: 123e456", "in quotes"),
        (Format::Yaml, "db:\n  port:\u{a0}5432\n".as_bytes(), "no-break space (U+00A0)"),
        (Format::Yaml, "db:\n\u{a0}\u{a0}port: 5432\n".as_bytes(), "no-break space (U+00A0)"),
        (Format::Toml, "a = 1\nport\u{a0}= 1\n".as_bytes(), "no-break space (U+00A0)"),
        (Format::Toml, b"a = 1\r\nb = \r\n", ""),
        (Format::Json, b"{\n\"a\": yes}", "double quotes"),
    ];
    for (format, text, remedy) in faults {
        let flaw = refusal(format, text);
        assert!(flaw.line == Some(2) && flaw.message.contains(remedy), "{remedy:?}: {flaw:?}");
    }
    assert_eq!(value(Format::Properties, "名：称 = 甲：乙"), json!({"名：称": "甲：乙"}));
}

#[test]
fn deep_nesting_and_swelling_aliases_are_refused() {
    for depth in [MAX_DEPTH + 1, 70, 500, 50_000] {
        let list = "[".repeat(depth) + &"]".repeat(depth);
        assert!(Format::Json.parse(list.as_bytes()).is_err());
        assert!(Format::Yaml.parse(list.as_bytes()).is_err());
        assert!(Format::Toml.parse(format!("a = {list}").as_bytes()).is_err());
        assert!(Format::Toml.parse(format!("{}a = 1", "a.".repeat(depth)).as_bytes()).is_err());
    }
    let tower = format!("{}a = {{", "a.".repeat(70)).repeat(70) + &"}".repeat(70);
    assert!(Format::Toml.parse(tower.as_bytes()).is_err());
    let level = |n| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    let text = "a0: &a0 x\n".to_owned() + &(0..12).map(level).collect::<String>();
    assert!(refusal(Format::Yaml, text.as_bytes()).message.contains("expand too far"));
}

#[test]
fn properties_are_read_as_java_reads_them() {
    let text = "a b\nc:d=e\nlong = x, \\\n   y\n#no\\\nk\\=1=\\u5546\\ud83d\\ude00\rs=x\\  \n\
                \\\n# comment\n \\\n\n\\\nnext=1\nend=z\\";
    let expected = json!({
        "a": "b", "c": "d=e", "long": "x, y", "k=1": "商😀", "s": "x ", "next": "1", "end": "z",
    });
    assert_eq!(value(Format::Properties, text), expected);
    let warnings = Format::Properties.parse(b"a=1\nprefix=Order \n").unwrap().warnings;
    assert!(matches!(&warnings[..], [Flaw { line: Some(2), .. }]), "{warnings:?}");
}

#[test]
fn yaml_has_the_types_of_version_1_2() {
    let text = "a: no\nb: 0755\nc: 1.10\nd: ~\ne:\nf: !!str 1\ng: -\nh: 0x1F\ni: 1.2.3\nj: true\n";
    let text = text.replace("g: -", "g: --x") + "404: [-1, '2', 1e3]";
    let expected = json!({
        "a": "no", "b": "0755", "c": 1.1, "d": null, "e": null, "f": "1", "g": "--x", "h": 31,
        "i": "1.2.3", "j": true, "404": [-1, "2", 1000.0],
    });
    assert_eq!(value(Format::Yaml, &text), expected);
}

#[test]
fn an_overlay_is_written_into_the_text_beneath_it() {
    use Format::{Json, Properties, Toml, Yaml};
    for (format, base, own, expected) in [
        (
            Yaml,
            "# c\na: no\nb: 0755 # d\nc: 1.10",
            "z: on",
            "# c\na: no\nb: 0755 # d\nc: 1.10\nz: on",
        ),
        (
            Yaml,
            "r:\n  a: 1 # x\n  all: /**\n",
            "r:\n    new: [1,\n      2]\n    all: /*\n    a: 2",
            "r:\n  a: 2 # x\n  new: [1,\n    2]\n  all: /*\n",
        ),
        (
            Yaml,
            "db: {host: a, pool: 5}",
            "db:\n  pool: 20\n  x: a,b",
            "db: {host: a, pool: 20, x: \"a,b\"}",
        ),
        (
            Yaml,
            "a:\nb: |\n  x\n# c\nl:\n- 1\n- 2\nz: 1\n",
            "a:\n  k: v\nb: y\nl: [3]",
            "a:\n  k: v\nb: y\n# c\nl: [3]\nz: 1\n",
        ),
        (Yaml, "a: 1 # c\r\n", "b: |\n  x\n  y\nc:\n", "a: 1 # c\r\nb: |\r\n  x\r\n  y\r\nc:\r\n"),
        (Yaml, "# only a comment\n", "a: 1", "# only a comment\na: 1\n"),
        (Yaml, "a: {b: 1}", "a:\n  b: http://h/?q\n  c: :x", "a: {b: \"http://h/?q\", c: \":x\"}"),
        (Yaml, "t: |+\n  hi\n\n# c", "z: 1", "t: |+\n  hi\n\nz: 1\n# c"),
        (Yaml, "a: 1", "%TAG !e! tag:e,1:\n---\nb: !e!t x", "a: 1\nb: !<tag:e,1:t> x"),
        (Yaml, "a: 1", "# nothing yet", "a: 1"),
        (
            Yaml,
            "d: &d {x: 1} # c\np:\n  <<: *d\n  y: 2\nq: *d\n",
            "p: {x: 3}\nq: {z: no}",
            "d: &d {x: 1} # c\np:\n  <<: *d\n  x: 3\n  y: 2\nq:\n  x: 1\n  z: no\n",
        ),
        (
            Yaml,
            "d: &d {x: no, y: 'a'}\nq: *d\n",
            "d: {x: 3}",
            "d:\n  x: 3\n  y: 'a'\nq:\n  x: no\n  y: 'a'\n",
        ),
        (Yaml, "db.url: old\n", "db:\n  url: new\n", "db.url: new\ndb:\n  url: new\n"),
        (Yaml, "a: 1\n---\nb: 2", "a: 3\n", "a: 1\n---\nb: 2\n---\na: 3\n"),
        (
            Json,
            "{\n\t\"z\": 1.10, // c\n\t\"a\": {} // d\n}\n",
            r#"{"a": {"k": 1e3}, "n": [1]}"#,
            "{\n\t\"z\": 1.10, // c\n\t\"a\": {\"k\": 1e3}, // d\n\t\"n\": [1]\n}\n",
        ),
        (
            Properties,
            "# c\nz : \\u5546\nb = 1\nl=a,\\\n b\n",
            "b=2\nl=c\nk\\ 1=x",
            "# c\nz : \\u5546\nb = 2\nl=c\nk\\ 1=x\n",
        ),
        (Properties, "\u{feff}a=1\r\n", "b=2\n", "\u{feff}a=1\r\nb=2\r\n"),
        (
            Toml,
            "z = 0x1F # c\n\n[db]\nhost = 'a' # d\n\n[b]\nat = 2026-01-02\n",
            "db.host = 'b'\ndb.pool = 1_0\n[n]\nk = 1\n",
            "z = 0x1F # c\n\n[db]\nhost = 'b' # d\npool = 1_0\n\n[b]\nat = 2026-01-02\n[n]\nk = 1\n",
        ),
    ] {
        assert_eq!(overlay(format, base, own), expected, "{base:?} under {own:?}");
    }
}

#[test]
fn the_parts_of_a_file_count_for_their_profiles() {
    let yaml = "a: all\n---\nspring.config.activate.on-profile: prod\na: prod\n---\n\
                spring: {config: {activate: {on-profile: [dev]}}}\na: dev\n---\n";
    assert_eq!(value(Format::Yaml, yaml)["a"], "prod");
    let properties = "a=all\n#---\nspring.config.activate.on-profile=!prod\na=other\n";
    assert_eq!(value(Format::Properties, properties), json!({"a": "all"}));
}

/// Random files. A key's name ends in the mark of its file unless both files may have it.
struct Writer {
    random: fastrand::Rng,
    format: Format,
    mark: &'static str,
    step: usize,
}

impl Writer {
    fn scalar(&mut self) -> &'static str {
        let spellings: &[&str] = match self.format {
            Format::Yaml => &[
                "no",
                "0755",
                "1.10",
                "2024-01-01",
                "'it''s'",
                "\"\\u5546\"",
                "a b",
                "~",
                "[1, on]",
                "!!str 1",
            ],
            Format::Json => &["1.10", "1E3", "null", "\"\\u5546\"", "[1.0, true]", "[]"],
            Format::Toml => &["1.10", "0x1F", "1_000", "'a\\b'", "2024-01-01", "[1, 2]"],
            _ => &["no", "\\u5546", "a\\ ", "", "x=y", "1.10", "#z"],
        };
        spellings[self.random.usize(..spellings.len())]
    }

    fn table(&mut self, path: &str, depth: usize) -> String {
        let mut keys = ["z", "a", "m", "b", "y"].map(str::to_owned).to_vec();
        keys.extend(["p", "q"].map(|key| format!("{key}{}", self.mark)));
        self.random.shuffle(&mut keys);
        keys.truncate(self.random.usize(1..6));
        let (pad, mark) = (" ".repeat(depth * self.step), self.mark);
        let (mut lines, mut sections) = (Vec::new(), String::new());
        for key in keys {
            let (path, scalar) = (format!("{path}{key}"), self.scalar());
            let inner = (depth < 3 && self.random.u8(..3) == 0)
                .then(|| self.table(&format!("{path}."), depth + 1));
            lines.push(match (self.format, inner) {
                (Format::Yaml, Some(inner)) => format!("{pad}{key}:\n{inner}"),
                (Format::Yaml, None) if self.random.u8(..8) == 0 => {
                    format!("{pad}{key}: |\n{pad}  one\n\n{pad}   two\n")
                }
                (Format::Yaml, None) => format!("{pad}{key}:  {scalar} # {mark}\n"),
                (Format::Json, inner) => {
                    format!("\n{pad} \"{key}\" : {}", inner.as_deref().unwrap_or(scalar))
                }
                (Format::Toml, Some(inner)) => {
                    sections += &format!("\n[{path}]\n{inner}");
                    continue;
                }
                (Format::Toml, None) => format!("{pad}{key}  = {scalar} # {mark}\n"),
                (_, Some(inner)) => inner,
                (_, None) => format!("# {mark}\n{pad}{path} = {scalar}\n"),
            });
        }
        match self.format {
            Format::Json => format!("{{ /* {mark} */{}\n{pad}}}", lines.join(",")),
            _ => lines.concat() + &sections,
        }
    }

    fn file(format: Format, seed: u64, mark: &'static str) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        let (step, is_windows) = (random.usize(1..5), random.bool());
        let text = Self { random, format, mark, step }.table("", 0);
        if is_windows { text.replace('\n', "\r\n") } else { text }
    }
}

const STRUCTURED: [Format; 4] = [Format::Yaml, Format::Json, Format::Toml, Format::Properties];

#[test]
fn a_file_under_an_overlay_that_changes_nothing_comes_back_byte_for_byte() {
    for (format, seed) in STRUCTURED.into_iter().flat_map(|it| (0..100).map(move |n| (it, n))) {
        let base = Writer::file(format, seed, "base");
        for own in [&*base, if format == Format::Json { "{}" } else { "" }] {
            assert_eq!(overlay(format, &base, own), base, "{format:?}, seed {seed}");
        }
    }
}

#[test]
fn an_overlay_changes_only_what_it_names() {
    for (format, seed) in STRUCTURED.into_iter().flat_map(|it| (0..300).map(move |n| (it, n))) {
        let (base, own) = (Writer::file(format, seed, "base"), Writer::file(format, !seed, "own"));
        let text = overlay(format, &base, &own);
        let context = format!("seed {seed}:\n{base}\n=== under\n{own}\n=== gave\n{text}");
        let roots = [&base, &own, &text].map(|text| format.values(&[text], "").expect(&context));
        let [base, own, merged] = roots.each_ref().map(Node::leaves);
        let is_within = |a: &str, b: &str| {
            let rest = a.strip_prefix(b).filter(|_| format != Format::Properties);
            a == b || rest.is_some_and(|rest| rest.starts_with(['.', '[']))
        };
        let is_named = |key: &str| {
            let stem = |key: &str| key.split('[').next().unwrap().to_owned();
            own.iter().any(|(it, _)| is_within(key, &stem(it)) || is_within(it, &stem(key)))
        };
        let line = |node: &Node| {
            let line = node.place.source.lines().nth(node.place.line() - 1).unwrap();
            line.trim_end_matches(',').to_owned()
        };
        let untouched = |leaves: &[(String, &Node)]| -> Vec<(String, String)> {
            let leaves = leaves.iter().filter(|(key, _)| !is_named(key));
            leaves.map(|(key, node)| (key.clone(), line(node))).collect()
        };
        assert_eq!(untouched(&merged), untouched(&base), "{context}");
        assert!(own.iter().all(|leaf| merged.contains(leaf)), "{context}");
        assert_eq!(merged.len(), own.len() + untouched(&base).len(), "{context}");
    }
}

#[test]
fn whatever_parses_can_be_overlaid_and_reads_back() {
    let scraps = [
        "", "\n", " ", "\t", "商", "#", ":", "- ", "? ", ",", "\\", "\"", "'", "{", "}", "[", "]",
        ".", "&x ", "*x", "<<: ", "!t ", "|+", ">", "{}", "\r", "=", "//", "\n---\n", "{a: , b}",
    ];
    let mut checked = 0;
    for (format, seed) in STRUCTURED.into_iter().flat_map(|it| (0..400).map(move |n| (it, n))) {
        let mut random = fastrand::Rng::with_seed(seed);
        let [base, own] = [seed, !seed].map(|seed| {
            let mut text = Writer::file(format, seed, "");
            for _ in 0..random.usize(..3) {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                let end = text.floor_char_boundary(start + random.usize(..4));
                text.replace_range(start..end, scraps[random.usize(..scraps.len())]);
            }
            text
        });
        let Ok(merged) = format.values(&[&base, &own], "") else { continue };
        let text = overlay(format, &base, &own);
        let read = format.values(&[&text], "").map(|root| root.to_value());
        assert_eq!(read, Ok(merged.to_value()), "{base:?} under {own:?} gave {text:?}");
        checked += 1;
    }
    assert!(checked > 500, "only {checked} pairs parsed");
}
