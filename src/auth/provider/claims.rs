//! What a provider says of someone.

use serde::Deserialize;
use serde_json::{Map, Value};

const LONGEST_NAME: usize = 512;

#[derive(Default, Deserialize)]
pub struct Claims(Map<String, Value>);

impl Claims {
    /// By its whole name, which may be a URL, or else with each dot leading into an object.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).or_else(|| {
            let mut steps = name.split('.');
            let first = self.0.get(steps.next()?)?;
            steps.try_fold(first, |value, step| value.get(step))
        })
    }

    /// A claim that is fit to name someone in a page or a log.
    pub fn name(&self, claim: &str) -> Option<&str> {
        let name = self.get(claim)?.as_str()?;
        Some(name).filter(|name| {
            (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control)
        })
    }

    /// At many providers, users can type in any address.
    pub fn verified_email(&self) -> Option<&str> {
        // Some send the flag as text.
        let is_verified = self
            .get("email_verified")
            .is_some_and(|flag| *flag == true || *flag == "true");
        self.name("email").filter(|_| is_verified)
    }

    /// A list of texts, or a single one.
    pub fn list(&self, claim: &str) -> Option<Vec<String>> {
        let value = self.get(claim)?;
        let items = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        Some(
            items
                .iter()
                .filter_map(Value::as_str)
                .map(String::from)
                .collect(),
        )
    }

    /// Adds those that it lacks. An address and its flag are taken only as a pair.
    pub fn complete_with(&mut self, mut more: Self) {
        if self.get("email") != more.get("email") {
            let dropped = if self.get("email").is_some() {
                &mut more
            } else {
                &mut *self
            };
            dropped.0.remove("email_verified");
        }
        more.0.append(&mut self.0);
        *self = more;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_addresss_flag_never_vouches_for_another() {
        let merged = |first: Value, second: Value| {
            let mut claims: Claims = serde_json::from_value(first).unwrap();
            claims.complete_with(serde_json::from_value(second).unwrap());
            claims.verified_email().map(String::from)
        };
        assert_eq!(
            merged(
                json!({"email": "boss@x"}),
                json!({"email": "me@x", "email_verified": true})
            ),
            None
        );
        assert_eq!(
            merged(json!({"email_verified": true}), json!({"email": "boss@x"})),
            None
        );
        assert_eq!(
            merged(
                json!({"email": "me@x"}),
                json!({"email": "me@x", "email_verified": true})
            )
            .unwrap(),
            "me@x"
        );
    }
}
