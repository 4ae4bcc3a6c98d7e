//! The limits on what a host or an MCP client may send.

use paraph_core::Json;

use crate::Error;

/// Bytes in one hook's input, and in one message from an MCP client.
pub(crate) const BYTES: usize = 64 << 20;
/// Keys and values in a call's arguments. Each takes far more memory than its text does.
pub(crate) const VALUES: usize = 1_000_000;

pub(crate) fn arguments(text: &str) -> Result<Json, Error> {
    if text.len() > VALUES && values(text) > VALUES {
        return Err(Error::TooManyValues);
    }
    Ok(text.parse()?)
}

/// Each key or value but the first follows one of four marks.
fn values(json: &str) -> usize {
    let (mut in_string, mut is_escaped) = (false, false);
    let is_mark = |byte: &u8| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !in_string && matches!(byte, b'[' | b'{' | b',' | b':')
    };
    json.bytes().filter(is_mark).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marks_outside_strings_count_against_the_limit() {
        assert_eq!(values(r#"{"a,\"b:": ["\\", 1]}"#), 4);
        assert!(arguments(&format!("\"{}\"", "0,".repeat(VALUES + 1))).is_ok());
        let many = format!("[{}0]", "0,".repeat(VALUES));
        assert!(matches!(arguments(&many), Err(Error::TooManyValues)));
    }
}
