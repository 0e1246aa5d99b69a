//! Compression of responses.

use std::io;

use async_compression::Level;
use async_compression::tokio::bufread::GzipEncoder;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use libdeflater::{CompressionLvl, Compressor};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::service::body::{Body, Response};
use crate::service::failure::MaybeSent;

pub const ENCODER_MEMORY: usize = 512 * 1024;
/// A smaller body fits one packet as it is.
const SMALLEST: u64 = 1024;

pub fn is_accepted(headers: &HeaderMap) -> bool {
    let codings = headers
        .get_all(ACCEPT_ENCODING)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(','));
    codings
        .map(|coding| coding.split_once(';').unwrap_or((coding, "")))
        .any(|(name, weight)| {
            name.trim().eq_ignore_ascii_case("gzip")
                && weight.trim().get(2..).and_then(|q| q.parse().ok()) != Some(0.0)
        })
}

pub fn is_worthwhile(response: &Response) -> bool {
    let kind = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default();
    response.status() == StatusCode::OK
        && response
            .body()
            .size_hint()
            .exact()
            .is_none_or(|size| size >= SMALLEST)
        && !response.headers().contains_key(CONTENT_ENCODING)
        && (!kind.starts_with("image/") || kind.starts_with("image/svg"))
}

pub fn label(headers: &mut HeaderMap) {
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    headers.append(VARY, HeaderValue::from_static("accept-encoding"));
}

/// At the fastest level, since this runs on a thread that other clients share. A pause in the body
/// flushes.
pub fn stream(body: Body) -> Body {
    let plain = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let pieces =
        ReaderStream::with_capacity(GzipEncoder::with_quality(plain, Level::Fastest), 32 * 1024);
    Body::stream(
        Bytes::new(),
        StreamBody::new(
            pieces
                .map_ok(Frame::data)
                .map_err(|_| MaybeSent::CUT_OFF.into()),
        ),
    )
}

/// Takes some 30 ms for a megabyte.
pub fn thoroughly(plain: &[u8]) -> Vec<u8> {
    let mut encoder = Compressor::new(CompressionLvl::new(9).unwrap_or_default());
    let mut compressed = vec![0; encoder.gzip_compress_bound(plain.len())];
    let size = encoder
        .gzip_compress(plain, &mut compressed)
        .expect("the bound is enough");
    compressed.truncate(size);
    compressed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_must_be_named_and_not_ruled_out() {
        for (line, expected) in [
            ("gzip", true),
            ("br, GZip ; q=0.5", true),
            ("gzip;q=0", false),
            ("gzip; Q=0.000", false),
            ("br", false),
            ("", false),
        ] {
            assert_eq!(
                is_accepted(&HeaderMap::from_iter([(
                    ACCEPT_ENCODING,
                    line.parse().unwrap()
                )])),
                expected,
                "{line}"
            );
        }
    }
}
