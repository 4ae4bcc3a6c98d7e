//! Backslash escapes, as `$'…'`, `printf` and git's quoted paths use them.

pub(crate) fn unescape(text: &str) -> String {
    let (mut bytes, mut chars) = (Vec::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        // With no digit after it, `\x` is only text.
        let is_bare = !chars.peek().is_some_and(char::is_ascii_hexdigit);
        let mut number = |radix: u32, most: usize, first: u32| {
            let digit = || chars.next_if(|c| c.is_digit(radix))?.to_digit(radix);
            std::iter::from_fn(digit).take(most).fold(first, |sum, next| sum * radix + next)
        };
        let c = match escaped {
            None => c,
            Some(letter @ ('x' | 'u' | 'U')) if is_bare => {
                bytes.push(b'\\');
                letter
            }
            Some(first @ ('0'..='7' | 'x')) => {
                let byte = match first.to_digit(8) {
                    Some(first) => number(8, 2, first),
                    None => number(16, 2, 0),
                };
                bytes.push(byte as u8);
                continue;
            }
            Some(size @ ('u' | 'U')) => {
                let code = number(16, if size == 'u' { 4 } else { 8 }, 0);
                char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
            }
            Some('a') => '\x07',
            Some('b') => '\x08',
            Some('e' | 'E') => '\x1b',
            Some('f') => '\x0c',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('v') => '\x0b',
            Some(same @ ('\\' | '\'' | '"' | '?')) => same,
            Some(other) => {
                bytes.push(b'\\');
                other
            }
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
