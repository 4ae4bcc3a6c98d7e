//! Enrolment: a sender turns a one-time invite into a trusted key, by proving that it holds the key.
//!
//! Invites and claims are secrets. Enrolling gives neither a relay ticket nor any authority.

mod accept;
mod endpoint;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::accept::{Enrolled, Enrolment};
pub use self::endpoint::post_claim;
use crate::error::{Code, Result, ensure};
use crate::key::{PrivateKey, PublicKey};
use crate::time::Time;
use crate::{files, json, text};

const INVITE_VERSION: &str = "ithuriel-enroll-invite/1";
const REQUEST_VERSION: &str = "ithuriel-enroll-request/1";
const CLAIM_VERSION: &str = "ithuriel-enroll-claim/1";

/// A recipient's offer to trust one key for one sender.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invite {
    version: String,
    pub invite_id: String,
    pub recipient: String,
    pub sender: String,
    token: String,
    pub issued_at: Time,
    pub expires_at: Time,
}

/// An invite's token, and a request signed by the key that is to be trusted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    version: String,
    token: String,
    #[serde(deserialize_with = "json::object")]
    request: Request,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    version: String,
    invite_id: String,
    recipient: String,
    sender: String,
    /// As written, because it is signed as written.
    issued_at: String,
    nonce: String,
    #[serde(deserialize_with = "json::object")]
    key: PublicKey,
    signature: String,
}

impl Invite {
    pub fn load(path: &Path) -> Result<Self> {
        files::load(path, Self::from_json)
    }

    pub fn from_json(value: Value) -> Result<Self> {
        let invalid = Code::InvalidEnrollmentInvite;
        let invite: Self = json::shape(value, invalid)?;
        ensure!(invite.version == INVITE_VERSION, invalid, "version must be {INVITE_VERSION}");
        ensure!(text::is_urn(&invite.invite_id), invalid, "invite_id must be a urn:uuid:");
        text::party("recipient", &invite.recipient, invalid)?;
        text::party("sender", &invite.sender, invalid)?;
        ensure!(text::holds_bytes(&invite.token, 32), invalid, "the token is cut short or damaged");
        ensure!(invite.issued_at < invite.expires_at, invalid, "it expires before it is issued");
        Ok(invite)
    }

    /// Claims the invite for this key. The claim must reach the recipient within five minutes.
    pub fn claim(&self, key: &PrivateKey) -> Claim {
        let mut request = Request {
            version: REQUEST_VERSION.into(),
            invite_id: self.invite_id.clone(),
            recipient: self.recipient.clone(),
            sender: self.sender.clone(),
            issued_at: Time::now().whole().to_string(),
            nonce: text::random_b64u::<16>(),
            key: key.public(),
            signature: String::new(),
        };
        request.signature = text::b64u(key.sign(request.signing_text().as_bytes()));
        Claim { version: CLAIM_VERSION.into(), token: self.token.clone(), request }
    }
}

impl Claim {
    pub fn load(path: &Path) -> Result<Self> {
        files::load(path, Self::from_json)
    }

    pub fn from_json(value: Value) -> Result<Self> {
        let invalid = Code::InvalidEnrollmentClaim;
        let claim: Self = json::shape(value, invalid)?;
        let request = &claim.request;
        ensure!(
            claim.version == CLAIM_VERSION && request.version == REQUEST_VERSION,
            invalid,
            "the versions must be {CLAIM_VERSION} and {REQUEST_VERSION}"
        );
        ensure!(text::holds_bytes(&request.nonce, 16), invalid, "the nonce needs 16 bytes");
        request.issued()?;
        request.signature()?;
        Ok(claim)
    }
}

impl Request {
    fn signing_text(&self) -> String {
        let mut members = json::sorted(self);
        members.as_object_mut().map(|members| members.remove("signature"));
        json::canonical(members)
    }

    fn issued(&self) -> Result<Time> {
        self.issued_at.parse::<Time>().map_err(|error| error.recode(Code::InvalidEnrollmentClaim))
    }

    fn signature(&self) -> Result<[u8; 64]> {
        let bytes = text::from_b64u(&self.signature).and_then(|bytes| bytes.try_into().ok());
        bytes.ok_or_else(|| Code::InvalidEnrollmentClaim.because("the signature needs 64 bytes"))
    }
}
