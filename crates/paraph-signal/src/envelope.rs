//! The envelope: a signed pointer from a sender to a recipient.
//!
//! The signature is plain Ed25519 over the RFC 8785 form of every member but `signature`.

use std::ops::Deref;
use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::error::{Code, Result, ensure};
use crate::key::{PrivateKey, PublicKey};
use crate::time::Time;
use crate::{files, json, text};

pub(crate) const PROTO: &str = "ithuriel/1";
pub(crate) const MEDIA_TYPE: &str = "application/ithuriel+json";
/// The most that a receiver or a relay reads as one envelope.
pub(crate) const MAX_BYTES: usize = 65_536;

const INVALID: Code = Code::InvalidEnvelope;

/// A well-formed envelope. That says nothing yet about who signed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    members: Members,
    signature: Option<[u8; 64]>,
    issued: Time,
    expires: Time,
}

/// What the signature covers. The fields stand in byte order, so they serialise canonically.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Members {
    #[serde(deserialize_with = "json::object")]
    pub canonical: Canonical,
    pub expires_at: String,
    pub id: String,
    pub issued_at: String,
    pub key_id: String,
    pub kind: String,
    pub nonce: String,
    pub proto: String,
    pub recipient: String,
    pub sender: String,
}

/// The object that a signal points to, and the exact version its sender saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Canonical {
    pub digest: String,
    pub object_id: String,
    pub uri: String,
}

/// What a sender chooses.
#[derive(Clone, Debug)]
pub struct Draft {
    pub sender: String,
    pub recipient: String,
    pub kind: String,
    pub canonical: Canonical,
    pub ttl_seconds: u64,
}

impl Draft {
    /// Makes an envelope with a fresh id and nonce, valid from now.
    pub fn sign(self, key: &PrivateKey) -> Result<Envelope> {
        ensure!(self.ttl_seconds > 0, INVALID, "the lifetime must be at least one second");
        let now = Time::now().whole();
        let members = Members {
            canonical: self.canonical,
            expires_at: now.plus(self.ttl_seconds).whole().to_string(),
            id: text::random_urn(),
            issued_at: now.to_string(),
            key_id: key.public().id(),
            kind: self.kind,
            nonce: text::random_b64u::<24>(),
            proto: PROTO.into(),
            recipient: self.recipient,
            sender: self.sender,
        };
        members.sign(key)
    }
}

impl Members {
    /// Signs these members as they are.
    pub fn sign(self, key: &PrivateKey) -> Result<Envelope> {
        let signature = text::b64u(key.sign(&self.signing_bytes()));
        Envelope::checked(self, signature.into())
    }

    pub fn signing_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl Envelope {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::from_json(json::parse(bytes)?)
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path)?).map_err(|error| error.in_file(path))
    }

    pub fn from_json(mut value: Value) -> Result<Self> {
        let signature = value.as_object_mut().and_then(|members| members.remove("signature"));
        let members = json::shape(value, INVALID)?;
        Self::checked(
            members,
            signature.ok_or_else(|| INVALID.because("missing field `signature`"))?,
        )
    }

    /// The form of files and request bodies.
    pub fn to_indented(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// The digest that tells this packet from any other with the same id or nonce.
    pub fn fingerprint(&self) -> String {
        text::digest(&serde_json::to_vec(self).unwrap_or_default())
    }

    pub fn issued(&self) -> Time {
        self.issued
    }

    pub fn expires(&self) -> Time {
        self.expires
    }

    pub(crate) fn require_signature(&self) -> Result<&[u8; 64]> {
        self.signature.as_ref().ok_or_else(|| Code::MissingSignature.because("it is not signed"))
    }

    /// The signature alone, whatever the time. To accept a signal takes a [`crate::Verifier`].
    pub fn check_signature(&self, key: &PublicKey) -> Result<()> {
        ensure!(
            key.signed(&self.signing_bytes(), self.require_signature()?),
            Code::InvalidSignature,
            "the signature does not match: the envelope was changed, or signed by another key"
        );
        Ok(())
    }

    pub(crate) fn check_unexpired(&self, now: Time) -> Result<()> {
        ensure!(self.expires > now, Code::Expired, "it expired at {}", self.expires);
        Ok(())
    }

    fn checked(members: Members, signature: Value) -> Result<Self> {
        ensure!(members.proto == PROTO, INVALID, "proto must be {PROTO}");
        ensure!(text::is_urn(&members.id), INVALID, "id must be a urn:uuid: of version 1 to 5");
        text::party("sender", &members.sender, INVALID)?;
        text::party("recipient", &members.recipient, INVALID)?;
        text::bounded("issued_at", &members.issued_at, 64, INVALID)?;
        text::bounded("expires_at", &members.expires_at, 64, INVALID)?;
        let (issued, expires) = (members.issued_at.parse()?, members.expires_at.parse()?);
        ensure!(is_kind(&members.kind), INVALID, "kind must match [a-z0-9][a-z0-9._-]{{0,63}}");
        ensure!(
            members.nonce.len() <= 128 && text::holds_bytes(&members.nonce, 16),
            INVALID,
            "nonce must be 16 to 96 bytes in base64url"
        );
        ensure!(
            members.key_id.strip_prefix("ed25519:").is_some_and(text::is_digest),
            INVALID,
            "key_id must be ed25519:sha256: and 64 lowercase hex digits"
        );
        let signature = decode_signature(signature)?;
        members.canonical.check()?;
        Ok(Self { members, signature, issued, expires })
    }
}

impl Canonical {
    /// Points to these bytes at this URI.
    pub fn of(object_id: &str, uri: &str, bytes: &[u8]) -> Self {
        Self { digest: text::digest(bytes), object_id: object_id.into(), uri: uri.into() }
    }

    fn check(&self) -> Result<()> {
        text::bounded("object_id", &self.object_id, 512, INVALID)?;
        text::bounded("uri", &self.uri, 4096, INVALID)?;
        ensure!(text::scheme(&self.uri).is_some(), INVALID, "uri needs a scheme, such as file://");
        let authority = text::authority(&self.uri).unwrap_or_default();
        ensure!(
            authority.contains('[') == authority.contains(']'),
            INVALID,
            "uri has an unmatched bracket in its host"
        );
        ensure!(
            text::is_digest(&self.digest),
            INVALID,
            "digest must be sha256: and 64 lowercase hex digits"
        );
        Ok(())
    }
}

impl Deref for Envelope {
    type Target = Members;

    fn deref(&self) -> &Members {
        &self.members
    }
}

impl Serialize for Envelope {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            members: &'a Members,
            signature: Option<String>,
        }
        Whole { members: &self.members, signature: self.signature.map(text::b64u) }
            .serialize(writer)
    }
}

fn is_kind(kind: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    kind.len() <= 64
        && kind.starts_with(plain)
        && kind.chars().all(|c| plain(c) || "._-".contains(c))
}

fn decode_signature(signature: Value) -> Result<Option<[u8; 64]>> {
    let bytes = match signature {
        Value::Null => return Ok(None),
        Value::String(encoded) => text::from_b64u(&encoded)
            .ok_or_else(|| Code::InvalidSignatureEncoding.because("signature is not base64url"))?,
        _ => return Err(INVALID.because("signature must be a string")),
    };
    bytes.try_into().map(Some).map_err(|_| INVALID.because("signature must be 64 bytes"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    /// From the ITHURIEL/1 conformance vector `ithuriel1-ed25519-jcs-strings-only-001`.
    const SIGNED: &str = r#"{"canonical":{"digest":"sha256:2f0c944d4cd41a5568ce2d866349ecbd79a11c7e8efbb4f2cce5289ebe0b3770","object_id":"wo:\"snowman\"-\\-☃","uri":"memory:item:☃"},"expires_at":"2026-09-08T04:10:00Z","id":"urn:uuid:123e4567-e89b-42d3-a456-426614174000","issued_at":"2026-09-08T04:00:00Z","key_id":"ed25519:sha256:56475aa75463474c0285df5dbf2bcab73da651358839e9b77481b2eab107708c","kind":"handoff.ready","nonce":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA","proto":"ithuriel/1","recipient":"agent:receiver@example.net","sender":"agent:sender@example.org"}"#;

    fn vector() -> (PrivateKey, Envelope) {
        let key = PrivateKey::from_seed(&std::array::from_fn(|i| i as u8));
        let envelope = serde_json::from_str::<Members>(SIGNED).unwrap().sign(&key).unwrap();
        (key, envelope)
    }

    #[test]
    fn conformance_vector() {
        let (key, envelope) = vector();
        assert_eq!(
            text::b64u(key.public().to_bytes()),
            "A6EHv_POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg"
        );
        assert_eq!(key.public().id(), envelope.key_id);
        assert_eq!(envelope.signing_bytes(), SIGNED.as_bytes());
        assert_eq!(
            json!(envelope)["signature"],
            "n6OiFxxlh3KqiKicNSoOyt4AOIdgSStaYzsXG098ZXVBhCuHUxcbpYLKUWxMfeL1zfKtA6_Bcoie_SC5hMcHAQ"
        );
        assert_eq!(
            envelope.fingerprint(),
            "sha256:cd14c60a43637bc5e0efe8fed6b22590d4f37fb93478134360142d45a0dbf0d3"
        );
        envelope.check_signature(&key.public()).unwrap();
    }

    #[test]
    fn each_malformed_member_gets_its_code() {
        let digest = vector().1.canonical.digest.clone();
        for (pointer, value, code) in [
            ("", json!([]), INVALID),
            ("/proto", json!("ithuriel/2"), INVALID),
            ("/id", json!("urn:uuid:123e4567-e89b-72d3-a456-426614174000"), INVALID),
            ("/id", json!("urn:uuid:123E4567-e89b-42d3-a456-426614174000"), INVALID),
            ("/sender", json!(""), INVALID),
            ("/sender", json!("a\nb"), INVALID),
            ("/sender", json!(7), INVALID),
            ("/recipient", json!("é".repeat(513)), INVALID),
            ("/issued_at", json!("0001-01-01T00:00:00+01:00"), Code::InvalidTimestamp),
            ("/expires_at", json!("tomorrow"), Code::InvalidTimestamp),
            ("/kind", json!("Handoff"), INVALID),
            ("/kind", json!("handoff\n"), INVALID),
            ("/nonce", json!("AAAAAAAAAAAAAAAAAAAA"), INVALID),
            ("/key_id", json!(digest), INVALID),
            ("/signature", json!("a=b"), Code::InvalidSignatureEncoding),
            ("/signature", json!("AAAA"), INVALID),
            ("/canonical", json!([digest, "o", "memory:x"]), INVALID),
            ("/canonical/uri", json!("http://[x"), INVALID),
            ("/canonical/uri", json!(" file:///x"), INVALID),
            ("/canonical/uri", json!("plan.md"), INVALID),
            ("/canonical/digest", json!(digest.to_uppercase()), INVALID),
        ] {
            let mut envelope = json!(vector().1);
            *envelope.pointer_mut(pointer).unwrap() = value.clone();
            assert_eq!(Envelope::from_json(envelope).unwrap_err().code, code, "{pointer} {value}");
        }
    }

    #[test]
    fn members_are_exactly_the_eleven() {
        let whole = json!(vector().1);
        for name in whole.as_object().unwrap().keys() {
            let mut short = whole.clone();
            short.as_object_mut().unwrap().remove(name);
            assert!(Envelope::from_json(short).unwrap_err().message.contains(name));
        }
        let mut mistyped = whole.clone();
        mistyped["canonical"]["uri"] = Value::Null;
        assert!(Envelope::from_json(mistyped).unwrap_err().message.starts_with("canonical: uri: "));
        let mut long = whole;
        long["body"] = json!("do this");
        assert_eq!(Envelope::from_json(long).unwrap_err().code, INVALID);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_survives_both_forms(object_id in "[^\\x00-\\x1f\\x7f]{1,512}") {
            let (key, envelope) = vector();
            let mut members = envelope.members;
            members.canonical.object_id = object_id;
            let envelope = members.sign(&key).unwrap();
            prop_assert_eq!(envelope.signing_bytes(), json::canonical(&*envelope).into_bytes());
            for form in [envelope.to_indented(), json::compact(&envelope)] {
                prop_assert_eq!(&Envelope::parse(form.as_bytes()).unwrap(), &envelope);
            }
        }

        #[test]
        fn no_changed_byte_passes_as_another_envelope(at: prop::sample::Index, byte: u8) {
            let (key, envelope) = vector();
            let mut bytes = envelope.to_indented().into_bytes();
            *at.get_mut(&mut bytes) = byte;
            if let Ok(changed) = Envelope::parse(&bytes) {
                prop_assert_eq!(changed.check_signature(&key.public()).is_ok(), changed == envelope);
            }
        }
    }
}
