//! A stand-in identity provider for one browser, which can be made to behave like various real ones.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use rustls::ServerConfig;
use serde_json::{Value, json};

use super::{Flink, Message, Peer};

type Form = HashMap<String, String>;

pub struct State {
    /// Put over the usual claims of an ID token. `null` removes one.
    pub claims: Value,
    /// The same for the discovery document.
    pub document: Value,
    /// The same for the token endpoint's reply.
    pub token_reply: Value,
    /// Without a form, it signs in `ana`, whoever comes. With one, `&user=NAME` is the password.
    pub has_a_form: bool,
    /// Whom it knows in the browser.
    pub signed_in: Option<String>,
    pub disabled: HashSet<String>,
    /// A refresh token works once, and using it again ends all of its user's, as at Keycloak.
    pub rotates: bool,
    pub reuses: usize,
    /// The status and code for a refresh token that is no good.
    pub refusal: (u16, &'static str),
    pub refresh_token_length: usize,
    pub userinfo_status: u16,
    /// Of the token endpoint.
    pub delay: Duration,
    pub is_slow: bool,
    key: (String, EncodingKey),
    /// The user and the parameters of each authorization request, by its code.
    codes: HashMap<String, (String, Form)>,
    /// Whose each is, and whether it was used.
    refresh_tokens: HashMap<String, (String, bool)>,
}

pub struct Provider {
    pub server: Flink,
    pub issuer: String,
    state: Arc<Mutex<State>>,
}

impl Provider {
    pub fn start() -> Self {
        Self::start_with([127, fastrand::u8(1..), fastrand::u8(..), 1], None)
    }

    pub fn start_with(address: [u8; 4], tls: Option<ServerConfig>) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let state = Arc::new(Mutex::new(State {
            claims: json!({"groups": ["sre"]}),
            document: json!({}),
            token_reply: json!({}),
            has_a_form: false,
            signed_in: None,
            disabled: HashSet::new(),
            rotates: false,
            reuses: 0,
            refusal: (400, "invalid_grant"),
            refresh_token_length: 20,
            userinfo_status: 200,
            delay: Duration::ZERO,
            is_slow: false,
            key: new_key(),
            codes: HashMap::new(),
            refresh_tokens: HashMap::new(),
        }));
        let shared = state.clone();
        let server = Flink::start_at((address, 0).into(), tls, move |request, peer| {
            if shared.lock().unwrap().is_slow {
                return peer.stall();
            }
            let delay = shared.lock().unwrap().delay;
            if request.target() == "/token" {
                std::thread::sleep(delay);
            }
            shared.lock().unwrap().respond(scheme, request, peer)
        });
        Self {
            issuer: format!("{scheme}://{}", server.address),
            server,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Its signing key.
    pub fn rotate(&self) {
        self.state().key = new_key();
    }

    /// For the audience `flink`, unless `claims` say otherwise.
    pub fn jwt(&self, claims: Value) -> String {
        self.state().sign(&self.issuer, &[&claims])
    }
}

fn new_key() -> (String, EncodingKey) {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let key = EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref());
    (fastrand::u64(..).to_string(), key)
}

fn merged(mut base: Value, layers: &[&Value]) -> Value {
    let fields = base.as_object_mut().unwrap();
    for layer in layers {
        fields.extend(layer.as_object().unwrap().clone());
    }
    fields.retain(|_, value| !value.is_null());
    base
}

fn claims_of(user: &str) -> Value {
    json!({"sub": format!("id-of-{user}"), "email": format!("{user}@example.com"), "email_verified": true})
}

impl State {
    pub fn end_refresh_tokens_of(&mut self, user: &str) {
        self.refresh_tokens.retain(|_, (owner, _)| owner != user);
    }

    fn sign(&self, issuer: &str, layers: &[&Value]) -> String {
        let usual = json!({"iss": issuer, "aud": "flink", "sub": "u1", "exp": get_current_timestamp() + 600});
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.key.0.clone());
        jsonwebtoken::encode(&header, &merged(usual, layers), &self.key.1).unwrap()
    }

    fn respond(&mut self, scheme: &str, request: &Message, peer: &mut Peer) {
        let issuer = format!("{scheme}://{}", request.header("host").unwrap());
        let (path, query) = request
            .target()
            .split_once('?')
            .unwrap_or((request.target(), ""));
        let form: Form = serde_urlencoded::from_str(&(request.text() + query)).unwrap();
        let (status, body) = match path {
            "/authorize" => return self.authorize(form, query, peer),
            "/.well-known/openid-configuration" => (200, self.discovery(&issuer)),
            "/keys" => {
                let mut key = Jwk::from_encoding_key(&self.key.1, Algorithm::ES256).unwrap();
                key.common.key_id = Some(self.key.0.clone());
                (200, json!({"keys": [{"kty": "unheard of"}, key]}))
            }
            "/revoke" => {
                if let Some((user, _)) = self.refresh_tokens.get(&form["token"]).cloned() {
                    self.end_refresh_tokens_of(&user);
                }
                (200, json!({}))
            }
            // As Dex's does, it only repeats what the token says.
            "/userinfo" => {
                let user = request
                    .header("authorization")
                    .unwrap()
                    .trim_start_matches("Bearer ");
                (
                    self.userinfo_status,
                    merged(claims_of(user), &[&self.claims]),
                )
            }
            _ => self.token(&issuer, &form),
        };
        peer.json(status, &body.to_string());
    }

    fn discovery(&self, issuer: &str) -> Value {
        let usual = json!({
            "issuer": issuer,
            "jwks_uri": format!("{issuer}/keys"),
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "revocation_endpoint": format!("{issuer}/revoke"),
        });
        merged(usual, &[&self.document])
    }

    fn authorize(&mut self, form: Form, query: &str, peer: &mut Peer) {
        let prompt = form.get("prompt").map_or("", String::as_str);
        let known = match form.get("user") {
            _ if !self.has_a_form => Some("ana".into()),
            Some(typed) => Some(typed.clone()),
            None => self.signed_in.clone().filter(|_| !prompt.contains("login")),
        };
        let result = match known.filter(|user| !self.disabled.contains(user)) {
            Some(user) => {
                let code = fastrand::u64(..).to_string();
                self.signed_in = Some(user.clone());
                self.codes.insert(code.clone(), (user, form.clone()));
                format!("code={code}")
            }
            None if prompt == "none" => "error=login_required".into(),
            None => {
                let query = query.split("&user=").next().unwrap();
                return peer.respond(
                    200,
                    &[],
                    &format!("The provider's form <a id=\"password\" href=\"?{query}\">"),
                );
            }
        };
        let location = format!(
            "location: {}?{result}&state={}",
            form["redirect_uri"], form["state"]
        );
        peer.respond(302, &[&location], "");
    }

    fn token(&mut self, issuer: &str, form: &Form) -> (u16, Value) {
        let (user, nonce) = match form.get("code") {
            Some(code) => {
                let proof = BASE64_URL_SAFE_NO_PAD
                    .encode(digest(&SHA256, form["code_verifier"].as_bytes()));
                match self
                    .codes
                    .remove(code)
                    .filter(|(_, asked)| asked["code_challenge"] == proof)
                {
                    Some((user, asked)) => (user, json!({"nonce": asked["nonce"]})),
                    None => return (400, json!({"error": "invalid_grant"})),
                }
            }
            None => match self.spend(&form["refresh_token"]) {
                Some(user) => (user, json!({})),
                None => return (self.refusal.0, json!({"error": self.refusal.1})),
            },
        };
        let refresh_token: String = (0..self.refresh_token_length)
            .map(|_| fastrand::alphanumeric())
            .collect();
        self.refresh_tokens
            .insert(refresh_token.clone(), (user.clone(), false));
        let usual = json!({
            "token_type": "Bearer",
            "access_token": user,
            "refresh_token": refresh_token,
            "id_token": self.sign(issuer, &[&claims_of(&user), &nonce, &self.claims]),
        });
        (200, merged(usual, &[&self.token_reply]))
    }

    /// Gives its user, if it is still good.
    fn spend(&mut self, refresh_token: &str) -> Option<String> {
        let (user, is_used) = self.refresh_tokens.get_mut(refresh_token)?;
        let user = user.clone();
        if std::mem::replace(is_used, true) && self.rotates {
            self.reuses += 1;
            self.end_refresh_tokens_of(&user);
            return None;
        }
        Some(user).filter(|user| !self.disabled.contains(user))
    }
}
