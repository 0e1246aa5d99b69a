//! A stand-in identity provider that signs in whoever comes, and can be made to misbehave.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use rustls::ServerConfig;
use serde_json::{Value, json};

use super::{Flink, Message, Peer};

pub struct State {
    /// Put over the usual claims of an ID token.
    pub claims: Value,
    pub is_disabled: bool,
    pub is_slow: bool,
    key: (String, EncodingKey),
    /// The parameters of each authorization request, by its code.
    codes: HashMap<String, HashMap<String, String>>,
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
        let claims = json!({"email": "ana@example.com", "email_verified": true, "groups": ["sre"]});
        let state = State {
            claims,
            is_disabled: false,
            is_slow: false,
            key: new_key(),
            codes: HashMap::new(),
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = Flink::start_at((address, 0).into(), tls, move |request, peer| {
            let is_slow = shared.lock().unwrap().is_slow;
            if is_slow {
                peer.stall()
            } else {
                shared.lock().unwrap().respond(scheme, request, peer)
            }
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
    (
        fastrand::u64(..).to_string(),
        EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref()),
    )
}

impl State {
    fn sign(&self, issuer: &str, layers: &[&Value]) -> String {
        let mut claims = json!({"iss": issuer, "aud": "flink", "sub": "u1", "exp": get_current_timestamp() + 600});
        for layer in layers {
            claims
                .as_object_mut()
                .unwrap()
                .extend(layer.as_object().unwrap().clone());
        }
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.key.0.clone());
        jsonwebtoken::encode(&header, &claims, &self.key.1).unwrap()
    }

    fn respond(&mut self, scheme: &str, request: &Message, peer: &mut Peer) {
        let issuer = format!("{scheme}://{}", request.header("host").unwrap());
        let (path, query) = request
            .target()
            .split_once('?')
            .unwrap_or((request.target(), ""));
        let form: HashMap<String, String> =
            serde_urlencoded::from_str(&(request.text() + query)).unwrap();
        let body = match path {
            "/.well-known/openid-configuration" => json!({
                "issuer": issuer,
                "jwks_uri": format!("{issuer}/keys"),
                "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/token"),
                "revocation_endpoint": format!("{issuer}/revoke"),
            }),
            "/keys" => {
                let mut key = Jwk::from_encoding_key(&self.key.1, Algorithm::ES256).unwrap();
                key.common.key_id = Some(self.key.0.clone());
                json!({"keys": [{"kty": "unheard of"}, key]})
            }
            "/authorize" => {
                let code = fastrand::u64(..).to_string();
                let location = format!(
                    "location: {}?code={code}&state={}",
                    form["redirect_uri"], form["state"]
                );
                self.codes.insert(code, form);
                return peer.respond(302, &[&location], "");
            }
            "/revoke" => {
                self.is_disabled = true;
                json!({})
            }
            _ => {
                let asked = form.get("code").map(|code| {
                    let proof = BASE64_URL_SAFE_NO_PAD
                        .encode(digest(&SHA256, form["code_verifier"].as_bytes()));
                    self.codes
                        .remove(code)
                        .filter(|asked| asked["code_challenge"] == proof)
                });
                let nonce = match asked {
                    Some(Some(asked)) => json!({"nonce": asked["nonce"]}),
                    None if !self.is_disabled => json!({}),
                    _ => return peer.json(400, r#"{"error": "invalid_grant"}"#),
                };
                let (id, refresh) = (
                    self.sign(&issuer, &[&nonce, &self.claims]),
                    fastrand::u64(..).to_string(),
                );
                json!({"token_type": "Bearer", "access_token": "a", "refresh_token": refresh, "id_token": id})
            }
        };
        peer.json(200, &body.to_string());
    }
}
