//! The protocol's small text forms: base64url, digests, ids, tokens and bounded text.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rand::Rng;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::error::{Code, Result, ensure};

/// `sha256:` and the hash of the bytes in hex.
pub fn digest(bytes: &[u8]) -> String {
    spell_digest(&Sha256::digest(bytes))
}

/// What a relay or a trust store keeps in place of a secret: the hash of its text.
pub fn token_hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

pub(crate) fn spell_digest(hash: &[u8]) -> String {
    format!("sha256:{}", hex::encode(hash))
}

pub(crate) fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && is_hex(hex))
}

pub(crate) fn token_matches(token: &str, hash: &str) -> bool {
    token_hash(token).as_bytes().ct_eq(hash.as_bytes()).into()
}

pub(crate) fn b64u(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// The engine refuses padding and stray trailing bits, so each value has one spelling.
pub(crate) fn from_b64u(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok().filter(|bytes| !bytes.is_empty())
}

pub(crate) fn holds_bytes(text: &str, at_least: usize) -> bool {
    from_b64u(text).is_some_and(|bytes| bytes.len() >= at_least)
}

/// Straight from the system, since a forked child would repeat a generator's numbers.
pub(crate) fn random_bytes<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    UnwrapErr(SysRng).fill_bytes(&mut bytes);
    bytes
}

pub(crate) fn random_b64u<const BYTES: usize>() -> String {
    b64u(random_bytes::<BYTES>())
}

/// A version 4 UUID as a URN.
pub(crate) fn random_urn() -> String {
    let bits = u128::from_le_bytes(random_bytes());
    let [a, b, c, d, e] = [(96, 32), (80, 16), (64, 12), (48, 14), (0, 48)]
        .map(|(place, width)| bits >> place & ((1 << width) - 1));
    format!("urn:uuid:{a:08x}-{b:04x}-4{c:03x}-{:04x}-{e:012x}", d | 0x8000)
}

/// Whether this is a lowercase UUID of version 1 to 5, as a URN.
pub(crate) fn is_urn(text: &str) -> bool {
    let groups: Vec<_> = text.strip_prefix("urn:uuid:").unwrap_or("").split('-').collect();
    matches!(groups.as_slice(), [_, _, version, variant, _]
        if version.starts_with(['1', '2', '3', '4', '5']) && variant.starts_with(['8', '9', 'a', 'b']))
        && groups.iter().zip([8, 4, 4, 4, 12]).all(|(group, n)| group.len() == n && is_hex(group))
}

/// Checks for 1 to `max` code points, none an ASCII control.
pub(crate) fn bounded(name: &str, text: &str, max: usize, code: Code) -> Result<()> {
    ensure!((1..=max).contains(&text.chars().count()), code, "{name} needs 1 to {max} characters");
    ensure!(!text.bytes().any(|b| b.is_ascii_control()), code, "{name} holds a control character");
    Ok(())
}

/// Checks the name of a sender or a recipient.
pub(crate) fn party(role: &str, name: &str, code: Code) -> Result<()> {
    bounded(role, name, 512, code)
}

/// A URI's scheme, lowercased.
pub(crate) fn scheme(uri: &str) -> Option<String> {
    let (scheme, _) = uri.split_once(':')?;
    let valid = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.bytes().all(|b| b.is_ascii_alphanumeric() || b"+.-".contains(&b));
    valid.then(|| scheme.to_ascii_lowercase())
}

/// What stands between a URI's `//` and its path, as written.
pub(crate) fn authority(uri: &str) -> Option<&str> {
    uri.split_once(':')?.1.strip_prefix("//")?.split(['/', '?', '#']).next()
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64url_has_one_spelling() {
        assert_eq!(from_b64u("_w"), Some(vec![255]));
        for other in ["", "_x", "_w==", "/w", " _w"] {
            assert_eq!(from_b64u(other), None, "{other}");
        }
    }

    #[test]
    fn made_ids_are_valid_ids() {
        assert!((0..1000).all(|_| is_urn(&random_urn())));
    }
}
