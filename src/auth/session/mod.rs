//! A signed-in browser. All of a session is in its cookies, encrypted, so any replica can read it.
//!
//! The id has a cookie of its own, which only signing in sets. The rest opens only beside that id, so a renewal that
//! arrives after a sign-out, or after someone else's sign-in, brings nothing back.

mod cookies;
mod resume;
mod seal;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use cookies::Cookies;
pub use seal::Keys;

use super::provider::Standing;
use super::{Auth, Identity, now, random_text};
use crate::service::rejection::{Reason, Rejection};

/// The id's cookie. The sealed parts add a digit.
const NAME: &str = "session";
/// A browser keeps 4,096 bytes a cookie.
const PART: usize = 3900;
const MOST_PARTS: usize = 6;
/// Of a longer list of groups, only those that the grants name are kept.
const GROUP_BYTES: usize = 1024;

const TOO_LARGE: Rejection = Rejection::fixed(
    403,
    Reason::SessionTooLarge,
    "the provider's token and the groups that the grants name take over 17 KB, which cookies cannot hold; \
     name fewer groups in auth.grants, or use * in them",
);

#[derive(Clone, Deserialize, Serialize)]
pub struct Session {
    /// The same on every origin that one sign-in reaches.
    pub id: String,
    /// For the sign-out page and its audit line. Access goes by the proof.
    pub name: Arc<str>,
    started_at: u64,
    pub proof: Proof,
}

#[derive(Clone, Deserialize, Serialize)]
pub enum Proof {
    /// It is checked like a Bearer token each time, so the session ends with it.
    Token(String),
    User {
        standing: Standing,
        /// If groups were left out, a digest of the grants for which they were.
        shortened_for: Option<u64>,
    },
}

impl Session {
    pub fn new(name: Arc<str>, proof: Proof) -> Self {
        Self {
            id: random_text(),
            name,
            started_at: now(),
            proof,
        }
    }

    pub fn id_in(cookies: &Cookies) -> Option<String> {
        cookies.get(NAME)
    }

    pub fn remove_from(cookies: &mut Cookies) {
        for (part, _) in cookies.starting(NAME).iter().take(1 + MOST_PARTS) {
            cookies.remove(&format!("{NAME}{part}"));
        }
    }

    /// The id, a dot, and the sealed parts. Two cookies of one name, of which one was planted, give a text that fails.
    fn text_in(cookies: &Cookies) -> Option<Vec<u8>> {
        let mut parts: [&[u8]; 2 + MOST_PARTS] = [&[]; 2 + MOST_PARTS];
        parts[1] = b".";
        for (name, value) in cookies.all() {
            let index = match name.strip_prefix(NAME.as_bytes()) {
                Some([]) => 0,
                Some([digit @ b'0'..=b'9']) if usize::from(digit - b'0') < MOST_PARTS => {
                    2 + usize::from(digit - b'0')
                }
                _ => continue,
            };
            parts[index] = if parts[index].is_empty() { value } else { b"!" };
        }
        (!parts[0].is_empty()).then(|| parts.concat())
    }
}

/// `cluster` is the cluster whose origin it is, or `None` on the gateway's own. A session opens nowhere else.
impl Auth {
    pub fn proof_of(&self, mut standing: Standing) -> Proof {
        let is_long = standing
            .groups
            .iter()
            .map(|group| group.len() + 3)
            .sum::<usize>()
            > GROUP_BYTES;
        if is_long {
            standing.groups = self.grants.groups_that_count(&standing.groups);
        }
        Proof::User {
            standing,
            shortened_for: is_long.then_some(self.grants.groups_digest),
        }
    }

    /// Only to show whose session it is.
    pub fn named(&self, session: &Session) -> Arc<Identity> {
        self.grants.identity(session.name.to_string(), &[])
    }

    pub fn end_of(&self, session: &Session) -> u64 {
        session.started_at + self.session_lifetime
    }

    pub fn start_session(
        &self,
        session: &Session,
        cluster: Option<&str>,
        cookies: &mut Cookies,
    ) -> Result<(), Rejection> {
        self.store(session, cluster, cookies)?;
        cookies.set(
            NAME,
            &session.id,
            self.end_of(session).saturating_sub(now()),
        );
        Ok(())
    }

    fn store(
        &self,
        session: &Session,
        cluster: Option<&str>,
        cookies: &mut Cookies,
    ) -> Result<(), Rejection> {
        let sealed = self.keys.seal(
            &purpose(&session.id, cluster),
            self.end_of(session),
            session,
        );
        let sealed = sealed
            .filter(|sealed| sealed.len() <= PART * MOST_PARTS)
            .ok_or(TOO_LARGE)?;
        for index in 0..MOST_PARTS {
            let name = format!("{NAME}{index}");
            match sealed
                .get(index * PART..sealed.len().min((index + 1) * PART))
                .filter(|part| !part.is_empty())
            {
                Some(part) => cookies.set(&name, part, self.end_of(session).saturating_sub(now())),
                None if cookies.get(&name).is_some() => cookies.remove(&name),
                None => {}
            }
        }
        Ok(())
    }

    /// Whatever its proof is now worth.
    pub fn open_session(&self, cookies: &Cookies, cluster: Option<&str>) -> Option<Session> {
        let text = String::from_utf8(Session::text_in(cookies)?).ok()?;
        let (id, sealed) = text.split_once('.')?;
        self.keys
            .open(&purpose(id, cluster), sealed)
            .filter(|session| now() < self.end_of(session))
    }
}

fn purpose<'a>(id: &'a str, cluster: Option<&'a str>) -> [&'a str; 3] {
    [
        if cluster.is_some() {
            "cluster session"
        } else {
            "session"
        },
        cluster.unwrap_or_default(),
        id,
    ]
}
