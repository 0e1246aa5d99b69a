//! Just enough of a browser to sign in: cookies by host, and redirects. Real Chromium is in `tests/e2e`.

use std::collections::HashMap;
use std::net::SocketAddr;

use url::{Position, Url};

use super::{Client, Gateway, Message, request};

#[derive(Clone)]
pub struct Browser {
    /// Every host name leads to these, in turn.
    replicas: Vec<SocketAddr>,
    /// By host, the oldest first.
    pub cookies: HashMap<String, Vec<(String, String)>>,
    pub url: Url,
    /// Every address that it has asked for.
    pub history: Vec<Url>,
}

impl Browser {
    pub fn at(replicas: &[&Gateway]) -> Self {
        let replicas = replicas.iter().map(|gateway| gateway.address).collect();
        Self {
            replicas,
            cookies: HashMap::new(),
            url: "http://localhost/".parse().unwrap(),
            history: Vec::new(),
        }
    }

    pub fn open(&mut self, url: &str) -> Message {
        self.navigate("GET", url, "")
    }

    pub fn submit(&mut self, url: &str, form: &[(&str, &str)]) -> Message {
        self.navigate("POST", url, &serde_urlencoded::to_string(form).unwrap())
    }

    /// As a page's script would, on its own origin.
    pub fn fetch(&mut self, method: &str, url: &str) -> Message {
        self.send(method, &self.url.join(url).unwrap(), "empty", "")
    }

    /// Empty if nobody.
    pub fn who_at(&mut self, host: &str) -> String {
        self.fetch("GET", &format!("http://{host}/whoami")).json()["subject"]
            .as_str()
            .unwrap_or_default()
            .into()
    }

    /// Sends the first form of the page that it has just opened.
    pub fn submit_page(&mut self, page: &Message, more: &[(&str, &str)]) -> Message {
        let fields = ["to", "host", "state"].map(|name| {
            (
                name,
                attribute_after(page, &format!("name=\"{name}\" value=")).unwrap(),
            )
        });
        let fields: Vec<_> = fields
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .chain(more.iter().copied())
            .collect();
        self.submit("login", &fields)
    }

    fn navigate(&mut self, method: &str, url: &str, body: &str) -> Message {
        self.url = self.url.join(url).unwrap();
        assert!(self.history.len() < 2000, "a loop at {}", self.url);
        let response = self.send(method, &self.url.clone(), "document", body);
        let next = response.header("location").map(String::from);
        match next.or_else(|| attribute_after(&response, "id=\"next\" href=")) {
            Some(next) => self.open(&next),
            None => response,
        }
    }

    fn send(&mut self, method: &str, url: &Url, kind: &str, body: &str) -> Message {
        self.history.push(url.clone());
        let jar = self
            .cookies
            .entry(url.host_str().unwrap().into())
            .or_default();
        let pairs: Vec<_> = jar
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let headers = [
            &format!("host: {}", url.authority()),
            &format!("cookie: other=1; {}", pairs.join("; ")),
            &format!("sec-fetch-dest: {kind}"),
            "sec-fetch-site: same-origin",
            "user-agent: Mozilla/5.0",
            "accept-language: en",
        ];
        self.replicas.rotate_left(1);
        // The stand-in provider has a loopback address of its own.
        let provider = url
            .authority()
            .parse()
            .ok()
            .filter(|_| url.path() == "/authorize");
        let line = format!(
            "{method} {}",
            &url[Position::BeforePath..Position::AfterQuery]
        );
        let mut client = Client::connect(provider.unwrap_or(self.replicas[0])).unwrap();
        let response = client.exchange(&request(&line, &headers, body)).unwrap();
        for line in response
            .head
            .lines()
            .filter_map(|line| line.strip_prefix("set-cookie: "))
        {
            let (pair, attributes) = line.split_once(';').unwrap();
            assert!(
                pair.len() <= 4096
                    && attributes.contains("HttpOnly")
                    && !attributes.contains("Domain"),
                "{line}"
            );
            let (name, value) = pair.split_once('=').unwrap();
            jar.retain(|(known, _)| known != name);
            jar.extend((!attributes.contains("Max-Age=0;")).then(|| (name.into(), value.into())));
        }
        response
    }
}

fn attribute_after(page: &Message, start: &str) -> Option<String> {
    Some(
        page.text()
            .split_once(start)?
            .1
            .split('"')
            .nth(1)?
            .replace("&#38;", "&"),
    )
}
