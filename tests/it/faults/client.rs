//! A client that makes marked requests, checks each response, and now and then leaves early.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::RwLock;

use super::seed::{Purpose, body_for, dice};
use crate::support::{Client, Message, request};

const READS: [(&str, &str); 2] = [("GET", "jobs/overview"), ("GET", "jobmanager/log")];
const CHANGES: [(&str, &str); 4] = [
    ("POST", "jars/x/run"),
    ("PATCH", "jobs/x"),
    ("GET", "jobs/x/yarn-cancel"),
    ("POST", "jars/upload"),
];

#[derive(Debug)]
pub struct Attempt {
    pub mark: u64,
    pub is_change: bool,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Status(u16),
    /// The connection broke before the response was whole.
    Dropped,
    /// The client left without waiting, perhaps in the middle of its request.
    Abandoned,
}

pub struct Caller<'a> {
    entrance: &'a RwLock<SocketAddr>,
    cluster_suffix: &'static str,
    connection: Option<Client>,
}

impl<'a> Caller<'a> {
    pub fn new(entrance: &'a RwLock<SocketAddr>, cluster_suffix: &'static str) -> Self {
        Self {
            entrance,
            cluster_suffix,
            connection: None,
        }
    }

    pub fn attempt(&mut self, mark: u64) -> Attempt {
        let mut dice = dice(mark, Purpose::Request);
        let is_change = dice.u8(..3) > 0;
        let calls: &[_] = if is_change { &CHANGES } else { &READS };
        let (method, path) = calls[dice.usize(..calls.len())];
        let cluster = format!("c{}{}", dice.u8(..3), self.cluster_suffix);
        let line = format!("{method} /clusters/{cluster}/{path}?mark={mark}");
        let is_last = dice.u8(..10) == 0;
        let headers: &[_] = if is_last { &["connection: close"] } else { &[] };
        let body = match dice.u8(..10) {
            0 if path == "jars/upload" => "x".repeat(100_000),
            0..5 => String::new(),
            _ => "{}".into(),
        };
        let text = request(&line, headers, &body);

        let outcome = match dice.u8(..100) {
            0 => self.send_and_leave(&text),
            1 => self.send_and_leave(&text[..dice.usize(..text.len())]),
            _ => match self.exchange(mark, &text, is_last) {
                Some(response) => check(mark, is_change, &response),
                None => Outcome::Dropped,
            },
        };
        Attempt {
            mark,
            is_change,
            outcome,
        }
    }

    fn connect(&mut self) -> Option<Client> {
        self.connection
            .take()
            .or_else(|| Client::connect(*self.entrance.read().unwrap()).ok())
    }

    fn send_and_leave(&mut self, text: &str) -> Outcome {
        if let Some(mut client) = self.connect() {
            let _ = client.write(text);
        }
        Outcome::Abandoned
    }

    fn exchange(&mut self, mark: u64, text: &str, is_last: bool) -> Option<Message> {
        let mut client = self.connect()?;
        match client.exchange(text) {
            Ok(response) => {
                if !is_last && response.header("connection").is_none() {
                    self.connection = Some(client);
                }
                Some(response)
            }
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::WouldBlock, "request {mark} hung");
                None
            }
        }
    }
}

fn check(mark: u64, is_change: bool, response: &Message) -> Outcome {
    let status = response.status();
    match status {
        200 => assert!(
            response.text() == body_for(mark),
            "request {mark} got another's response, or part of its own: {:.200}",
            response.text()
        ),
        502 | 504 if !is_change => panic!("read {mark} got {status}"),
        502..=504 => {
            let reason = response.header("x-flink-gateway-error").unwrap();
            response.refusal(status, reason);
        }
        _ => panic!("request {mark} got {status}: {}", response.text()),
    }
    Outcome::Status(status)
}
