//! A request's head as bytes. They come from URLs and headers, which cannot hold a line end.

use http::{HeaderValue, Method, Request};
use http_body::Body;

/// The head for this host, and then `body`. The target comes in parts, and the request must have
/// no hop-by-hop header.
pub fn encode_head(
    request: &Request<impl Body>,
    target: &[&str],
    host: &HeaderValue,
    body: &[u8],
) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512 + body.len());
    write_head(request, target, host.as_bytes(), |part| {
        bytes.extend_from_slice(part)
    });
    bytes.extend_from_slice(body);
    bytes
}

pub struct HeadSize {
    /// Of the request line.
    pub line: usize,
    pub whole: usize,
}

/// The size of the head that `encode_head` would give for a host of this length.
pub fn head_size(request: &Request<impl Body>, target: &[&str], host: usize) -> HeadSize {
    let target_length: usize = target.iter().map(|part| part.len()).sum();
    let line = request.method().as_str().len() + " ".len() + target_length + " HTTP/1.1".len();
    let mut whole = host;
    write_head(request, target, b"", |part| whole += part.len());
    HeadSize { line, whole }
}

fn write_head(
    request: &Request<impl Body>,
    target: &[&str],
    host: &[u8],
    mut write: impl FnMut(&[u8]),
) {
    let mut write_all = |parts: &[&[u8]]| parts.iter().for_each(|part| write(part));
    write_all(&[request.method().as_str().as_bytes(), b" "]);
    target
        .iter()
        .filter(|part| !part.is_empty())
        .for_each(|part| write_all(&[part.as_bytes()]));
    write_all(&[b" HTTP/1.1\r\nhost: ", host]);
    for (name, value) in request.headers() {
        write_all(&[b"\r\n", name.as_ref(), b": ", value.as_bytes()]);
    }
    match request.body().size_hint().exact() {
        None => write_all(&[b"\r\ntransfer-encoding: chunked"]),
        Some(0) if matches!(*request.method(), Method::GET | Method::HEAD) => {}
        Some(length) => write_all(&[
            b"\r\ncontent-length: ",
            itoa::Buffer::new().format(length).as_bytes(),
        ]),
    }
    write_all(&[b"\r\n\r\n"]);
}
