//! JSON as ITHURIEL/1 reads and writes it: no repeated names in, sorted names out.

use std::cell::Cell;
use std::fmt::{self, Write};

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::error::{Code, Result, ensure};

/// Parses one JSON value. serde_json bounds the depth.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value> {
    let text = str::from_utf8(bytes)
        .map_err(|error| Code::InvalidJsonEncoding.because(format!("not UTF-8: {error}")))?;
    ensure!(
        !text.starts_with('\u{feff}'),
        Code::InvalidJson,
        "starts with a byte order mark, which the protocol forbids; save it as plain UTF-8"
    );
    let repeated = Cell::new(false);
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = Strict(&repeated).deserialize(&mut reader);
    value.and_then(|value| reader.end().map(|()| value)).map_err(|error| match repeated.get() {
        true => Code::DuplicateJsonKey.because(error),
        false => Code::InvalidJson.because(format!("not JSON: {error}")),
    })
}

/// Reads an object into its type, failing with `code`.
pub(crate) fn shape<T: DeserializeOwned>(value: Value, code: Code) -> Result<T> {
    // serde would also fill a struct from an array.
    ensure!(value.is_object(), code, "expected a JSON object");
    serde_path_to_error::deserialize(value).map_err(|error| code.because(error))
}

/// For `deserialize_with` on a member that holds a struct, which must be written as an object.
pub(crate) fn object<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    member: D,
) -> Result<T, D::Error> {
    serde_path_to_error::deserialize(Value::Object(Map::deserialize(member)?))
        .map_err(de::Error::custom)
}

/// Sets a member of an object.
pub(crate) fn set(object: &mut Value, name: &str, value: impl Into<Value>) {
    if let Some(members) = object.as_object_mut() {
        members.insert(name.into(), value.into());
    }
}

/// The value with the names of every object in byte order.
pub(crate) fn sorted(value: impl Serialize) -> Value {
    // Only a map whose keys are not strings can fail, and this crate has none.
    let mut value = serde_json::to_value(value).unwrap_or_default();
    value.sort_all_objects();
    value
}

/// What gets signed or fingerprinted. For objects and strings with ASCII names this is RFC 8785.
pub(crate) fn canonical(value: impl Serialize) -> String {
    sorted(value).to_string()
}

/// The form of HTTP replies.
pub(crate) fn compact(value: impl Serialize) -> String {
    ascii(&canonical(value))
}

/// The form of files, other than envelopes, and of command output.
pub(crate) fn indented(value: impl Serialize) -> String {
    ascii(&format!("{:#}\n", sorted(value)))
}

/// Escapes all but ASCII in JSON text, which also keeps a sender's text from acting on a terminal.
pub(crate) fn ascii(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\x7f' {
            out.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(out, "\\u{unit:04x}");
        }
    }
    out
}

/// Builds a [`Value`], and sets its flag when it fails on a repeated name.
#[derive(Clone, Copy)]
struct Strict<'a>(&'a Cell<bool>);

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(name) = members.next_key::<String>()? {
            if map.contains_key(&name) {
                self.0.set(true);
                return Err(de::Error::custom(format!("the name {name:?} is repeated")));
            }
            map.insert(name, members.next_value_seed(self)?);
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bad_json_gets_the_protocols_code() {
        let deep = "[".repeat(60_000);
        let cases: [(&[u8], Code); 9] = [
            (br#"{"a":[{"b":1,"\u0062":2}]}"#, Code::DuplicateJsonKey),
            (b"\"\xff\"", Code::InvalidJsonEncoding),
            (b"\xef\xbb\xbf{}", Code::InvalidJson),
            (b"NaN", Code::InvalidJson),
            (b"1e999", Code::InvalidJson),
            (b"{} {}", Code::InvalidJson),
            (br#""\ud800""#, Code::InvalidJson),
            (b"", Code::InvalidJson),
            (deep.as_bytes(), Code::InvalidJson),
        ];
        for (input, code) in cases {
            assert_eq!(parse(input).unwrap_err().code, code, "{:.40}", input.escape_ascii());
        }
    }

    #[test]
    fn output_is_sorted_and_escaped() {
        let value = json!({"b": "é🎉\u{7f}/\u{1}\n", "a": {"d": 1, "c": []}});
        assert_eq!(
            compact(&value),
            r#"{"a":{"c":[],"d":1},"b":"\u00e9\ud83c\udf89\u007f/\u0001\n"}"#
        );
        assert_eq!(parse(indented(&value).as_bytes()).unwrap(), value);
    }
}
