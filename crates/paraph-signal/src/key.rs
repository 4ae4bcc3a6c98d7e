//! Ed25519 keys, their ids and their files.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use curve25519_dalek::edwards::CompressedEdwardsY;
use ed25519_zebra::{Signature, SigningKey, VerificationKey, batch};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::{Code, Error, Result, ensure};
use crate::{files, json, text};

const PEM_BEGIN: &str = "-----BEGIN PRIVATE KEY-----";
const PEM_END: &str = "-----END PRIVATE KEY-----";

/// The PKCS#8 encoding of an Ed25519 key, up to its seed (RFC 8410, section 7).
const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// A key that signs.
pub struct PrivateKey(SigningKey);

impl PrivateKey {
    pub fn generate() -> Self {
        Self::from_seed(&Zeroizing::new(text::random_bytes()))
    }

    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// Reads an unencrypted PKCS#8 PEM file.
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_pem(&Zeroizing::new(files::read(path)?)).ok_or_else(|| {
            let expected = "not an unencrypted Ed25519 key in PEM, such as keygen's .private.pem";
            Code::Local.because(expected).in_file(path)
        })
    }

    /// Writes `PREFIX.private.pem` and `PREFIX.public.json`, neither of which may exist.
    pub fn save(&self, prefix: &Path) -> Result<(PathBuf, PathBuf)> {
        let private = prefix.with_added_extension("private.pem");
        let public = prefix.with_added_extension("public.json");
        ensure!(private != public, Code::Local, "{} does not end in a name", prefix.display());
        files::check_new(&public, files::PUBLIC)?;
        let der = Zeroizing::new([PKCS8_HEAD, self.0.as_bytes()].concat());
        let pem = Zeroizing::new(format!("{PEM_BEGIN}\n{}\n{PEM_END}\n", STANDARD.encode(&*der)));
        files::make_folder(&private)?;
        files::create(&private, pem.as_bytes(), files::PRIVATE)?;
        files::create(&public, json::indented(self.public()).as_bytes(), files::PUBLIC)?;
        Ok((private, public))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verification_key())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }

    fn from_pem(pem: &[u8]) -> Option<Self> {
        let (body, _) = str::from_utf8(pem).ok()?.split_once(PEM_BEGIN)?.1.split_once(PEM_END)?;
        let der = Zeroizing::new(STANDARD.decode(body.trim()).ok()?);
        Some(Self::from_seed(der.strip_prefix(PKCS8_HEAD)?.try_into().ok()?))
    }
}

/// A key that verifies. In JSON it is `{"key_id", "public_key"}`, and the two must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Record", try_from = "Record")]
pub struct PublicKey(VerificationKey);

impl PublicKey {
    /// Refuses what is not a point, and a small-order point, under which anyone can sign.
    pub fn from_bytes(bytes: [u8; 32]) -> Result<Self> {
        let sound = CompressedEdwardsY(bytes).decompress().filter(|point| !point.is_small_order());
        let key = sound.and_then(|_| VerificationKey::try_from(bytes).ok());
        key.map(Self).ok_or_else(|| Code::InvalidTrustRecord.because("not a usable Ed25519 key"))
    }

    pub fn to_bytes(self) -> [u8; 32] {
        self.0.into()
    }

    /// Reads a `.public.json` file.
    pub fn load(path: &Path) -> Result<Self> {
        files::load(path, |mut value| {
            // A record cut from a trust file may carry its dates along.
            if let Some(members) = value.as_object_mut() {
                members.retain(|name, _| name == "key_id" || name == "public_key");
            }
            json::shape(value, Code::InvalidTrustRecord)
        })
    }

    pub fn id(&self) -> String {
        format!("ed25519:{}", text::digest(&self.to_bytes()))
    }

    pub(crate) fn from_record(key_id: &str, public_key: &str) -> Result<Self> {
        let bytes = text::from_b64u(public_key).and_then(|bytes| bytes.try_into().ok());
        let key = Self::from_bytes(bytes.ok_or_else(|| {
            Code::InvalidTrustRecord.because("public_key is not 32 bytes in base64url")
        })?)?;
        ensure!(key.id() == key_id, Code::InvalidTrustRecord, "key_id is not that of public_key");
        Ok(key)
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        self.0.verify(&Signature::from_bytes(signature), message).is_ok()
    }
}

/// Whether every signature holds, at a third of the cost of asking one by one. Under ZIP 215 the two
/// ways accept exactly the same signatures.
pub(crate) fn all_signed(items: impl IntoIterator<Item = (PublicKey, Vec<u8>, [u8; 64])>) -> bool {
    let mut together = batch::Verifier::new();
    for (key, message, signature) in items {
        together.queue((key.0.into(), Signature::from_bytes(&signature), &message));
    }
    together.verify(rand::rng()).is_ok()
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    key_id: String,
    public_key: String,
}

impl From<PublicKey> for Record {
    fn from(key: PublicKey) -> Self {
        Self { key_id: key.id(), public_key: text::b64u(key.to_bytes()) }
    }
}

impl TryFrom<Record> for PublicKey {
    type Error = String;

    fn try_from(record: Record) -> Result<Self, String> {
        Self::from_record(&record.key_id, &record.public_key).map_err(|error: Error| error.message)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::fixture::{code, folder};

    #[test]
    fn key_files_survive_a_windows_editor_and_are_never_overwritten() {
        let (dir, key) = (folder(), PrivateKey::generate());
        let (private, public) = key.save(&dir.path().join("new/a.b")).unwrap();
        assert!(private.ends_with("new/a.b.private.pem"));
        assert!(PrivateKey::generate().save(&dir.path().join("new/a.b")).is_err());
        for path in [&private, &public] {
            let text = fs::read_to_string(path).unwrap().replace('\n', "\r\n");
            fs::write(path, format!("\u{feff}{text}\r\n")).unwrap();
        }
        assert_eq!(PrivateKey::load(&private).unwrap().public(), key.public());
        assert_eq!(PublicKey::load(&public).unwrap(), key.public());
    }

    #[test]
    fn a_small_order_key_is_refused() {
        let identity = std::array::from_fn(|i| u8::from(i == 0));
        for weak in [identity, [0; 32]] {
            assert_eq!(code(PublicKey::from_bytes(weak)), Code::InvalidTrustRecord);
        }
    }
}
