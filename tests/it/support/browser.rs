//! Just enough of a browser to sign in: cookies by host, redirects, and what the sign-in pages'
//! script does. Real browsers are in `tests/e2e`.

use std::collections::HashMap;
use std::net::SocketAddr;

use url::{Position, Url};

use super::{Client, Gateway, Message, request};

/// One request that a tab is about to make.
#[derive(Clone, Debug)]
pub struct Hop {
    pub method: &'static str,
    pub url: Url,
    pub body: String,
}

impl Hop {
    pub fn get(url: Url) -> Self {
        Self {
            method: "GET",
            url,
            body: String::new(),
        }
    }

    /// Sends the form that `marker` is in the opening tag of, with its hidden fields and `more`.
    pub fn form(at: &Url, page: &Message, marker: &str, more: &[(&str, &str)]) -> Option<Self> {
        let text = page.text();
        let mut forms = text.split("<form ").skip(1);
        let form = forms.find(|form| form.split('>').next().unwrap().contains(marker))?;
        let inputs = form
            .split("</form>")
            .next()
            .unwrap()
            .split("<input type=\"hidden\" ")
            .skip(1);
        let hidden = inputs.map(|input| {
            (
                attribute(input, "name=").unwrap(),
                attribute(input, "value=").unwrap(),
            )
        });
        let typed = more
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        Some(Self {
            method: "POST",
            url: at.join(&attribute(form, "action=").unwrap()).unwrap(),
            body: serde_urlencoded::to_string(hidden.chain(typed).collect::<Vec<_>>()).unwrap(),
        })
    }

    /// Follows the link with this id.
    pub fn link(at: &Url, page: &Message, id: &str) -> Option<Self> {
        let href = attribute(&page.text(), &format!("id=\"{id}\" href="))?;
        Some(Self::get(at.join(&href).unwrap()))
    }

    /// A redirect, or the page that passes by a cluster's origin.
    pub fn after(&self, response: &Message) -> Option<Self> {
        match response.header("location") {
            Some(location) => Some(Self::get(self.url.join(location).unwrap())),
            None => Self::link(&self.url, response, "next"),
        }
    }

    /// The same, or a form that sends itself.
    pub fn by_itself(&self, response: &Message) -> Option<Self> {
        self.after(response)
            .or_else(|| Self::form(&self.url, response, "data-go", &[]))
    }
}

#[derive(Clone)]
pub struct Browser {
    /// Every host name leads to these, in turn.
    replicas: Vec<SocketAddr>,
    /// By host, the oldest first.
    pub cookies: HashMap<String, Vec<(String, String)>>,
    pub url: Url,
    /// Every address that it has asked for.
    pub history: Vec<Url>,
    /// Added to each request, as by a proxy.
    pub headers: Vec<String>,
    /// The size of the largest response head so far.
    pub largest_head: usize,
}

impl Browser {
    pub fn at(replicas: &[&Gateway]) -> Self {
        Self {
            replicas: replicas.iter().map(|gateway| gateway.address).collect(),
            cookies: HashMap::new(),
            url: "http://localhost/".parse().unwrap(),
            history: Vec::new(),
            headers: Vec::new(),
            largest_head: 0,
        }
    }

    /// It stops at a form.
    pub fn open(&mut self, url: &str) -> Message {
        self.navigate(self.hop_to(url), Hop::after)
    }

    /// It stops only where a person would have to act.
    pub fn follow(&mut self, url: &str) -> Message {
        self.navigate(self.hop_to(url), Hop::by_itself)
    }

    pub fn submit(&mut self, url: &str, form: &[(&str, &str)]) -> Message {
        let hop = Hop {
            method: "POST",
            body: serde_urlencoded::to_string(form).unwrap(),
            ..self.hop_to(url)
        };
        self.navigate(hop, Hop::after)
    }

    /// Sends the form of the page that it has just opened: the one for a token if `more` has one.
    pub fn submit_page(&mut self, page: &Message, more: &[(&str, &str)]) -> Message {
        let id = if more.is_empty() {
            "provider"
        } else {
            "with-token"
        };
        let hop = Hop::form(&self.url, page, id, more)
            .unwrap_or_else(|| panic!("no form in {}", page.text()));
        self.navigate(hop, Hop::by_itself)
    }

    /// As a page's script would, on its own origin. It follows no redirect.
    pub fn fetch(&mut self, method: &'static str, url: &str) -> Message {
        self.send(
            &Hop {
                method,
                ..self.hop_to(url)
            },
            "empty",
        )
    }

    /// What the script of a page at this host does when its session is to be renewed.
    pub fn renew(&mut self, host: &str) -> serde_json::Value {
        let mut next = Some(Hop {
            method: "POST",
            ..self.hop_to(&format!("http://{host}/auth/renew"))
        });
        while let Some(hop) = next {
            next = hop.after(&self.send(&hop, "empty"));
        }
        self.status_at(host)
    }

    pub fn status_at(&mut self, host: &str) -> serde_json::Value {
        self.fetch("GET", &format!("http://{host}/auth/session"))
            .json()
    }

    /// Empty if nobody.
    pub fn who_at(&mut self, host: &str) -> String {
        let whoami = self.fetch("GET", &format!("http://{host}/whoami")).json();
        whoami["subject"].as_str().unwrap_or_default().into()
    }

    /// As the passing of time would.
    pub fn expire_cookies(&mut self, part_of_name: &str) {
        for jar in self.cookies.values_mut() {
            jar.retain(|(name, _)| !name.contains(part_of_name));
        }
    }

    pub fn hop_to(&self, url: &str) -> Hop {
        Hop::get(self.url.join(url).unwrap())
    }

    pub fn navigate(&mut self, mut hop: Hop, next: fn(&Hop, &Message) -> Option<Hop>) -> Message {
        for _ in 0..200 {
            self.url = hop.url.clone();
            let response = self.send(&hop, "document");
            match next(&hop, &response) {
                Some(next) => hop = next,
                None => return response,
            }
        }
        panic!("a loop at {}", hop.url)
    }

    /// Runs tabs in step: all send their request before any response's cookies are taken.
    pub fn open_at_once(&mut self, mut tabs: Vec<Hop>) -> Vec<(Url, Message)> {
        let mut ends: Vec<_> = tabs.iter().map(|_| None).collect();
        for _ in 0..100 {
            let loading: Vec<_> = (0..tabs.len()).filter(|tab| ends[*tab].is_none()).collect();
            let clients: Vec<_> = loading
                .iter()
                .map(|tab| self.begin(&tabs[*tab], "document"))
                .collect();
            for (tab, client) in loading.into_iter().zip(clients) {
                let response = self.finish(&tabs[tab], client);
                match tabs[tab].by_itself(&response) {
                    Some(next) => tabs[tab] = next,
                    None => ends[tab] = Some((tabs[tab].url.clone(), response)),
                }
            }
        }
        ends.into_iter().map(|end| end.expect("a loop")).collect()
    }

    /// `kind` is the value of `Sec-Fetch-Dest`.
    pub fn send(&mut self, hop: &Hop, kind: &str) -> Message {
        let client = self.begin(hop, kind);
        self.finish(hop, client)
    }

    fn begin(&mut self, Hop { method, url, body }: &Hop, kind: &str) -> Client {
        self.history.push(url.clone());
        let jar = self
            .cookies
            .entry(url.host_str().unwrap().into())
            .or_default();
        let pairs: Vec<_> = jar
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let usual = [
            &format!("host: {}", url.authority()),
            &format!("cookie: other=1; {}", pairs.join("; ")),
            &format!("sec-fetch-dest: {kind}"),
            "sec-fetch-site: same-origin",
            "user-agent: Mozilla/5.0",
            "accept-language: en",
        ];
        let headers: Vec<_> = usual
            .into_iter()
            .chain(self.headers.iter().map(String::as_str))
            .collect();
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
        client.write(request(&line, &headers, body)).unwrap();
        client
    }

    fn finish(&mut self, hop: &Hop, mut client: Client) -> Message {
        let response = client.response();
        self.largest_head = self.largest_head.max(response.head.len());
        let jar = self
            .cookies
            .entry(hop.url.host_str().unwrap().into())
            .or_default();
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
            if !attributes.contains("Max-Age=0;") {
                jar.push((name.into(), value.into()));
            }
        }
        response
    }
}

/// The quoted value after `start`.
fn attribute(html: &str, start: &str) -> Option<String> {
    let value = html.split_once(start)?.1.split('"').nth(1)?;
    Some(value.replace("&#38;", "&").replace("&amp;", "&"))
}
