//! Turns YAML into a `Config`, going on after each error to find the next.

use std::collections::HashMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use serde_saphyr::Spanned;

use super::problems::Key;
use super::tree::Tree;
use super::{Config, Problems};

const MOST_PROBLEMS: usize = 100;

pub(super) fn parse(text: &str, problems: &mut Problems) -> Config {
    let config = read(text, problems);
    if !problems.is_empty() {
        name_invisible_characters(text, problems);
    }
    config
}

/// Text copied from a web page brings spaces that YAML takes for letters, and its own errors then mislead.
fn name_invisible_characters(text: &str, problems: &mut Problems) {
    for (number, line) in (1..).zip(text.lines()) {
        let code = line.split_once('#').map_or(line, |(code, _comment)| code);
        let mut unquoted = code.split(['"', '\'']).step_by(2).flat_map(str::chars);
        if let Some(found) = unquoted.find(|c| is_invisible(*c)) {
            let kind = if matches!(found, '\u{a0}' | '\u{202f}') {
                "a no-break space"
            } else {
                "an invisible character"
            };
            let fix = "type a plain space in its place, or remove it";
            problems.explain_line(
                number,
                format!("has {kind} (U+{:04X}); {fix}", u32::from(found)),
            );
        }
    }
}

fn is_invisible(c: char) -> bool {
    !c.is_ascii() && c.is_whitespace()
        || matches!(
            c,
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'
        )
}

fn read(text: &str, problems: &mut Problems) -> Config {
    // Snippets would copy the file's lines into the log.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut tree = match serde_saphyr::from_str_with_options::<Node>(text, options) {
        Ok(node) => node.into_value(&mut Key::new(), problems),
        Err(error) => {
            let line = error.location().map(|location| location.line());
            problems.add_syntax(line, error);
            return Config::default();
        }
    };
    // Serde stops at its first error, so cut the bad part out and read again.
    let mut last_cut = Key::new();
    while problems.len() < MOST_PROBLEMS {
        let error = match serde_path_to_error::deserialize::<_, Config>(Tree(&tree)) {
            Ok(config) => return config,
            Err(error) => error,
        };
        let key: Key = error.path().iter().map(segment_name).collect();
        let message = error.into_inner().to_string();
        let removed = remove(&mut tree, &key);
        let was_blank = removed == Some(Value::Object(Map::new()));
        let empty_list = was_blank && message.ends_with("expected a sequence");
        let follows_from_a_cut = message.starts_with("missing field")
            && last_cut.len() > key.len()
            && last_cut.starts_with(&key);
        if !empty_list && !follows_from_a_cut {
            problems.add_at(key.clone(), reword(&message, was_blank));
        }
        if removed.is_none() {
            break;
        }
        renumber_after(&key, &tree, &mut problems.lines);
        last_cut = key;
    }
    Config::default()
}

fn segment_name(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => index.to_string(),
        other => other.to_string(),
    }
}

fn at<'a>(tree: &'a mut Value, key: &[String]) -> Option<&'a mut Value> {
    key.iter().try_fold(tree, |node, step| match node {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        other => other.get_mut(step),
    })
}

fn remove(tree: &mut Value, key: &[String]) -> Option<Value> {
    let (last, parent) = key.split_last()?;
    match at(tree, parent)? {
        Value::Object(section) => section.shift_remove(last),
        Value::Array(items) => last
            .parse()
            .ok()
            .filter(|index| *index < items.len())
            .map(|index| items.remove(index)),
        _ => None,
    }
}

/// When a list's item was cut, the ones after it move up, and their lines with them.
fn renumber_after(cut: &[String], tree: &Value, lines: &mut HashMap<Key, u64>) {
    let Some((Ok(index), list)) = cut
        .split_last()
        .map(|(last, list)| (last.parse::<usize>(), list))
    else {
        return;
    };
    if !tree
        .pointer(&format!("/{}", list.join("/")))
        .is_some_and(Value::is_array)
    {
        return;
    }
    let moved = |(mut key, line): (Key, u64)| {
        let position = key
            .strip_prefix(list)
            .and_then(|rest| rest.first()?.parse::<usize>().ok());
        match position {
            Some(position) if position == index => return None,
            Some(position) if position > index => key[list.len()] = (position - 1).to_string(),
            _ => {}
        }
        Some((key, line))
    };
    *lines = lines.drain().filter_map(moved).collect();
}

/// Serde's words in the file's terms, and without the value, which may be a pasted secret.
fn reword(message: &str, was_blank: bool) -> String {
    if let Some(rest) = message.strip_prefix("unknown field") {
        return format!("unknown key{rest}");
    }
    if let Some(rest) = message.strip_prefix("missing field") {
        return format!("needs the key{rest}");
    }
    if was_blank {
        return "needs a value".into();
    }
    match message.rsplit_once(", expected ") {
        Some((_, wanted)) if wanted.starts_with("struct ") || wanted == "a map" => {
            "needs keys with values under it".into()
        }
        Some((_, "a sequence")) => "needs a list".into(),
        Some((_, "a nonzero u16")) => "needs a port from 1 to 65535".into(),
        Some((_, "a boolean")) => "needs true or false".into(),
        Some((_, wanted)) => format!("needs {wanted}"),
        None => message.into(),
    }
}

/// A YAML tree that remembers where each key and item stood.
enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Section(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_value(self, key: &mut Key, problems: &mut Problems) -> Value {
        let mut child = |name: String, line: u64, node: Node| {
            key.push(name);
            problems.lines.insert(key.clone(), line);
            // Where any name is allowed, as under `namespaces`, it would silently be another name.
            if key.last().is_some_and(|name| name.contains(is_invisible)) {
                problems.add_at(key.clone(), "has an invisible character; remove it".into());
            }
            let value = node.into_value(key, problems);
            key.pop();
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, item)| child(index.to_string(), item.referenced.line(), item.value))
                .collect(),
            Self::Section(entries) => (entries.into_iter())
                .map(|(name, node)| {
                    (
                        name.value.clone(),
                        child(name.value, name.referenced.line(), node),
                    )
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    /// A key with nothing after it is an empty section, so that a bare `kubernetes:` turns discovery on.
    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Section(Vec::new()))
    }

    fn visit_none<E: serde::de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Section)
    }
}
