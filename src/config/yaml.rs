//! Turns YAML into a `Config`, going on after each error to find the next.

use std::sync::Arc;

use serde_path_to_error::Segment;

use super::deserializer::NodeDeserializer;
use super::document::{Key, Node};
use super::file::Config;
use super::problems::Problems;

/// Each error costs one more pass over the file, so their number is bounded.
const MOST_PROBLEMS: usize = 100;

pub(super) fn parse(text: &str, problems: &mut Problems) -> Config {
    problems.text = text.into();
    let config = match Node::parse(text) {
        Ok(mut root) => {
            refuse_invisible_keys(&root, &mut Key::new(), problems);
            let config = deserialize(&mut root, problems);
            problems.document = Arc::new(root);
            config
        }
        Err(error) => {
            let line = error.location().map(|location| location.line());
            problems.add_syntax(line, error);
            Config::default()
        }
    };
    if !problems.is_empty() {
        name_invisible_characters(text, problems);
    }
    config
}

/// Where any name is allowed, as under `namespaces`, such a key would silently be another name.
fn refuse_invisible_keys(section: &Node, key: &mut Key, problems: &mut Problems) {
    for (name, node) in section.entries() {
        key.push(name.into());
        if name.contains(is_invisible) {
            let message = "has an invisible character; remove it".into();
            problems.add_at(Some(node.line), key.clone(), message);
        }
        refuse_invisible_keys(node, key, problems);
        key.pop();
    }
}

/// Text copied from a web page brings spaces that YAML takes for letters, and the parser's errors
/// then mislead.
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

/// Serde stops at its first error, so this cuts the bad value out and reads again.
fn deserialize(root: &mut Node, problems: &mut Problems) -> Config {
    let mut last_cut = Key::new();
    while problems.len() < MOST_PROBLEMS {
        let error = match serde_path_to_error::deserialize(NodeDeserializer(root)) {
            Ok(config) => return config,
            Err(error) => error,
        };
        let key: Key = error.path().iter().map(segment_name).collect();
        let message = error.into_inner().to_string();
        let follows_from_a_cut = message.starts_with("missing field")
            && last_cut.len() > key.len()
            && last_cut.starts_with(&key);
        if !follows_from_a_cut {
            let is_blank = root.get(&key).is_some_and(Node::is_blank);
            let line = root.nearest_line(&key);
            problems.add_at(line, key.clone(), reword(&message, is_blank));
        }
        if !root.cut(&key) {
            break;
        }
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

/// Serde's words in the file's terms, and without the value, which may be a pasted secret.
fn reword(message: &str, is_blank: bool) -> String {
    if let Some(rest) = message.strip_prefix("unknown field") {
        return format!("unknown key{rest}");
    }
    if let Some(rest) = message.strip_prefix("missing field") {
        return format!("needs the key{rest}");
    }
    if is_blank {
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
