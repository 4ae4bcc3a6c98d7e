//! Passkeys: a person's WebAuthn credentials, and the check of what one has signed.
//!
//! The steps are those of WebAuthn Level 3, section 7.2, that need no ceremony state, so they give
//! the same answer offline. The signature counter is not read: synced passkeys leave it at 0.

use std::fmt;
use std::str::FromStr;

use base64::display::Base64Display;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use p256::ecdsa::signature::Verifier;
use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{
    Digest, EntryId, Header, Invalid, Name, Op, PublicKey, Signature, serde_as_text, words,
};

/// Bytes in a credential's id, its key, or either signed part of an assertion.
const BYTES: usize = 2048;
/// The DER of a SubjectPublicKeyInfo, up to the key itself (RFC 5480 and RFC 8410).
const P256_INFO: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
                           \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const ED25519_INFO: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
const BACKUP_ELIGIBLE: u8 = 0x08;
const BACKED_UP: u8 = 0x10;

objects! {
    /// Gives the signer, a human, one more key. It answers holds and stops things, and no more.
    pub struct AddPasskey {
        /// What its holder calls it.
        pub label: String,
        /// The one site whose pages it signs for.
        pub site: Site,
        /// By which a browser finds it.
        pub credential: Bytes,
        /// A SubjectPublicKeyInfo, of P-256 or Ed25519.
        pub public: Bytes,
        /// What the authenticator claimed when it was made. An assertion may claim less, not more.
        pub grade: Grade,
    }

    /// What a passkey signed. The signature itself is in the request's header, like any other.
    #[derive(PartialEq, Eq)]
    pub struct Assertion {
        pub public: Bytes,
        pub authenticator_data: Bytes,
        pub client_data: Bytes,
    }

    pub struct PasskeyView {
        /// Where it was added. Revoking this entry ends it.
        pub entry: EntryId,
        pub holder: Name,
        /// What it goes by in a request's header.
        pub key: PublicKey,
        pub passkey: AddPasskey,
        ?
        pub last_used: Option<crate::Time>,
        pub revoked_by: Option<EntryId>,
    }
}

words! {
    /// From the weaker to the stronger. As an `Option`, a key in a file is below both.
    pub enum Grade("passkey or device-bound") {
        Passkey = "passkey",
        /// The authenticator says that the key cannot leave it. Nothing attests to that.
        DeviceBound = "device-bound",
    }
}

/// A web origin where passkeys work: `https://HOST[:PORT]`, or `http://localhost[:PORT]`.
///
/// The port counts, though WebAuthn ignores it: another program on this host is another site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site(String);

/// Written in base64url with no padding, as WebAuthn has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: Bytes,
    origin: Site,
    #[serde(default)]
    cross_origin: bool,
    top_origin: Option<String>,
}

enum Verifying {
    Es256(p256::ecdsa::VerifyingKey),
    EdDsa(PublicKey),
}

impl AddPasskey {
    /// What it goes by in a request's header.
    pub fn key(&self) -> PublicKey {
        fingerprint(&self.site, &self.public)
    }

    /// Whether the header names it, for an operation that it may sign. A key that could once be
    /// copied is never device-bound, whatever its holder now claims.
    pub fn fits(&self, header: &Header) -> bool {
        header.op.takes_passkey() && header.grade() <= Some(self.grade) && self.key() == header.key
    }

    /// Whether its key is of a kind that can be checked, and that only its holder can sign for.
    pub fn is_strong(&self) -> bool {
        Verifying::read(&self.public).is_some()
    }
}

impl Assertion {
    /// Whether the passkey that goes by `key` signed `message` on its own site, with its user verified.
    #[must_use]
    pub fn verifies(&self, key: &PublicKey, message: &[u8], signature: &Signature) -> bool {
        // serde would also fill a struct from an array.
        let object = Some(self.client_data.0.trim_ascii()).filter(|json| json.starts_with(b"{"));
        let Some(Ok(client)) = object.map(serde_json::from_slice::<ClientData>) else {
            return false;
        };
        let data = &self.authenticator_data.0;
        let signed = [data.as_slice(), &Digest::of(&self.client_data.0).0].concat();
        client.r#type == "webauthn.get"
            && client.challenge.0 == Digest::of(message).0
            && !client.cross_origin
            && client.top_origin.is_none()
            && fingerprint(&client.origin, &self.public) == *key
            && client.origin.grade_of(data).is_some()
            && Verifying::read(&self.public).is_some_and(|key| key.verifies(&signed, signature))
    }

    pub fn grade(&self) -> Grade {
        Grade::of(self.authenticator_data.0.get(32).copied().unwrap_or(BACKUP_ELIGIBLE))
    }

    /// A browser's signature in the 64 bytes that a header has: ES256's DER becomes `r`, then `s`.
    pub fn signature(&self, from_browser: &[u8]) -> Option<Signature> {
        match Verifying::read(&self.public)? {
            Verifying::Es256(_) => {
                Some(p256::ecdsa::Signature::from_der(from_browser).ok()?.to_bytes().into())
            }
            Verifying::EdDsa(_) => from_browser.try_into().ok(),
        }
        .map(Signature)
    }
}

impl Grade {
    fn of(flags: u8) -> Self {
        if flags & BACKUP_ELIGIBLE == 0 { Self::DeviceBound } else { Self::Passkey }
    }

    /// As in "signed with …".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Passkey => "a passkey",
            Self::DeviceBound => "a device-bound passkey",
        }
    }
}

impl Site {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As in HTTP's `Host` header.
    pub fn authority(&self) -> &str {
        self.0.split_once("://").map_or("", |(_, authority)| authority)
    }

    /// WebAuthn's relying party id.
    pub fn host(&self) -> &str {
        self.authority().split(':').next().unwrap_or_default()
    }

    /// What authenticator data claims, if it is for this host and a verified user who was present.
    pub fn grade_of(&self, authenticator_data: &[u8]) -> Option<Grade> {
        let (host, rest) = authenticator_data.split_first_chunk()?;
        let ([flags, ..], wanted) = (rest.first_chunk::<5>()?, USER_PRESENT | USER_VERIFIED);
        let is_possible = flags & BACKUP_ELIGIBLE != 0 || flags & BACKED_UP == 0;
        (*host == Digest::of(self.host()).0 && flags & wanted == wanted && is_possible)
            .then(|| Grade::of(*flags))
    }
}

impl Op {
    /// A passkey cannot add a key, a delegation or a policy.
    fn takes_passkey(self) -> bool {
        matches!(self, Self::Approve | Self::Reject | Self::Revoke | Self::Freeze | Self::Unfreeze)
    }
}

impl Verifying {
    fn read(Bytes(info): &Bytes) -> Option<Self> {
        if let Some(point) = info.strip_prefix(P256_INFO).filter(|point| point.len() == 65) {
            return p256::ecdsa::VerifyingKey::from_sec1_bytes(point).ok().map(Self::Es256);
        }
        let key = PublicKey(info.strip_prefix(ED25519_INFO)?.try_into().ok()?);
        key.is_strong().then_some(Self::EdDsa(key))
    }

    fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        match self {
            Self::Es256(key) => p256::ecdsa::Signature::from_slice(&signature.0)
                .is_ok_and(|signature| key.verify(message, &signature).is_ok()),
            Self::EdDsa(key) => key.verifies(message, signature),
        }
    }
}

/// It covers the site, so an assertion made on any other is one by a key that no one has enrolled.
fn fingerprint(site: &Site, public: &Bytes) -> PublicKey {
    PublicKey(Digest::of(format!("paraph/1 passkey\n{site}\n{public}\n")).0)
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Site {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let site = Self(text.to_owned());
        let (host, port) = (site.host(), site.authority().split_once(':').map(|(_, port)| port));
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
        let fits = (text.starts_with("https://")
            || text.starts_with("http://") && host == "localhost")
            && (1..=253).contains(&host.len())
            && host.chars().all(is_plain)
            && host.parse::<std::net::Ipv4Addr>().is_err()
            && port.is_none_or(|port| port.parse::<u16>().is_ok_and(|it| it.to_string() == port));
        fits.then_some(site).ok_or_else(|| {
            Invalid::new(text, "a site for passkeys: https://, a host name, and no path")
        })
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_URL_SAFE_NO_PAD).fmt(f)
    }
}

impl FromStr for Bytes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|bytes| bytes.len() <= BYTES);
        bytes.map(Self).ok_or_else(|| Invalid::new(text, "at most 2 KiB in base64url"))
    }
}

serde_as_text!(Site, Bytes);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_an_origin_where_passkeys_work() {
        for text in ["https://a.org", "https://a-1.org:8443", "http://localhost:7342"] {
            assert_eq!(text.parse::<Site>().unwrap().as_str(), text);
        }
        let others =
            ["http://a.org", "ftp://localhost", "https://", "https://A.org", "https://a.org/"];
        for text in others.into_iter().chain(["https://192.0.2.1", "https://a.org:080"]) {
            assert!(text.parse::<Site>().is_err(), "{text}");
        }
    }
}
