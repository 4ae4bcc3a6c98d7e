//! Claims over HTTP, from both ends.

use std::time::Duration;

use serde_json::json;

use super::{Claim, Enrolment};
use crate::error::{Code, Result, ensure};
use crate::http::{Client, Incoming, Reply, Request, Service, Target};
use crate::json;
use crate::resolve::Limits;
use crate::transport::MAX_REPLY;
use crate::trust::TrustDatabase;

const DISCOVERY_PATH: &str = "/.well-known/ithuriel-enrollment";
const CLAIM_PATH: &str = "/.well-known/ithuriel/enroll/v1/claims";
const MEDIA_TYPE: &str = "application/ithuriel-enrollment+json";
const MAX_BYTES: usize = 32_768;

/// Posts a claim to an enrolment server, given by its origin or its whole URL.
pub fn post_claim(
    client: &Client,
    endpoint: &str,
    claim: &Claim,
    timeout: Duration,
) -> Result<Vec<u8>> {
    let target = Target::parse(endpoint)?.endpoint(CLAIM_PATH, &[DISCOVERY_PATH]);
    let (body, limits) = (json::compact(claim), Limits { timeout, max_bytes: MAX_REPLY });
    client.fetch(&Request::post(target, MEDIA_TYPE, body.as_bytes()), limits)
}

impl Service for TrustDatabase {
    fn answer(&self, request: &Incoming) -> Result<Reply> {
        match request.route() {
            ("GET", DISCOVERY_PATH) => {
                let description = json!({
                    "profile": "ithuriel-enrollment/1",
                    "claim_endpoint": CLAIM_PATH,
                    "authentication": "one-time-out-of-band-token+ed25519-pop",
                });
                Ok(Reply::new(200, description))
            }
            ("POST", CLAIM_PATH) => {
                request.check_rate()?;
                request.check_media_type(MEDIA_TYPE)?;
                let body = request.body()?;
                ensure!(body.len() <= MAX_BYTES, Code::InvalidBodySize, "over {MAX_BYTES} bytes");
                let enrolled = self.accept(&Claim::from_json(json::parse(body)?)?)?;
                Ok(Reply::new(
                    if enrolled.status == Enrolment::Enrolled { 201 } else { 200 },
                    enrolled,
                ))
            }
            _ => Err(request.not_found()),
        }
    }

    /// Every refusal of a claim looks alike, so that a stranger learns nothing about invites.
    fn refuse(&self, code: Code) -> Reply {
        use Code::*;
        Reply::error(match code {
            NotFound | RateLimited | Overloaded | RequestTimeout => code,
            UnsupportedMediaType | InvalidBodySize => code,
            Storage | Internal | Local => EnrollmentInternalError,
            _ => InvalidEnrollmentClaim,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{LIMITS, RECIPIENT, SENDER, Site, exchange, folder, serve};
    use crate::{Missing, PrivateKey};

    #[test]
    fn enrols_over_tls_and_refuses_all_else_alike() {
        let dir = folder();
        let store =
            TrustDatabase::open(&dir.path().join("t.db"), RECIPIENT, Missing::Create).unwrap();
        let invite = store.invite(SENDER, 900).unwrap();
        let (claim, server) = (invite.claim(&PrivateKey::generate()), serve(store));
        let site = Site::in_front_of(&["two.test"], server.address);
        let reply = post_claim(&site.client(), "https://two.test", &claim, LIMITS.timeout).unwrap();
        assert_eq!(json::parse(&reply).unwrap()["status"], "enrolled");

        let header = format!("Content-Type: {MEDIA_TYPE}\r\n");
        let post =
            |body: &str| exchange(server.address, &format!("POST {CLAIM_PATH}"), &header, body);
        assert_eq!(post(&json::compact(&claim)).0, 200);
        for body in [
            json::compact(invite.claim(&PrivateKey::generate())),
            json::compact(&claim).replace(&invite.invite_id, "unknown"),
            "[".repeat(30_000),
        ] {
            assert_eq!(post(&body), (400, json!({"error": "invalid-enrollment-claim"})));
        }
        assert_eq!(post(&" ".repeat(MAX_BYTES + 1)).0, 413);
    }
}
