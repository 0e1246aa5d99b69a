//! Which content each cluster last sent for a large file of its UI, so that it need only say that it has not changed.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use http::header::{CONTENT_TYPE, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;

use super::compressed_files::File;
use crate::flink::ClusterName;

const MOST_FILES: usize = 4096;
const LONGEST_TEXT: usize = 64;

/// A cluster, and a path on it.
pub(super) type Place = (ClusterName, Box<str>);

#[derive(Default)]
pub(super) struct LastSent(Mutex<HashMap<Place, Version<Weak<File>>>>);

pub(super) struct Version<C = Bytes> {
    pub modified: HeaderValue,
    pub content_type: HeaderValue,
    pub compressed: C,
}

impl LastSent {
    pub fn get(&self, place: &Place) -> Option<Version> {
        let versions = self.0.lock();
        let Version {
            modified,
            content_type,
            compressed,
        } = versions.get(place)?;
        let compressed = compressed.upgrade()?.compressed()?;
        Some(Version {
            modified: modified.clone(),
            content_type: content_type.clone(),
            compressed,
        })
    }

    pub fn insert(&self, place: Place, headers: &HeaderMap, file: &Arc<File>) {
        // Copies, since a header shares the buffer that it came in.
        let copy = |name| {
            let value = headers
                .get(name)
                .filter(|value| value.len() <= LONGEST_TEXT)?;
            HeaderValue::from_bytes(value.as_bytes()).ok()
        };
        let (Some(modified), Some(content_type), ..=LONGEST_TEXT) =
            (copy(LAST_MODIFIED), copy(CONTENT_TYPE), place.1.len())
        else {
            return;
        };
        let mut versions = self.0.lock();
        if versions.len() >= MOST_FILES {
            versions.clear();
        }
        versions.insert(
            place,
            Version {
                modified,
                content_type,
                compressed: Arc::downgrade(file),
            },
        );
    }
}
