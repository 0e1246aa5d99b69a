//! Validated names and ids: the only text from outside that may appear in an error or a label.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A cluster's name, safe as it is in a path, a host name, a header and a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct ClusterName(Arc<str>);

impl ClusterName {
    /// Room for a Service name, a dot and a namespace.
    const MAX_LENGTH: usize = 127;

    pub fn is_valid(name: &str) -> bool {
        let edge = |b: &u8| b.is_ascii_lowercase() || b.is_ascii_digit();
        name.len() <= Self::MAX_LENGTH
            && name.as_bytes().split(|&b| b == b'.').all(|part| {
                part.first().is_some_and(edge)
                    && part.last().is_some_and(edge)
                    && part.iter().all(|b| edge(b) || matches!(b, b'-' | b'_'))
            })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0.rsplit_once('.').map(|(_, namespace)| namespace)
    }
}

impl FromStr for ClusterName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::is_valid(name).then(|| Self(name.into())).ok_or(
            "a cluster name has up to 127 lowercase letters, digits, '-', '_' and '.', \
             and each part starts and ends with a letter or digit",
        )
    }
}

impl Borrow<str> for ClusterName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The id of a job or of an application: 32 hex digits in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobId(u128);

impl JobId {
    pub const DIGITS: usize = 32;

    pub fn parse(text: &str) -> Option<Self> {
        // `from_str_radix` alone would take a sign too.
        if text.len() != Self::DIGITS || text.starts_with('+') {
            return None;
        }
        u128::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("an id has 32 hex digits"))
    }
}
