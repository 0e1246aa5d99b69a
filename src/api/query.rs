//! The query of the fleet's routes, as checked keys and values.

use crate::service::rejection::{Reason, Rejection};

/// Those of any route, and other words for them.
const KEYS: [&str; 13] = [
    "label",
    "version",
    "job",
    "problem",
    "checkpointing",
    "cluster",
    "state",
    "name",
    "health",
    "q",
    "status",
    "search",
    "namespace",
];
const MOST_PARAMETERS: usize = 64;
const LONGEST_VALUE: usize = 512;
const LONGEST_CLUSTERS: usize = 8 * 1024;

#[derive(Clone, Default)]
pub struct Query(Vec<(&'static str, String)>);

pub fn bad_query(text: String) -> Rejection {
    Rejection::new(400, Reason::BadRequest, text)
}

impl Query {
    /// A mistyped filter must not pass for "everything", but what a chat program adds to a link is
    /// ignored.
    pub fn parse(query: Option<&str>, keys: &[&'static str]) -> Result<Self, Rejection> {
        let given = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        let mut pairs = Vec::new();
        if given.count() > MOST_PARAMETERS {
            return Err(bad_query(format!(
                "the query has over {MOST_PARAMETERS} parameters"
            )));
        }
        for (given, value) in given {
            let key = keys
                .iter()
                .find(|key| **key == given && pairs.iter().all(|(taken, _)| taken != *key));
            let longest = if given == "cluster" {
                LONGEST_CLUSTERS
            } else {
                LONGEST_VALUE
            };
            match key {
                Some(key) if value.len() > longest => {
                    return Err(bad_query(format!("{key} is over {longest} bytes")));
                }
                Some(key) => pairs.push((*key, value.into_owned())),
                None if is_like_a_key(&given) => {
                    return Err(bad_query(format!(
                        "this route takes {}, each at most once",
                        keys.join(", ")
                    )));
                }
                None => {}
            }
        }
        Ok(Self(pairs))
    }

    /// Empty if it was not given.
    pub fn get(&self, key: &str) -> &str {
        self.0
            .iter()
            .find(|(given, _)| *given == key)
            .map_or("", |(_, value)| value.trim())
    }

    /// A relative link to this query with some values changed; an empty one is left out.
    pub fn link_with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self
            .pairs()
            .filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        let pairs = kept
            .chain(changes.iter().copied())
            .filter(|(_, value)| !value.is_empty());
        match url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish()
        {
            query if query.is_empty() => "./".into(),
            query => format!("./?{query}"),
        }
    }

    pub fn with_key_renamed(mut self, old: &str, new: &'static str) -> Self {
        self.0.retain(|(key, _)| *key != new);
        for (key, _) in self.0.iter_mut().filter(|(key, _)| *key == old) {
            *key = new;
        }
        self
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (*key, value.trim()))
            .filter(|(_, value)| !value.is_empty())
    }

    /// The items of a value that is a list, in lower case.
    pub fn items(&self, key: &str) -> impl Iterator<Item = String> {
        self.exact_items(key).map(str::to_lowercase)
    }

    /// The same, in the case in which they were given.
    pub fn exact_items(&self, key: &str) -> impl Iterator<Item = &str> {
        let items = self.get(key).split(',').map(str::trim);
        items.filter(|item| !item.is_empty())
    }
}

fn is_like_a_key(given: &str) -> bool {
    let given = given.trim_end_matches("[]").trim().to_lowercase();
    let is_near = |key: &str| strsim::osa_distance(key, &given) <= (key.len() - 1) / 3;
    given.len() < 16 && KEYS.into_iter().any(is_near)
}
