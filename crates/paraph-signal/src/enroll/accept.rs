//! The recipient's side of enrolment: makes invites, and judges claims.

use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use super::{Claim, INVITE_VERSION, Invite};
use crate::error::{Code, Result, ensure};
use crate::time::Time;
use crate::trust::{TrustDatabase, TrustedKey, add_key};
use crate::{database, text};

const MAX_TTL_SECONDS: u64 = 86_400;
const CLOCK_WINDOW_SECONDS: u64 = 300;

/// The answer to a claim that holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Enrolled {
    pub status: Enrolment,
    pub sender: String,
    pub key_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Enrolment {
    Enrolled,
    AlreadyEnrolled,
}

impl TrustDatabase {
    /// Makes an invite. Only the hash of its token is stored.
    pub fn invite(&self, sender: &str, ttl_seconds: u64) -> Result<Invite> {
        text::party("sender", sender, Code::Local)?;
        ensure!(
            (1..=MAX_TTL_SECONDS).contains(&ttl_seconds),
            Code::Local,
            "an invite lasts 1 to {MAX_TTL_SECONDS} seconds"
        );
        let now = Time::now().whole();
        let invite = Invite {
            version: INVITE_VERSION.into(),
            invite_id: text::random_urn(),
            recipient: self.recipient.clone(),
            sender: sender.into(),
            token: text::random_b64u::<32>(),
            issued_at: now,
            expires_at: now.plus(ttl_seconds),
        };
        let (hash, expires) = (text::token_hash(&invite.token), invite.expires_at.to_string());
        self.db.execute(
            "INSERT INTO enrollment_invites
                 (invite_id, recipient, sender, token_sha256, issued_at, expires_at)
             VALUES (?, ?, ?, ?, ?, ?)",
            params![invite.invite_id, invite.recipient, sender, hash, now.to_string(), expires],
        )?;
        Ok(invite)
    }

    /// Trusts the claim's key and uses up its invite, both or neither.
    pub fn accept(&self, claim: &Claim) -> Result<Enrolled> {
        self.accept_at(claim, Time::now())
    }

    fn accept_at(&self, claim: &Claim, now: Time) -> Result<Enrolled> {
        let (request, issued) = (&claim.request, claim.request.issued()?);
        ensure!(text::holds_bytes(&claim.token, 32), Code::InvalidEnrollmentToken, "bad token");
        ensure!(
            (now.minus(CLOCK_WINDOW_SECONDS)..=now.plus(CLOCK_WINDOW_SECONDS)).contains(&issued),
            Code::EnrollmentClockWindow,
            "the claim is dated {issued}, over five minutes from now; make a new one"
        );
        self.db.with(|db| {
            let change = database::write(db)?;
            let used_by = check_invite(&change, claim, now)?;
            ensure!(
                request.key.signed(request.signing_text().as_bytes(), &request.signature()?),
                Code::InvalidEnrollmentSignature,
                "the claim was not signed by the key that it names"
            );
            let (sender, key_id) = (request.sender.clone(), request.key.id());
            if let Some(used_by) = used_by {
                ensure!(
                    used_by == key_id,
                    Code::EnrollmentInviteConsumed,
                    "another key used this invite"
                );
                return Ok(Enrolled { status: Enrolment::AlreadyEnrolled, sender, key_id });
            }
            // A row whose key does not match its id is the only way for one id to have two keys.
            add_key(
                &change,
                &sender,
                TrustedKey { not_before: Some(issued), ..request.key.into() },
            )
            .map_err(|error| error.rename(Code::InvalidTrustRecord, Code::TrustKeyConflict))?;
            change.execute(
                "UPDATE enrollment_invites SET consumed_at = ?, consumed_key_id = ?
                 WHERE invite_id = ?",
                [&now.whole().to_string(), &key_id, &request.invite_id],
            )?;
            change.commit()?;
            Ok(Enrolled { status: Enrolment::Enrolled, sender, key_id })
        })
    }
}

/// Checks the claim against its invite, and returns the id of the key that has used it, if any.
fn check_invite(db: &Connection, claim: &Claim, now: Time) -> Result<Option<String>> {
    let request = &claim.request;
    let found = db.query_row(
        "SELECT recipient = ? AND sender = ?, token_sha256, expires_at, consumed_key_id
         FROM enrollment_invites WHERE invite_id = ?",
        [&request.recipient, &request.sender, &request.invite_id],
        |row| <(bool, String, String, Option<String>)>::try_from(row),
    );
    let Some((same_parties, hash, expires, used_by)) = found.optional()? else {
        return Err(Code::EnrollmentInviteNotFound.because("this store made no such invite"));
    };
    ensure!(same_parties, Code::EnrollmentIdentityMismatch, "the invite is for other parties");
    ensure!(text::token_matches(&claim.token, &hash), Code::InvalidEnrollmentToken, "wrong token");
    ensure!(
        now < expires.parse()?,
        Code::EnrollmentInviteExpired,
        "the invite expired at {expires}"
    );
    Ok(used_by)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::fixture::{Fault, RECIPIENT, SENDER, code, folder};
    use crate::trust::Trust;
    use crate::{Missing, PrivateKey};

    #[test]
    fn claims_are_judged_in_the_protocols_order() {
        let (dir, key) = (folder(), PrivateKey::generate());
        let store =
            TrustDatabase::open(&dir.path().join("t.db"), RECIPIENT, Missing::Create).unwrap();
        let invite = store.invite(SENDER, 100).unwrap();
        let faults: [Fault<Claim>; 6] = [
            (Code::InvalidEnrollmentSignature, |c| c.request.key = PrivateKey::generate().public()),
            (Code::InvalidEnrollmentToken, |c| c.token = text::random_b64u::<32>()),
            (Code::EnrollmentIdentityMismatch, |c| c.request.sender = "another".into()),
            (Code::EnrollmentInviteNotFound, |c| c.request.invite_id = text::random_urn()),
            (Code::EnrollmentClockWindow, |c| c.request.issued_at = "0001-01-01T00:00:00Z".into()),
            (Code::InvalidEnrollmentToken, |c| c.token = "short".into()),
        ];
        let mut claim = invite.claim(&key);
        for (expected, fault) in faults {
            fault(&mut claim);
            assert_eq!(code(store.accept(&claim)), expected);
        }
        let late = store.accept_at(&invite.claim(&key), invite.expires_at);
        assert_eq!(code(late), Code::EnrollmentInviteExpired);
        assert!(store.list().unwrap().is_empty());

        for status in [Enrolment::Enrolled, Enrolment::AlreadyEnrolled] {
            assert_eq!(store.accept(&invite.claim(&key)).unwrap().status, status);
        }
        assert!(store.key(SENDER, &key.public().id()).unwrap().unwrap().not_before.is_some());
        let again = store.invite(SENDER, 100).unwrap().claim(&key);
        assert_eq!(code(store.accept(&again)), Code::DuplicateTrustKey);
    }

    #[test]
    fn a_claim_is_good_for_five_minutes() {
        let dir = folder();
        let store =
            TrustDatabase::open(&dir.path().join("t.db"), RECIPIENT, Missing::Create).unwrap();
        let claim = store.invite(SENDER, 900).unwrap().claim(&PrivateKey::generate());
        let after =
            |seconds| store.accept_at(&claim, claim.request.issued().unwrap().plus(seconds));
        assert_eq!(code(after(301)), Code::EnrollmentClockWindow);
        assert_eq!(after(300).unwrap().status, Enrolment::Enrolled);
    }

    #[test]
    fn one_invite_enrols_one_key_however_many_race() {
        let dir = folder();
        let open =
            || TrustDatabase::open(&dir.path().join("t.db"), RECIPIENT, Missing::Create).unwrap();
        let invite = open().invite(SENDER, 900).unwrap();
        let claim = || open().accept(&invite.claim(&PrivateKey::generate()));
        let outcomes =
            thread::scope(|s| [(); 8].map(|()| s.spawn(claim)).map(|t| t.join().unwrap()));
        let refusals: Vec<_> = outcomes.into_iter().filter_map(|o| Some(o.err()?.code)).collect();
        assert_eq!(refusals, [Code::EnrollmentInviteConsumed; 7]);
        assert_eq!(open().list().unwrap()[SENDER].len(), 1);
    }
}
