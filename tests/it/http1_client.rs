//! Holds the gateway's reading of a cluster's response against hyper's, on seeded generated
//! responses.

use bytes::{Bytes, BytesMut};
use flink_rest_gateway::net::http1::{Framing, ResponseHead, Step};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The status, the `x` headers and the body.
type Reading = (u16, Vec<Vec<u8>>, Vec<u8>);

fn reading(status: http::StatusCode, headers: &http::HeaderMap, body: &[u8]) -> Reading {
    (
        status.as_u16(),
        headers
            .get_all("x")
            .iter()
            .map(|value| value.as_bytes().into())
            .collect(),
        body.into(),
    )
}

/// The connection closes after `wire`.
fn ours(wire: &[u8], is_head: bool) -> Option<Reading> {
    let mut bytes = Bytes::copy_from_slice(wire);
    let mut heads =
        std::iter::from_fn(|| ResponseHead::take(&mut bytes, is_head, |_| true).ok()?);
    let mut head = heads.find(|head| !head.status.is_informational())?;
    let mut buffer = BytesMut::from(bytes);
    let mut body = Vec::new();
    loop {
        match head.framing.step(&mut buffer).ok()? {
            Step::Data(data) => body.extend_from_slice(&data),
            Step::NeedsMore if head.framing != Framing::UntilClose => return None,
            _ => return Some(reading(head.status, &head.headers, &body)),
        }
    }
}

fn hypers(wire: &[u8], is_head: bool) -> Option<Reading> {
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let wire = wire.to_vec();
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(async {
            tokio::spawn(async move { far.read_u8().await.and(far.write_all(&wire).await) });
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(near))
                    .await
                    .ok()?;
            tokio::spawn(connection);
            let request = http::Request::builder()
                .method(if is_head { "HEAD" } else { "GET" })
                .body(Empty::<Bytes>::new());
            let (head, body) = sender
                .send_request(request.unwrap())
                .await
                .ok()?
                .into_parts();
            Some(reading(
                head.status,
                &head.headers,
                &body.collect().await.ok()?.to_bytes(),
            ))
        })
}

/// A valid response, in any of the ways to frame one.
fn response() -> impl Strategy<Value = Vec<u8>> {
    let start = (
        select(&["", "HTTP/1.1 100 Continue\r\n\r\n"][..]),
        select(&[200, 202, 204, 304, 404, 500][..]),
    );
    let headers = prop::collection::vec("(x|X|connection|y): ?(close|keep-alive|a, b|é|)", 0..3);
    let chunks = prop::collection::vec(
        ("[0a\r\n{]{1,20}", select(&["", ";ext", ";a=\"b\""][..])),
        0..4,
    );
    (start, headers, chunks, 0..5, "(t: u\r\n)?").prop_map(
        |((interim, status), headers, chunks, framing, trailer)| {
            let plain: String = chunks.iter().map(|(data, _)| data.as_str()).collect();
            let framed: String = chunks
                .iter()
                .map(|(data, ext)| format!("{:x}{ext}\r\n{data}\r\n", data.len()))
                .collect();
            let length = format!("Content-Length: {}\r\n", plain.len());
            let (framing, body) = match framing {
                0 => (String::new(), plain),
                1 => (length, plain),
                2 => (length.repeat(2), plain),
                3 => (
                    "transfer-encoding: Chunked\r\n".into(),
                    format!("{framed}0\r\n{trailer}\r\n"),
                ),
                _ => (
                    length + "transfer-encoding: chunked\r\n",
                    format!("{framed}000\r\n\r\n"),
                ),
            };
            let headers: String = headers
                .iter()
                .map(|header| format!("{header}\r\n"))
                .collect();
            format!("{interim}HTTP/1.1 {status} Any\r\n{headers}{framing}\r\n{body}").into_bytes()
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn both_read_a_valid_response_alike_wherever_it_is_cut_off(wire in response(), cut in any::<Index>(), is_head: bool) {
        prop_assert!(ours(&wire, is_head).is_some());
        for wire in [&wire[..], &wire[..cut.index(wire.len())]] {
            prop_assert_eq!(ours(wire, is_head), hypers(wire, is_head), "{}", wire.escape_ascii());
        }
    }

    /// Ours may refuse more, such as a transfer coding that it never asked for.
    #[test]
    fn a_damaged_response_is_refused_or_read_as_hyper_reads_it(mut wire in response(), at in any::<Index>(), byte in select(&b"0f9 ,;:+-\t\r\n\0"[..])) {
        *at.get_mut(&mut wire) = byte;
        if let Some(ours) = ours(&wire, false) {
            prop_assert_eq!(Some(ours), hypers(&wire, false), "{}", wire.escape_ascii());
        }
    }
}
