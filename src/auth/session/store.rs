//! Reads a session from its cookies, and writes it to them.
//!
//! The id has a cookie of its own, which only signing in sets. The rest opens only beside that id,
//! so a renewal that arrives after a sign-out, or after someone else's sign-in, brings nothing
//! back.

use std::sync::Arc;
use std::time::Duration;

use super::contents::{Credential, Session};
use super::cookies::Cookies;
use super::keys::Keys;
use crate::auth::clock::Timestamp;
use crate::config::SessionSection;
use crate::service::rejection::{Reason, Rejection};

/// The id's cookie. The sealed parts add a digit.
const NAME: &str = "session";
/// A browser keeps 4,096 bytes a cookie.
const PART_BYTES: usize = 3900;
const MOST_PARTS: usize = 6;
/// The id outlasts its session by this much, so that a page that is open then can say what
/// happened.
const ID_OUTLASTS_BY: Duration = Duration::from_secs(600);

const TOO_LARGE: Rejection = Rejection::fixed(
    403,
    Reason::SessionTooLarge,
    "the provider's token and the groups that the grants name take over 17 KB, which cookies \
     cannot hold; name fewer groups in auth.grants, or use * in them",
);

pub struct Sessions {
    pub keys: Keys,
    /// Other replicas can have the same.
    pub has_a_key_file: bool,
    lifetime: Duration,
}

/// `cluster` is the cluster whose origin it is, or `None` on the gateway's own. A session opens
/// nowhere else.
impl Sessions {
    pub fn new(keys: Keys, section: &SessionSection) -> Self {
        Self {
            keys,
            has_a_key_file: section.key_file.is_some(),
            lifetime: section.lifetime.0,
        }
    }

    /// Tabs that sign in side by side as one subject arrive at one id, so none ends another's
    /// session.
    pub fn create(&self, subject: Arc<str>, credential: Credential) -> Session {
        Session {
            id: self.keys.pseudonym(&subject),
            subject,
            started_at: Timestamp::now(),
            credential,
        }
    }

    pub fn end_of(&self, session: &Session) -> Timestamp {
        session.started_at + self.lifetime
    }

    pub fn life_of_id(&self, session: &Session) -> Duration {
        self.end_of(session).time_left() + ID_OUTLASTS_BY
    }

    /// There, even if the session has ended or cannot be read.
    pub fn id_in(&self, cookies: &Cookies) -> Option<String> {
        cookies.get(NAME)
    }

    /// Whatever its credential is now worth.
    pub fn read(&self, cookies: &Cookies, cluster: Option<&str>) -> Option<Session> {
        let text = self.text_in(cookies)?;
        let (id, sealed) = text.split_once('.')?;
        let session = self.keys.open(&purpose(id, cluster, cookies), sealed)?;
        (!self.end_of(&session).has_passed()).then_some(session)
    }

    /// The id, a dot, and the sealed parts.
    pub fn text_in(&self, cookies: &Cookies) -> Option<String> {
        String::from_utf8(pieces_in(cookies)?.concat()).ok()
    }

    /// All that decides what `read` gives.
    pub fn cache_key(&self, cookies: &Cookies, cluster: Option<&str>) -> Option<Vec<u8>> {
        let pieces = pieces_in(cookies)?;
        let mut key =
            Vec::with_capacity(128 + pieces.iter().map(|piece| piece.len()).sum::<usize>());
        for part in purpose("", cluster, cookies) {
            key.extend(part.as_bytes());
            key.push(b'\n');
        }
        for piece in pieces {
            key.extend(piece);
        }
        Some(key)
    }

    pub fn start(
        &self,
        session: &Session,
        cluster: Option<&str>,
        cookies: &mut Cookies,
    ) -> Result<(), Rejection> {
        self.update(session, cluster, cookies)?;
        cookies.set(NAME, &session.id, self.life_of_id(session));
        Ok(())
    }

    /// Has no effect in a browser that no longer has this session's id.
    pub fn update(
        &self,
        session: &Session,
        cluster: Option<&str>,
        cookies: &mut Cookies,
    ) -> Result<(), Rejection> {
        let end = self.end_of(session);
        let sealed = self
            .keys
            .seal(&purpose(&session.id, cluster, cookies), end, session);
        let sealed = sealed
            .filter(|sealed| sealed.len() <= PART_BYTES * MOST_PARTS)
            .ok_or(TOO_LARGE)?;
        let mut rest = sealed.as_str();
        for index in 0..MOST_PARTS {
            let name = format!("{NAME}{index}");
            let part;
            (part, rest) = rest.split_at(rest.len().min(PART_BYTES));
            if !part.is_empty() {
                cookies.set(&name, part, end.time_left());
            } else if cookies.get(&name).is_some() {
                cookies.remove(&name);
            }
        }
        Ok(())
    }

    pub fn end(&self, cookies: &mut Cookies) {
        // The id goes even if this request did not bring it: another tab may just have set it.
        cookies.remove(NAME);
        for index in 0..MOST_PARTS {
            let name = format!("{NAME}{index}");
            if cookies.get(&name).is_some() {
                cookies.remove(&name);
            }
        }
    }
}

/// The id, a dot, and each sealed part, or `None` if there is no id. Two cookies of one name, of
/// which one was planted, give a text that does not open.
fn pieces_in(cookies: &Cookies) -> Option<[&[u8]; 2 + MOST_PARTS]> {
    let mut pieces: [&[u8]; 2 + MOST_PARTS] = Default::default();
    pieces[1] = b".";
    for (name, value) in cookies.all() {
        let index = match name.strip_prefix(NAME.as_bytes()) {
            Some([]) => 0,
            Some([digit @ b'0'..=b'9']) => 2 + usize::from(digit - b'0'),
            _ => continue,
        };
        if let Some(piece) = pieces.get_mut(index) {
            *piece = if piece.is_empty() { value } else { b"!" };
        }
    }
    (!pieces[0].is_empty()).then_some(pieces)
}

fn purpose<'a>(id: &'a str, cluster: Option<&'a str>, cookies: &'a Cookies) -> [&'a str; 4] {
    let kind = if cluster.is_some() {
        "cluster session"
    } else {
        "session"
    };
    [kind, cluster.unwrap_or_default(), cookies.bound_to(), id]
}
