//! JSON as a tool's arguments need it: numbers keep their digits, and a key appears once.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Printable, limits};

/// How a masked secret starts, wherever it stands in a string: `[masked:HEX]`.
pub const MASK_PREFIX: &str = "[masked:";

/// A JSON value. Keys are sorted, so order and spacing make no difference to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    /// The number as it was written: no digit is lost to floating point.
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not valid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("the JSON key \"{}\" appears twice; keep one", Printable(.0))]
    DuplicateKey(String),
    #[error("JSON is nested deeper than the limit of {} levels", limits::JSON_DEPTH)]
    TooDeep,
}

impl Json {
    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Json)>) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        match self {
            Self::Object(members) => members.get(key),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// serde_json yields a number's digits only as raw text, so each level is read that way.
    fn from_raw(raw: &RawValue, depth: usize) -> Result<Self, JsonError> {
        let text = raw.get();
        let nested = |raw| Self::from_raw(raw, depth + 1);
        Ok(match text.bytes().next() {
            Some(b'[' | b'{') if depth == limits::JSON_DEPTH => return Err(JsonError::TooDeep),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                Self::Array(items.into_iter().map(nested).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let mut members = BTreeMap::new();
                for (key, raw) in
                    serde_json::Deserializer::from_str(text).deserialize_map(Members)?
                {
                    if members.contains_key(&key) {
                        return Err(JsonError::DuplicateKey(key));
                    }
                    members.insert(key, nested(raw)?);
                }
                Self::Object(members)
            }
            Some(b'"') => Self::String(serde_json::from_str(text)?),
            Some(b't' | b'f') => Self::Bool(text == "true"),
            Some(b'n') => Self::Null,
            _ => Self::Number(text.to_owned()),
        })
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl FromStr for Json {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        Self::from_raw(serde_json::from_str(text)?, 0)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(digits) => serde_json::from_str::<&RawValue>(digits)
                .map_err(serde::ser::Error::custom)?
                .serialize(serializer),
            Self::String(text) => text.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(members) => members.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?, 0).map_err(D::Error::custom)
    }
}

/// An object's members in order, repeats included.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_and_keys_are_sorted() {
        let json: Json =
            r#" {"2": [9.990, 123456789012345678901234567890], "10": "é"} "#.parse().unwrap();
        assert_eq!(json.to_string(), r#"{"10":"é","2":[9.990,123456789012345678901234567890]}"#);
    }

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        let parsed = r#"[{"a": {"id": 7, "\u0069d": 8}}]"#.parse::<Json>();
        assert!(matches!(parsed, Err(JsonError::DuplicateKey(key)) if key == "id"));
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth)).parse::<Json>();
        assert!(nested(limits::JSON_DEPTH).is_ok());
        assert!(matches!(nested(limits::JSON_DEPTH + 1), Err(JsonError::TooDeep)));
        assert!(matches!(nested(10_000), Err(JsonError::TooDeep)));
    }

    #[test]
    fn each_kind_of_value_is_read_as_itself() {
        let all = vec![
            Json::Bool(true),
            Json::Bool(false),
            Json::Null,
            Json::object([("a", "b".into())]),
        ];
        assert_eq!(r#"[true, false, null, {"a": "b"}]"#.parse::<Json>().unwrap(), Json::Array(all));
    }
}
