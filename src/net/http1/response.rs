//! The head of a response.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use httparse::{ParserConfig, Status};

use super::framing::Framing;
use super::syntax::{Malformed, is_for_one_hop, lists};

const MOST_HEADERS: usize = 100;
const LARGEST_HEAD: usize = 64 * 1024;

pub struct ResponseHead {
    pub status: StatusCode,
    /// Without those for one hop.
    pub headers: HeaderMap,
    pub framing: Framing,
    pub is_keep_alive: bool,
}

impl ResponseHead {
    /// Takes the head off the front of `bytes`, or gives `None` if more of it is to come.
    /// `to_head` says that the request's method was HEAD. Only the headers that are `wanted` are
    /// kept.
    pub fn take(
        bytes: &mut Bytes,
        to_head: bool,
        wanted: impl Fn(&HeaderName) -> bool,
    ) -> Result<Option<Self>, Malformed> {
        let mut fields = [const { MaybeUninit::uninit() }; MOST_HEADERS];
        let mut parsed = httparse::Response::new(&mut []);
        let size = match ParserConfig::default().parse_response_with_uninit_headers(
            &mut parsed,
            bytes,
            &mut fields,
        ) {
            Ok(Status::Complete(size)) => size,
            Ok(Status::Partial) if bytes.len() < LARGEST_HEAD => return Ok(None),
            _ => return Err(Malformed),
        };
        let status = parsed
            .code
            .and_then(|code| StatusCode::from_u16(code).ok())
            .ok_or(Malformed)?;
        let has_no_body =
            to_head || status.is_informational() || matches!(status.as_u16(), 204 | 304);

        // With room for those that the gateway adds.
        let mut headers = HeaderMap::with_capacity(parsed.headers.len() + 1);
        let mut length = None;
        let mut chunked = false;
        let mut connection: Option<&[u8]> = None;
        for field in &*parsed.headers {
            let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Malformed)?;
            if name == CONTENT_LENGTH {
                let declared = str::from_utf8(field.value)
                    .ok()
                    .filter(|text| !text.starts_with('+'))
                    .and_then(|text| text.parse::<u64>().ok())
                    .ok_or(Malformed)?;
                if *length.get_or_insert(declared) != declared {
                    return Err(Malformed);
                }
            } else if name == TRANSFER_ENCODING {
                // No other coding was asked for, and HTTP/1.0 has none.
                if std::mem::replace(&mut chunked, true)
                    || parsed.version == Some(0)
                    || !field.value.eq_ignore_ascii_case(b"chunked")
                {
                    return Err(Malformed);
                }
            } else if name == CONNECTION {
                connection = connection
                    .filter(|earlier| lists(earlier, "close"))
                    .or(Some(field.value));
            } else if !is_for_one_hop(&name) && wanted(&name) {
                headers.append(
                    name,
                    HeaderValue::from_maybe_shared(bytes.slice_ref(field.value))
                        .map_err(|_| Malformed)?,
                );
            }
        }
        let is_keep_alive = match connection {
            Some(b"keep-alive") => true,
            Some(value) => {
                let named: Vec<_> = headers
                    .keys()
                    .filter(|name| lists(value, name.as_str()))
                    .cloned()
                    .collect();
                for name in named {
                    headers.remove(name);
                }
                !lists(value, "close") && (parsed.version == Some(1) || lists(value, "keep-alive"))
            }
            // Flink closes after some errors and 304s, and says so only by leaving out
            // `connection: keep-alive`.
            None => {
                parsed.version == Some(1)
                    && status.as_u16() < 400
                    && status != StatusCode::NOT_MODIFIED
            }
        };
        let framing = match length {
            _ if has_no_body => Framing::Length(0),
            _ if chunked => Framing::ChunkSize,
            Some(length) => Framing::Length(length),
            None => Framing::UntilClose,
        };
        if to_head && let Some(length) = length {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        let is_keep_alive =
            is_keep_alive && framing != Framing::UntilClose && !(chunked && length.is_some());
        bytes::Buf::advance(bytes, size);
        Ok(Some(Self {
            status,
            headers,
            framing,
            is_keep_alive,
        }))
    }
}
