//! The labels of a cluster, which say whose it is. Tenants choose them, so they are bounded.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// In order of key, and cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Arc<[(Box<str>, Box<str>)]>);

impl Labels {
    pub const MOST: usize = 32;
    pub const LONGEST_KEY: usize = 128;
    /// As in Kubernetes.
    pub const LONGEST_VALUE: usize = 63;

    /// The first value of a key wins. Pairs that are too long or too many are left out.
    pub fn of<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let mut labels = BTreeMap::<Box<str>, Box<str>>::new();
        for (key, value) in pairs {
            let key = key.as_ref();
            let value = value.as_ref();
            let fits = key.len() <= Self::LONGEST_KEY && value.len() <= Self::LONGEST_VALUE;
            if fits && labels.len() < Self::MOST {
                labels.entry(key.into()).or_insert_with(|| value.into());
            }
        }
        Self(labels.into_iter().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        let (_, value) = self.iter().find(|(key, _)| *key == wanted)?;
        Some(value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::<String, String>::deserialize(deserializer).map(Self::of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_wins_and_what_is_too_long_or_too_many_is_left_out() {
        let long = "x".repeat(200);
        let first = [("team", "a"), ("team", "b"), ("k", &long), (&long, "v")];
        let first = first.map(|(key, value)| (key.to_string(), value));
        let labels = Labels::of(
            first
                .into_iter()
                .chain((0..99).map(|n| (n.to_string(), ""))),
        );
        assert_eq!(labels.get("team"), Some("a"));
        assert_eq!(labels.get("k").or(labels.get(&long)), None);
        assert_eq!(labels.iter().count(), Labels::MOST);
    }
}
