//! Hands a parsed file to serde, and reads each value by the type that its key has.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::document::{Content, Node};

#[derive(Clone, Copy)]
pub(super) struct NodeDeserializer<'a>(pub &'a Node);

impl<'a> NodeDeserializer<'a> {
    fn text(self) -> Option<&'a str> {
        match &self.0.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }
}

impl<'de> IntoDeserializer<'de, Error> for NodeDeserializer<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for NodeDeserializer<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.content {
            Content::List(items) => {
                SeqDeserializer::new(items.iter().map(NodeDeserializer)).deserialize_any(visitor)
            }
            Content::Section(_) => {
                let entries = self
                    .0
                    .entries()
                    .map(|(name, node)| (name, NodeDeserializer(node)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            Content::Scalar(value) => value.deserialize_any(visitor).map_err(Error::custom),
        }
    }

    /// A key with nothing after it is an empty list.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_blank() {
            SeqDeserializer::new(std::iter::empty::<Self>()).deserialize_any(visitor)
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// Serde would read a list as a section's values in order, and `auth: [admin]` as `anonymous:
    /// admin`.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if matches!(self.0.content, Content::List(_)) {
            Err(Error::custom("takes no list"))
        } else {
            self.deserialize_any(visitor)
        }
    }

    /// In any letter case.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.text().unwrap_or_default().trim();
        match choices
            .iter()
            .find(|choice| choice.eq_ignore_ascii_case(text))
        {
            Some(choice) => visitor.visit_enum(choice.into_deserializer()),
            None => Err(Error::unknown_variant("", choices)),
        }
    }

    /// With YAML 1.1's words too, and in quotes, as templates write them.
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let word = self.text().map(|text| text.trim().to_lowercase());
        match word.as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    /// A port may be quoted, as every other number may.
    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text().and_then(|text| text.trim().parse().ok()) {
            Some(number) => visitor.visit_u16(number),
            None => self.deserialize_any(visitor),
        }
    }

    /// YAML trims plain spaces only, and a no-break space would make a subject or an audience match
    /// nothing.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text() {
            Some(text) => {
                visitor.visit_str(text.trim_matches(|c: char| !c.is_ascii() && c.is_whitespace()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct tuple
        tuple_struct map identifier ignored_any
    }
}
