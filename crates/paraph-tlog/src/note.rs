//! Signed notes (c2sp.org/signed-note): text, a blank line, then one line for each signature.
//!
//! A signature line is `— NAME BASE64(KEY ID ‖ SIGNATURE)`.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_zebra::{Signature, SigningKey, VerificationKey};
use sha2::{Digest, Sha256};

const ED25519: u8 = 1;
const MOST_SIGNATURES: usize = 100;

/// `NAME+KEY ID+BASE64(0x01 ‖ PUBLIC KEY)`: all that is needed to check a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    id: [u8; 4],
    key: [u8; 32],
}

pub struct NoteSigner {
    verifier: VerifierKey,
    key: SigningKey,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    #[error(
        "that is not a verifier key; it looks like `paraph/…+1a2b3c4d+…`, and `paraph status` prints it"
    )]
    BadKey,
    #[error("it is not a signed checkpoint")]
    Malformed,
    #[error("it is not signed by this key; it may belong to another log")]
    OtherKey,
    #[error("its signature does not match its text")]
    BadSignature,
}

impl VerifierKey {
    fn new(name: &str, key: [u8; 32]) -> Self {
        let digest = Sha256::new()
            .chain_update(name)
            .chain_update([b'\n', ED25519])
            .chain_update(key)
            .finalize();
        Self { name: name.to_owned(), id: digest.first_chunk().copied().unwrap_or_default(), key }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn key(&self) -> [u8; 32] {
        self.key
    }

    /// The note's text, if this key signed it. Other keys' signatures are passed over.
    pub fn open<'a>(&self, note: &'a str) -> Result<&'a str, NoteError> {
        let (text, lines) = note
            .rfind("\n\n")
            .and_then(|end| note.split_at_checked(end + 1))
            .ok_or(NoteError::Malformed)?;
        let lines = lines
            .strip_prefix('\n')
            .and_then(|lines| lines.strip_suffix('\n'))
            .ok_or(NoteError::Malformed)?;
        let mut result = Err(NoteError::OtherKey);
        for (count, line) in lines.split('\n').enumerate() {
            let fields = line
                .strip_prefix("— ")
                .and_then(|line| line.split_once(' '))
                .filter(|_| count < MOST_SIGNATURES);
            let (name, encoded) = fields.ok_or(NoteError::Malformed)?;
            let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| NoteError::Malformed)?;
            if let Some(signature) = bytes.strip_prefix(&self.id).filter(|_| name == self.name) {
                let signature =
                    Signature::from_slice(signature).map_err(|_| NoteError::BadSignature)?;
                let verified = VerificationKey::try_from(self.key)
                    .and_then(|key| key.verify(&signature, text.as_bytes()));
                result = Ok(verified.map(|()| text).map_err(|_| NoteError::BadSignature)?);
            }
        }
        result
    }
}

impl NoteSigner {
    pub fn new(name: &str, seed: [u8; 32]) -> Self {
        let key = SigningKey::from(seed);
        Self { verifier: VerifierKey::new(name, key.verification_key().into()), key }
    }

    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    /// `text` ends in a newline.
    pub fn sign(&self, text: &str) -> String {
        let signature =
            [self.verifier.id.as_slice(), &self.key.sign(text.as_bytes()).to_bytes()].concat();
        format!("{text}\n— {} {}\n", self.verifier.name, BASE64_STANDARD.encode(signature))
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let key = BASE64_STANDARD.encode([[ED25519].as_slice(), &self.key].concat());
        write!(f, "{}+{:08x}+{key}", self.name, u32::from_be_bytes(self.id))
    }
}

impl FromStr for VerifierKey {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let parse = |text: &str| {
            let (name, rest) = text.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(rest.split_once('+')?.1).ok()?;
            let key = Self::new(name, bytes.strip_prefix(&[ED25519])?.try_into().ok()?);
            // Writing it again checks the key id.
            (!name.is_empty()
                && !name.contains(|c: char| c.is_whitespace() || c.is_control())
                && key.to_string() == text)
                .then_some(key)
        };
        parse(text.trim()).ok_or(NoteError::BadKey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_opens_only_unchanged_and_under_its_own_key() {
        let (signer, other) = (NoteSigner::new("log", [1; 32]), NoteSigner::new("log", [2; 32]));
        let key: VerifierKey = signer.verifier().to_string().parse().unwrap();
        let note = signer.sign("text\n");
        assert_eq!(key.open(&note), Ok("text\n"));
        let cosigned = format!("{note}{}", other.sign("text\n").strip_prefix("text\n\n").unwrap());
        assert_eq!(key.open(&cosigned), Ok("text\n"));
        assert_eq!(key.open(&note.replace("text", "next")), Err(NoteError::BadSignature));
        assert_eq!(other.verifier().open(&note), Err(NoteError::OtherKey));
        assert_eq!(key.open("text\n\n— log junk!\n"), Err(NoteError::Malformed));
        assert_eq!(
            key.to_string().replace("log", "gol").parse::<VerifierKey>(),
            Err(NoteError::BadKey)
        );
    }
}
