//! Seeded property tests of the project's own parsers, and the inputs that fuzzing has found.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{flink_routes, invariants};

/// A real route, with some characters encoded once or twice and some oddities put in.
fn spelling() -> impl Strategy<Value = String> {
    const ODD: [&str; 12] = [
        "/", "//", "/..", "/.", "%3F", "%3F.js", ".js", ";a", "%2F", "%252F", "/v1", "/assets",
    ];
    let routes: Vec<_> = flink_routes()
        .into_iter()
        .map(|(_, path, _)| path)
        .collect();
    (
        select(routes),
        prop::collection::vec((any::<prop::sample::Index>(), 0..ODD.len() + 6), 0..4),
    )
        .prop_map(|(path, edits)| {
            let mut parts: Vec<_> = path
                .chars()
                .map(String::from)
                .chain([String::new()])
                .collect();
            for (at, edit) in edits {
                let part = at.get_mut(&mut parts);
                *part = match ODD.get(edit) {
                    Some(odd) => format!("{odd}{part}"),
                    None => part
                        .bytes()
                        .map(|byte| format!("%{}{byte:02x}", "25".repeat(edit % 3)))
                        .collect(),
                };
            }
            parts.concat()
        })
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_spelling_of_a_path_means_more_to_flink_than_to_the_gateway(path in spelling()) {
        invariants::path(&path);
    }

    #[test]
    fn no_foreign_host_reaches_the_fleet(host in r"(\[|::1|\]|localhost|127\.0\.0\.1|a|-rest|\.|svc|:|80|É|\.flink\.example\.com){0,6}", path in "/(clusters|/|a|é|%){0,5}") {
        invariants::host(&host, &path);
    }

    #[test]
    fn an_id_reads_back_as_it_was_written(id in "[+ -]?[0-9a-gA-F]{31,33}") {
        invariants::job_id(&id);
    }

    #[test]
    fn an_accepted_url_can_be_called(url in r"(http://)?(jm|\[::1\]|:|8081|/|\\|%|é|#|\^|\||<|`){0,6}") {
        invariants::url(&url);
    }

    #[test]
    fn a_chunked_response_is_whole_with_its_last_byte_and_not_before(chunks in prop::collection::vec("[0a\r\n]{1,20}", 0..4), trailer in "(x: y\r\n)?", piece in 1..40usize) {
        let framed: String = chunks.iter().map(|chunk| format!("{:X};ext\r\n{chunk}\r\n", chunk.len())).collect();
        let wire = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{framed}0\r\n{trailer}\r\n").into_bytes();
        prop_assert_eq!(invariants::read_response(&wire, piece), Some((200, chunks.concat().into_bytes())));
        prop_assert_eq!(invariants::read_response(&wire[..wire.len() - piece], piece), None);
    }

    #[test]
    fn a_damaged_job_list_is_refused_or_read_back_whole(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut list = include_bytes!("../data/2.3.0-jobs-overview.json").to_vec();
        *at.get_mut(&mut list) = byte;
        invariants::job_list(&list);
    }
}

/// Inputs that once broke an invariant.
const FINDINGS: [&str; 1] = ["[[-rest /"];

#[test]
fn what_was_found_stays_mended() {
    FINDINGS
        .iter()
        .for_each(|input| invariants::all(input.as_bytes()));
}

#[test]
fn a_response_whose_end_is_in_doubt_is_refused() {
    for rest in [
        "content-length: 2\r\ncontent-length: 1\r\n\r\n{}",
        "content-length: +2\r\n\r\n{}",
        "transfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "transfer-encoding: chunked\r\n\r\n\r\n\r\n",
        "transfer-encoding: chunked\r\n\r\n1\r\n{}\r\n0\r\n\r\n",
        "transfer-encoding: chunked\r\n\r\n10000000000000000\r\n\r\n",
    ] {
        assert_eq!(
            invariants::read_response(format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes(), 100),
            None,
            "{rest}"
        );
    }
}
