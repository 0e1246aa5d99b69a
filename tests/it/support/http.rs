//! Just enough HTTP/1.1 to see exactly what is on the wire.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

/// Of a longer body, only the length is kept.
const KEPT: usize = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
    pub length: usize,
}

impl Message {
    pub fn read_head(from: &mut impl BufRead) -> io::Result<Self> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if from.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(Self {
            head,
            ..Self::default()
        })
    }

    pub fn read_body(&mut self, from: &mut impl BufRead) -> io::Result<()> {
        if self.header("transfer-encoding").is_none() {
            return self.take(
                from,
                self.header("content-length")
                    .map_or(0, |length| length.parse().unwrap()),
            );
        }
        loop {
            let mut line = String::new();
            from.read_line(&mut line)?;
            let size = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            self.take(from, size)?;
            from.read_exact(&mut [0; 2])?;
            if size == 0 {
                return Ok(());
            }
        }
    }

    fn take(&mut self, from: &mut impl BufRead, count: usize) -> io::Result<()> {
        let mut part = from.take(count as u64);
        let taken = if self.length + count <= KEPT {
            io::copy(&mut part, &mut self.body)
        } else {
            io::copy(&mut part, &mut io::sink())
        };
        self.length += count;
        if taken? == count as u64 {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    fn word(&self, index: usize) -> &str {
        self.head.split(' ').nth(index).unwrap()
    }

    pub fn method(&self) -> &str {
        self.word(0)
    }

    pub fn target(&self) -> &str {
        self.word(1)
    }

    pub fn status(&self) -> u16 {
        self.word(1).parse().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self
            .head
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(':'));
        fields
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    /// The cluster that responded.
    #[track_caller]
    pub fn cluster(&self) -> &str {
        self.header("x-flink-gateway-cluster")
            .unwrap_or_else(|| panic!("{}", self.text()))
    }

    /// The body, which must be compressed.
    #[track_caller]
    pub fn unzipped(&self) -> String {
        assert_eq!(
            (self.header("content-encoding"), self.header("vary")),
            (Some("gzip"), Some("accept-encoding"))
        );
        io::read_to_string(flate2::read::GzDecoder::new(&self.body[..])).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.head, self.text()))
    }

    /// Checks the status, the reason and the one shape that Flink's clients take for an error;
    /// gives the text.
    #[track_caller]
    pub fn refusal(&self, status: u16, reason: &str) -> String {
        assert_eq!(
            (self.status(), self.header("x-flink-gateway-error")),
            (status, Some(reason)),
            "{}",
            self.text()
        );
        assert!(
            self.header("content-type")
                .unwrap()
                .starts_with("application/json")
        );
        let json = self.json();
        assert_eq!(
            json.as_object().unwrap().keys().collect::<Vec<_>>(),
            ["errors"]
        );
        json["errors"][0].as_str().unwrap().into()
    }
}

/// `line` is a method and a target. `headers` are whole lines; without a Host, it is `localhost`.
pub fn request(line: &str, headers: &[&str], body: &str) -> String {
    let mut text = format!("{line} HTTP/1.1\r\n");
    if !headers.iter().any(|header| header.starts_with("host:")) {
        text += "host: localhost\r\n";
    }
    if !body.is_empty() {
        text += &format!("content-length: {}\r\n", body.len());
    }
    headers
        .iter()
        .fold(text, |text, header| text + header + "\r\n")
        + "\r\n"
        + body
}

pub struct Client<S = TcpStream>(pub BufReader<S>);

impl Client {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }
}

impl<S: Read + Write> Client<S> {
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn read(&mut self) -> io::Result<Message> {
        let mut message = Message::read_head(&mut self.0)?;
        message.read_body(&mut self.0)?;
        Ok(message)
    }

    #[track_caller]
    pub fn response(&mut self) -> Message {
        self.read().unwrap()
    }

    pub fn exchange(&mut self, request: &str) -> io::Result<Message> {
        self.write(request)?;
        self.read()
    }

    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().map_or_else(
            |error| error.kind() == io::ErrorKind::ConnectionReset,
            <[u8]>::is_empty,
        )
    }
}
