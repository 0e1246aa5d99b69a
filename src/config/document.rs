//! A parsed YAML file, in which every key and list item remembers its line.

use std::fmt;
use std::ops::RangeInclusive;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

/// The steps from the top of the file to a value. A list item's step is its index.
pub(super) type Key = Vec<String>;

#[derive(Debug, Default)]
pub(super) struct Node {
    /// Of its key, or of its place in a list.
    pub line: u64,
    pub content: Content,
    /// It has an error, and is hidden from serde.
    is_cut: bool,
}

#[derive(Debug)]
pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// Sorted by name, for lookups. A map would take several times the memory.
    Section(Vec<(String, Node)>),
}

/// A key with nothing after it is an empty section, so that a bare `kubernetes:` turns discovery
/// on.
impl Default for Content {
    fn default() -> Self {
        Self::Section(Vec::new())
    }
}

impl Node {
    pub fn parse(text: &str) -> Result<Self, serde_saphyr::Error> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            // Snippets would copy the file's lines into the log.
            with_snippet: false,
            // Hundreds of clusters may share one anchor. The limit on events still bounds what
            // aliases expand to.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        serde_saphyr::from_str_with_options(text, options).map(|content| Self::at(0, content))
    }

    fn at(line: u64, content: Content) -> Self {
        Self {
            line,
            content,
            is_cut: false,
        }
    }

    /// The keys of a section that were not cut, with their values.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = match &self.content {
            Content::Section(entries) => &entries[..],
            _ => &[],
        };
        entries
            .iter()
            .filter(|(_, node)| !node.is_cut)
            .map(|(name, node)| (name.as_str(), node))
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.content, Content::Section(_)) && self.entries().next().is_none()
    }

    /// Also those that were cut.
    pub fn children(&self) -> Vec<&Self> {
        match &self.content {
            Content::Scalar(_) => Vec::new(),
            Content::List(items) => items.iter().collect(),
            Content::Section(entries) => entries.iter().map(|(_, node)| node).collect(),
        }
    }

    fn position_of(&self, step: &str) -> Option<usize> {
        match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => step.parse().ok().filter(|index| *index < items.len()),
            Content::Section(entries) => entries
                .binary_search_by(|(name, _)| name.as_str().cmp(step))
                .ok(),
        }
    }

    fn child(&self, step: &str) -> Option<&Self> {
        let position = self.position_of(step)?;
        match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => Some(&items[position]),
            Content::Section(entries) => Some(&entries[position].1),
        }
    }

    pub fn get(&self, key: &[impl AsRef<str>]) -> Option<&Self> {
        key.iter()
            .try_fold(self, |node, step| node.child(step.as_ref()))
    }

    /// The line of this key or, if it is missing, that of the nearest section above it.
    pub fn nearest_line(&self, key: &[String]) -> Option<u64> {
        let nearest = (1..=key.len())
            .rev()
            .find_map(|depth| self.get(&key[..depth]))?;
        Some(nearest.line)
    }

    /// From its own line to that of the last key under it.
    pub fn lines(&self) -> RangeInclusive<u64> {
        let mut first = self.line;
        let mut last = self.line;
        for lines in self.children().into_iter().map(Self::lines) {
            first = first.min(*lines.start());
            last = last.max(*lines.end());
        }
        first..=last
    }

    /// Hides a value from serde, and says whether there was one. The items after a list's item
    /// move up, as they do in the `Config` that is then read.
    pub fn cut(&mut self, key: &[String]) -> bool {
        let Some((step, rest)) = key.split_first() else {
            return false;
        };
        let Some(position) = self.position_of(step) else {
            return false;
        };
        match &mut self.content {
            Content::Scalar(_) => false,
            Content::List(items) if rest.is_empty() => {
                items.remove(position);
                true
            }
            Content::List(items) => items[position].cut(rest),
            Content::Section(entries) if rest.is_empty() => {
                !std::mem::replace(&mut entries[position].1.is_cut, true)
            }
            Content::Section(entries) => entries[position].1.cut(rest),
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! visit_scalar {
    ($method:ident, $type:ty) => {
        fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    };
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalar!(visit_bool, bool);
    visit_scalar!(visit_i64, i64);
    visit_scalar!(visit_u64, u64);
    visit_scalar!(visit_f64, f64);
    visit_scalar!(visit_str, &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::default())
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Spanned<Content>>()? {
            items.push(Node::at(item.referenced.line(), item.value));
        }
        items.shrink_to_fit();
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut section: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((name, content)) = section.next_entry::<Spanned<String>, Content>()? {
            entries.push((name.value, Node::at(name.referenced.line(), content)));
        }
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        entries.shrink_to_fit();
        Ok(Content::Section(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "z: 1\nlist:\n  - a: 1\n    b: 2\n  - a: 3\n";

    fn key(dotted: &str) -> Key {
        dotted.split('.').map(String::from).collect()
    }

    #[test]
    fn a_missing_key_has_the_line_of_its_section() {
        let root = Node::parse(TEXT).unwrap();
        assert_eq!(root.nearest_line(&key("list.0.b")), Some(4));
        assert_eq!(root.nearest_line(&key("list.1.b")), Some(5));
        assert_eq!(root.nearest_line(&key("other")), None);
    }

    #[test]
    fn an_item_moves_up_with_its_lines_when_the_one_before_is_cut() {
        let mut root = Node::parse(TEXT).unwrap();
        assert_eq!(root.get(&key("list.0")).unwrap().lines(), 3..=4);
        assert!(root.cut(&key("list.0")));
        assert_eq!(root.get(&key("list.0")).unwrap().lines(), 5..=5);
    }

    #[test]
    fn many_entries_may_share_an_anchor_but_aliases_cannot_expand_without_end() {
        let entries: String = (0..500)
            .map(|n| format!("c{n}: {{<<: *usual}}\n"))
            .collect();
        let root = Node::parse(&format!("usual: &usual {{a: 1}}\n{entries}")).unwrap();
        assert!(root.get(&key("c499.a")).is_some());

        let mut nested = String::from("l0: &l0 [x]\n");
        for level in 1..10 {
            let items = format!("*l{},", level - 1).repeat(10);
            nested += &format!("l{level}: &l{level} [{items}]\n");
        }
        assert!(Node::parse(&nested).is_err());
    }
}
