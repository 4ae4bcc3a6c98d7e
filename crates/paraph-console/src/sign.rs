//! Signing with a passkey: a request for the kernel, or a sign-in.
//!
//! The console drafts a request and remembers nothing of it. The draft comes back with the
//! assertion, and it is the kernel that checks the one against the other.

use paraph_core::{
    Answer, AnswerKind, Approve, Assertion, Body, Bytes, Digest, Duration, EntryId, Fault, Header,
    Name, Named, Op, PasskeyView, PublicKey, Reject, Request, Revoke, Salt, Seen, Signature, Site,
    Time, Waive,
};
use paraph_effects::Masker;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::access::Visitor;
use crate::console::Shared;

/// A request is heard for a minute after its time. Dating it ahead leaves time to find a phone.
const DATED_AHEAD: Duration = Duration::seconds(50);
const CEREMONY: Duration = Duration::seconds(100);

/// What a button asks for. `action` is the digest that was on the card.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Wish {
    Approve { hold: EntryId, action: Digest, note: String },
    Waive { hold: EntryId, action: Digest, note: String, pattern: String, lasts: String },
    Reject { hold: EntryId, action: Digest, note: String },
    Revoke { entry: EntryId },
    Freeze { name: Name },
    Unfreeze { name: Name },
}

/// A request that lacks only its signature.
#[derive(Serialize, Deserialize)]
pub(crate) struct Draft {
    op: Op,
    time: Time,
    nonce: Salt,
    seen: Seen,
    body: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SignIn {
    time: Time,
    nonce: Salt,
}

/// What a browser gives back.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Signed<T> {
    draft: T,
    credential: Bytes,
    authenticator_data: Bytes,
    client_data: Bytes,
    signature: Bytes,
}

impl Shared {
    pub(crate) fn begin(&self, visitor: &Visitor, wish: Wish) -> Result<Value, Fault> {
        let credentials = self.credentials(visitor);
        if credentials.is_empty() {
            return Err(Fault::Denied(format!(
                "{} has no passkey for this address; `paraph passkey add` makes one",
                visitor.name
            )));
        }
        let (body, checkpoint) = (self.body(visitor, wish)?, self.kernel.checkpoint()?);
        let bytes = body.to_bytes();
        // What the kernel would refuse to read is not worth a fingerprint.
        Body::parse(body.op(), &bytes).map_err(|why| Fault::Malformed(why.0))?;
        let draft = Draft {
            op: body.op(),
            time: self.kernel.now() + DATED_AHEAD,
            nonce: Salt::random(),
            seen: Seen { size: checkpoint.size(), root: Digest(checkpoint.root().0) },
            body: String::from_utf8_lossy(&bytes).into_owned(),
        };
        let message = draft.header(&visitor.name).passkey_message(self.kernel.origin());
        Ok(ceremony(&visitor.site, &message, &credentials, &draft))
    }

    pub(crate) fn finish(&self, visitor: &Visitor, signed: Signed<Draft>) -> Result<Value, Fault> {
        let passkeys = self.kernel.passkeys_called(&signed.credential)?;
        let is_theirs = |known: &&PasskeyView| {
            known.holder == visitor.name && known.passkey.site == visitor.site
        };
        let known = passkeys.iter().find(is_theirs).ok_or_else(unheard)?;
        let (assertion, signature) = signed.by(known).ok_or_else(unheard)?;
        let (key, passkey) = (known.key, Some(assertion.into()));
        let header = Header { key, signature, passkey, ..signed.draft.header(&visitor.name) };
        match self.kernel.submit(Request { header, body: signed.draft.body.into_bytes() }) {
            Ok(Answer { result: AnswerKind::Done, reason, entry, .. }) => {
                Ok(json!({"entry": entry, "reason": reason}))
            }
            Ok(answer) => Err(Fault::Denied(answer.reason)),
            Err(Fault::Unauthenticated) => Err(unheard()),
            Err(fault) => Err(fault),
        }
    }

    /// It names no credential, since whoever asks is not yet known.
    pub(crate) fn begin_sign_in(&self, site: &Site) -> Value {
        let draft = SignIn { time: self.kernel.now(), nonce: Salt::random() };
        ceremony(site, &self.sign_in_message(&draft), &[], &draft)
    }

    pub(crate) fn finish_sign_in(
        &self,
        site: &Site,
        signed: Signed<SignIn>,
    ) -> Result<Visitor, Fault> {
        let (message, now) = (self.sign_in_message(&signed.draft), self.kernel.now());
        let has_signed = |known: &PasskeyView| {
            known.passkey.site == *site
                && signed.by(known).is_some_and(|(assertion, signature)| {
                    assertion.verifies(&known.key, message.as_bytes(), &signature)
                })
        };
        let known = self.kernel.passkeys_called(&signed.credential)?.into_iter().find(has_signed);
        let PasskeyView { holder: name, key, .. } = known.ok_or_else(unheard)?;
        let (SignIn { time, nonce }, mut answered) = (signed.draft, self.answered.lock());
        answered.retain(|_, time| now.since(*time) <= CEREMONY);
        if now.since(time) > CEREMONY || answered.insert(nonce, time).is_some() {
            return Err(unheard());
        }
        // Someone who is frozen is told so.
        self.kernel.look(&name, |_| ())?;
        Ok(Visitor { name, key, site: site.clone() })
    }

    /// The person's passkeys that work on this site, as WebAuthn lists them.
    pub(crate) fn credentials(&self, visitor: &Visitor) -> Vec<Value> {
        let mut known = self.kernel.look(&visitor.name, |it| it.passkeys()).unwrap_or_default();
        known.retain(|known| {
            known.holder == visitor.name
                && known.passkey.site == visitor.site
                && known.revoked_by.is_none()
        });
        known.iter().map(|it| json!({"type": "public-key", "id": it.passkey.credential})).collect()
    }

    fn sign_in_message(&self, SignIn { time, nonce }: &SignIn) -> String {
        format!("paraph/1 sign-in\n{}\n{nonce}\n{}\n", time.0, self.secret)
    }

    fn body(&self, visitor: &Visitor, wish: Wish) -> Result<Body, Fault> {
        // A note is logged for good. No one needs to match its masks, so their key is thrown away.
        let masker = Masker::new(rand::random());
        let noted = |note: String| Some(masker.text(note.trim())).filter(|note| !note.is_empty());
        Ok(match wish {
            Wish::Approve { hold, action, note } => {
                Body::Approve(Approve { hold, action, note: noted(note), waive: None })
            }
            Wish::Waive { hold, action, note, pattern, lasts } => {
                let waive = Some(self.waiver(visitor, hold, pattern.trim(), &lasts, &masker)?);
                Body::Approve(Approve { hold, action, note: noted(note), waive })
            }
            Wish::Reject { hold, action, note } => {
                Body::Reject(Reject { hold, action, note: noted(note) })
            }
            Wish::Revoke { entry } => Body::Revoke(Revoke::Entry(entry)),
            Wish::Freeze { name } => Body::Freeze(Named { name }),
            Wish::Unfreeze { name } => Body::Unfreeze(Named { name }),
        })
    }

    fn waiver(
        &self,
        visitor: &Visitor,
        hold: EntryId,
        typed: &str,
        lasts: &str,
        masker: &Masker,
    ) -> Result<Waive, Fault> {
        let held = self.entries(&visitor.name, [hold])?.pop();
        let action = held.as_ref().and_then(|held| held.action());
        let action =
            action.ok_or_else(|| Fault::NotFound(format!("entry {hold} is not a hold")))?;
        let ttl = lasts.parse().map_err(|why| Fault::Malformed(format!("{why}")))?;
        paraph_effects::waiver(typed, ttl, action, None, masker)
            .map_err(|why| Fault::Malformed(why.to_string()))
    }
}

impl Draft {
    /// With no key or signature yet. Neither is part of what a passkey signs.
    fn header(&self, identity: &Name) -> Header {
        Header {
            identity: identity.clone(),
            key: PublicKey([0; 32]),
            op: self.op,
            time: self.time,
            nonce: self.nonce,
            body: Digest::of(&self.body),
            seen: Some(self.seen),
            signature: Signature([0; 64]),
            passkey: None,
        }
    }
}

impl<T> Signed<T> {
    fn by(&self, known: &PasskeyView) -> Option<(Assertion, Signature)> {
        let assertion = Assertion {
            public: known.passkey.public.clone(),
            authenticator_data: self.authenticator_data.clone(),
            client_data: self.client_data.clone(),
        };
        assertion.signature(&self.signature.0).map(|signature| (assertion, signature))
    }
}

/// The options for `navigator.credentials.get`, and the draft to send back with its answer.
fn ceremony(site: &Site, message: &str, credentials: &[Value], draft: &impl Serialize) -> Value {
    let options = json!({
        "rpId": site.host(),
        "challenge": Bytes(Digest::of(message).0.into()),
        "allowCredentials": credentials,
        "userVerification": "required",
        "timeout": CEREMONY.0,
    });
    json!({"options": options, "draft": draft})
}

fn unheard() -> Fault {
    let why = "the signature was refused: it must be made in time, for this very request, by a passkey that this log knows, after a fingerprint, face or PIN";
    Fault::Denied(why.to_owned())
}
