//! Ed25519 keys and signatures. Alone or in a batch, exactly the same ones verify (ZIP 215).

use std::fmt;
use std::str::FromStr;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use curve25519_dalek::edwards::CompressedEdwardsY;
use ed25519_zebra::{SigningKey, VerificationKey, VerificationKeyBytes, batch};

use crate::{Digest, Invalid, Name, serde_as_text};

/// Written in base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(pub [u8; 32]);

/// Written in base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature(pub [u8; 64]);

/// Wiped from memory when dropped. Its text form is the seed in base64.
#[derive(Clone)]
pub struct SecretKey(Box<SigningKey>);

impl PublicKey {
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        VerificationKey::try_from(self.0)
            .is_ok_and(|key| key.verify(&signature.0.into(), message).is_ok())
    }

    /// Anyone can sign for a key of small order, and ZIP 215 accepts those, so none is enrolled.
    pub fn is_strong(&self) -> bool {
        CompressedEdwardsY(self.0).decompress().is_some_and(|point| !point.is_small_order())
    }

    /// `LABEL+TAG`: the name of a fresh key. The tag keeps one issuer from taking another's name.
    pub fn fresh_name(&self, label: &str) -> Result<Name, Invalid> {
        let tag: String = Digest::of(self.0).to_string().chars().take(16).collect();
        format!("{label}+{tag}").parse()
    }

    /// Whether `name` is one that [`Self::fresh_name`] gives.
    pub fn is_named(&self, name: &Name) -> bool {
        name.as_str()
            .split_once('+')
            .is_some_and(|(label, _)| self.fresh_name(label).as_ref() == Ok(name))
    }
}

/// Whether each signature verifies. Many cost far less together than one by one.
pub fn verify_all(items: &[(PublicKey, String, Signature)]) -> Vec<bool> {
    let together = || {
        let mut batch = batch::Verifier::new();
        for (key, message, signature) in items {
            batch.queue((VerificationKeyBytes::from(key.0), signature.0.into(), message));
        }
        // The randomness makes the batch sound; it cannot change which signatures are valid.
        batch.verify(rand::rng()).is_ok()
    };
    if items.len() > 1 && together() {
        return vec![true; items.len()];
    }
    items
        .iter()
        .map(|(key, message, signature)| key.verifies(message.as_bytes(), signature))
        .collect()
}

impl SecretKey {
    pub fn random() -> Self {
        Self::from_seed(crate::random_bytes())
    }

    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(Box::new(seed.into()))
    }

    pub fn seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verification_key().into())
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature(self.0.sign(message).to_bytes())
    }

    /// The text form. There is no `Display`, so that a secret is never printed by accident.
    pub fn reveal(&self) -> String {
        BASE64_STANDARD.encode(self.seed())
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SecretKey(of {})", self.public())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_STANDARD).fmt(f)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_STANDARD).fmt(f)
    }
}

fn parse_base64<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (BASE64_STANDARD.decode_slice(text, &mut bytes) == Ok(N)).then_some(bytes)
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_base64(text)
            .map(Self)
            .ok_or_else(|| Invalid::new(text, "a public key: 32 bytes in base64"))
    }
}

impl FromStr for Signature {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_base64(text)
            .map(Self)
            .ok_or_else(|| Invalid::new(text, "a signature: 64 bytes in base64"))
    }
}

impl FromStr for SecretKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_base64(text)
            .map(Self::from_seed)
            .ok_or_else(|| Invalid::new("…", "a secret key: 32 bytes in base64"))
    }
}

serde_as_text!(PublicKey, Signature);

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    #[test]
    fn a_batch_accepts_what_single_verification_accepts() {
        let key = SecretKey::from_seed([1; 32]);
        let mut items = vec![(key.public(), "a".to_owned(), key.sign(b"a"))];
        // Cofactorless verification would differ from a batch on these.
        for (a, r) in EIGHT_TORSION.iter().zip(EIGHT_TORSION.iter().rev()) {
            let signature = [r.compress().0, [0; 32]].concat().try_into().unwrap();
            items.push((PublicKey(a.compress().0), "b".to_owned(), Signature(signature)));
        }
        let singly = |items: &[(PublicKey, String, Signature)]| -> Vec<bool> {
            items
                .iter()
                .map(|(key, message, signature)| key.verifies(message.as_bytes(), signature))
                .collect()
        };
        assert_eq!(verify_all(&items), singly(&items));
        items.push((key.public(), "c".to_owned(), key.sign(b"a")));
        assert_eq!(verify_all(&items), singly(&items));
        assert_eq!(verify_all(&items).last(), Some(&false));
        assert!(key.public().is_strong());
        assert!(EIGHT_TORSION.iter().all(|point| !PublicKey(point.compress().0).is_strong()));
    }
}
