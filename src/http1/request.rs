//! A request's head as bytes. They come from types that cannot hold a line end.

use std::io::Write;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::{is_for_one_hop, lists};

/// All of the head but `host`, which depends on the replica.
pub struct RequestHead {
    bytes: Vec<u8>,
    line: usize,
    /// Up to here are the bytes on which the answer may depend.
    meaning: usize,
    /// Up to here are those that stay for a second attempt.
    fixed: usize,
    pub is_head: bool,
    pub is_chunked: bool,
}

impl RequestHead {
    /// `target` is the parts of a valid path and query. `length` is the body's, if it is known.
    pub fn new(
        method: &Method,
        target: &[&str],
        headers: &HeaderMap,
        forwards: impl Fn(&HeaderName) -> bool,
        length: Option<u64>,
    ) -> Self {
        let mut this = Self {
            bytes: Vec::with_capacity(512),
            line: 0,
            meaning: 0,
            fixed: 0,
            is_head: method == Method::HEAD,
            is_chunked: length.is_none(),
        };
        for part in [method.as_str(), " "].iter().chain(target) {
            this.bytes.extend_from_slice(part.as_bytes());
        }
        this.bytes.extend_from_slice(b" HTTP/1.1\r\n");
        this.line = this.bytes.len() - 2;

        let (mut declared, mut names_more, mut traced) = (false, false, false);
        for (name, value) in headers {
            declared |= name == CONTENT_LENGTH;
            names_more |= name == CONNECTION && !matches!(value.as_bytes(), b"close" | b"keep-alive");
            traced |= is_for_tracing(name);
        }
        let is_named =
            |name: &HeaderName| headers.get_all(CONNECTION).iter().any(|value| lists(value.as_bytes(), name.as_str()));
        let forwarded = || {
            headers.iter().filter(|(name, _)| {
                *name != HOST && !is_for_one_hop(name) && forwards(name) && !(names_more && is_named(name))
            })
        };
        forwarded().filter(|(name, _)| !is_for_tracing(name)).for_each(|(name, value)| this.add(name, value));
        match length {
            None => this.bytes.extend_from_slice(b"transfer-encoding: chunked\r\n"),
            Some(0) if !declared => {}
            Some(length) => write!(this.bytes, "content-length: {length}\r\n").expect("a vector takes any write"),
        }
        (this.meaning, this.fixed) = (this.bytes.len(), this.bytes.len());
        if traced {
            forwarded().filter(|(name, _)| is_for_tracing(name)).for_each(|(name, value)| this.add(name, value));
        }
        this
    }

    pub fn add(&mut self, name: &HeaderName, value: &HeaderValue) {
        for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
            self.bytes.extend_from_slice(part);
        }
        self.fixed = self.bytes.len();
    }

    pub fn target(&self) -> &str {
        str::from_utf8(&self.bytes[..self.line]).ok().and_then(|line| line.split(' ').nth(1)).unwrap_or("/")
    }

    pub fn line_length(&self) -> usize {
        self.line
    }

    /// On the wire, with a host name of this length.
    pub fn length(&self, host: usize) -> usize {
        self.fixed + "host: \r\n\r\n".len() + host
    }

    /// Two heads with the same meaning get the same answer.
    pub fn meaning(&self) -> &[u8] {
        &self.bytes[..self.meaning]
    }

    /// The bytes to send to this host, with the start of the body.
    pub fn for_host(&mut self, host: &HeaderValue, body: &[u8]) -> &[u8] {
        self.bytes.truncate(self.fixed);
        for part in [b"host: ", host.as_bytes(), b"\r\n\r\n", body] {
            self.bytes.extend_from_slice(part);
        }
        &self.bytes
    }
}

fn is_for_tracing(name: &HeaderName) -> bool {
    matches!(name.as_str(), "x-request-id" | "traceparent")
}
