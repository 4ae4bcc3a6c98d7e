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
pub type VerifierKey = NoteKey<ED25519>;
pub type NoteSigner = NoteSecret<ED25519>;

/// An Ed25519 key for one type of note signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoteKey<const TYPE: u8> {
    name: String,
    id: [u8; 4],
    key: [u8; 32],
}

pub struct NoteSecret<const TYPE: u8> {
    verifier: NoteKey<TYPE>,
    key: SigningKey,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    #[error(
        "that is not a log's key; it looks like `paraph/…+1a2b3c4d+…`, and `paraph status` prints it"
    )]
    BadKey,
    #[error(
        "that is not a witness's Ed25519 key; it looks like `NAME+1a2b3c4d+B…`, and `paraph witness serve` prints it"
    )]
    BadWitnessKey,
    #[error("it is not a signed checkpoint")]
    Malformed,
    #[error("it is not signed by this key; it may belong to another log")]
    OtherKey,
    #[error("its signature does not match its text")]
    BadSignature,
}

/// A note's text, and its signature lines.
pub fn split_note(note: &str) -> Result<(&str, &str), NoteError> {
    let is_plain = note.ends_with('\n') && note.bytes().all(|byte| byte >= b' ' || byte == b'\n');
    let end = note.rfind("\n\n").filter(|_| is_plain).ok_or(NoteError::Malformed)?;
    note.get(..=end).zip(note.get(end + 2..)).ok_or(NoteError::Malformed)
}

impl<const TYPE: u8> NoteKey<TYPE> {
    fn new(name: &str, key: [u8; 32]) -> Self {
        let digest = Sha256::new()
            .chain_update(name)
            .chain_update([b'\n', TYPE])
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

    /// This key's line among a note's signatures, and what it holds after the key id. Every line of
    /// its must pass `check`; other keys' are passed over.
    pub(crate) fn find<'a, T>(
        &self,
        lines: &'a str,
        check: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<(&'a str, T), NoteError> {
        let mut result = Err(NoteError::OtherKey);
        for (count, line) in lines.split_terminator('\n').enumerate() {
            let fields = line
                .strip_prefix("— ")
                .and_then(|line| line.split_once(' '))
                .filter(|(name, _)| count < MOST_SIGNATURES && is_name(name));
            let (name, encoded) = fields.ok_or(NoteError::Malformed)?;
            let bytes = BASE64_STANDARD.decode(encoded).ok().filter(|it| it.len() > self.id.len());
            let bytes = bytes.ok_or(NoteError::Malformed)?;
            if let Some(signature) = bytes.strip_prefix(&self.id).filter(|_| name == self.name) {
                result = Ok((line, check(signature).ok_or(NoteError::BadSignature)?));
            }
        }
        result
    }

    pub(crate) fn verify(&self, message: &str, signature: &[u8]) -> Option<()> {
        VerificationKey::try_from(self.key)
            .ok()?
            .verify(&Signature::from_slice(signature).ok()?, message.as_bytes())
            .ok()
    }
}

impl VerifierKey {
    /// The note's text, if this key signed it.
    pub fn open<'a>(&self, note: &'a str) -> Result<&'a str, NoteError> {
        let (text, lines) = split_note(note)?;
        self.find(lines, |signature| self.verify(text, signature)).map(|_| text)
    }
}

impl<const TYPE: u8> NoteSecret<TYPE> {
    pub fn new(name: &str, seed: [u8; 32]) -> Self {
        let key = SigningKey::from(seed);
        Self { verifier: NoteKey::new(name, key.verification_key().into()), key }
    }

    pub fn verifier(&self) -> &NoteKey<TYPE> {
        &self.verifier
    }

    /// A signature line, with `lead` between the key id and the signature.
    pub(crate) fn line(&self, lead: &[u8], message: &str) -> String {
        let bytes =
            [&self.verifier.id, lead, &self.key.sign(message.as_bytes()).to_bytes()].concat();
        format!("— {} {}\n", self.verifier.name, BASE64_STANDARD.encode(bytes))
    }
}

impl NoteSigner {
    /// `text` ends in a newline.
    pub fn sign(&self, text: &str) -> String {
        format!("{text}\n{}", self.line(&[], text))
    }
}

impl<const TYPE: u8> fmt::Display for NoteKey<TYPE> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let key = BASE64_STANDARD.encode([[TYPE].as_slice(), &self.key].concat());
        write!(f, "{}+{:08x}+{key}", self.name, u32::from_be_bytes(self.id))
    }
}

impl<const TYPE: u8> FromStr for NoteKey<TYPE> {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let parse = |text: &str| {
            let (name, rest) = text.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(rest.split_once('+')?.1).ok()?;
            let key = Self::new(name, bytes.strip_prefix(&[TYPE])?.try_into().ok()?);
            // Writing it again checks the key id.
            (is_name(name) && key.to_string() == text).then_some(key)
        };
        parse(text.trim()).ok_or(if TYPE == ED25519 {
            NoteError::BadKey
        } else {
            NoteError::BadWitnessKey
        })
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '+')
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

    #[test]
    fn what_the_specification_forbids_is_refused_even_in_a_strangers_line() {
        let signer = NoteSigner::new("log", [1; 32]);
        let with = |line: &str| format!("{}{line}\n", signer.sign("text\n"));
        assert!(signer.verifier().open(&with("— other AAAAAAA=")).is_ok());
        let lines = ["— \x1b[2J AAAAAAA=", "—  AAAAAAA=", "— a+b AAAAAAA=", "— other AAAAAA=="];
        for note in lines.map(with).into_iter().chain([signer.sign("a\tb\n")]) {
            assert_eq!(signer.verifier().open(&note), Err(NoteError::Malformed), "{note}");
        }
    }
}
