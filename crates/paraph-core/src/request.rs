//! Signed requests, and the check that turns one into an [`Authenticated`].

use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{
    Assertion, Body, Digest, Grade, Invalid, Malformed, Name, Op, PublicKey, Salt, SecretKey,
    Signature, Time, limits, serde_as_text, verify_all,
};

/// The name of a log. It is derived from the owner's first key and the log key, so it pins both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(String);

/// What is signed of a request, with the signature. It goes into the leaf as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub identity: Name,
    pub key: PublicKey,
    pub op: Op,
    pub time: Time,
    pub nonce: Salt,
    /// Of the body's exact bytes.
    pub body: Digest,
    /// The newest checkpoint that a human signer saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
    pub signature: Signature,
    /// With this, `key` is a passkey's fingerprint, and the message is the assertion's challenge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passkey: Option<Box<Assertion>>,
}

/// A tree's size and root, written `SIZE:ROOT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub size: u64,
    pub root: Digest,
}

/// A request as it travels. A delegation signed offline is one of these, kept in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub header: Header,
    pub body: Vec<u8>,
}

/// A request whose signature fits its header's key. Only [`authenticate`] makes one; whether that
/// key speaks for the identity is for `decide` to say.
#[derive(Debug)]
pub struct Authenticated {
    request: Request,
    body: Result<Body, Malformed>,
}

/// A key that signs as one identity of one log.
#[derive(Clone, Debug)]
pub struct Signer {
    pub origin: Origin,
    pub identity: Name,
    pub key: SecretKey,
}

impl Origin {
    pub fn new(owner_key: &PublicKey, log_key: &PublicKey) -> Self {
        Self(format!("paraph/{}", Salt::from(Digest::of([owner_key.0, log_key.0].concat()))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What a key signs to show that its holder agrees to be `identity` in this log.
    pub fn enrolment(&self, identity: &Name, key: &PublicKey) -> String {
        format!("paraph/1 key\n{self}\n{identity}\n{key}\n")
    }
}

impl Header {
    /// The bytes that the signature covers.
    pub fn message(&self, origin: &Origin) -> String {
        // A person picks a passkey only once the challenge is fixed.
        self.message_by(origin, if self.passkey.is_some() { &"passkey" } else { &self.key })
    }

    /// What any of the identity's passkeys is asked to sign. Its SHA-256 is WebAuthn's challenge.
    pub fn passkey_message(&self, origin: &Origin) -> String {
        self.message_by(origin, &"passkey")
    }

    /// `None` if a key in a file signed it.
    pub fn grade(&self) -> Option<Grade> {
        self.passkey.as_deref().map(Assertion::grade)
    }

    /// A delegation may be signed long before it is presented; its id keeps it to one entry instead.
    pub fn is_timely(&self, now: Time) -> bool {
        self.op == Op::Delegate || now.0.abs_diff(self.time.0) <= limits::REQUEST_WINDOW.0
    }

    fn message_by(&self, origin: &Origin, key: &dyn fmt::Display) -> String {
        let Self { identity, op, time, nonce, body, .. } = self;
        let mut message = String::with_capacity(352);
        // Writing to a `String` cannot fail.
        let _ = write!(
            message,
            "paraph/1 request\n{origin}\n{identity}\n{key}\n{op}\n{}\n{nonce}\n{body}\n",
            time.0
        );
        let _ = self.seen.iter().try_for_each(|seen| writeln!(message, "{seen}"));
        message
    }

    /// The digest of what was signed. A delegation goes by this.
    pub fn id(&self, origin: &Origin) -> Digest {
        Digest::of(self.message(origin))
    }

    /// The value of HTTP's `Authorization` header. The operation is in the path.
    pub fn authorization(&self) -> String {
        let Self { identity, key, time, nonce, signature, .. } = self;
        let seen = self.seen.map(|seen| format!(" {seen}")).unwrap_or_default();
        format!("Paraph {identity} {key} {} {nonce} {signature}{seen}", time.0)
    }
}

impl Request {
    /// Puts together a request that came over HTTP.
    pub fn from_http(op: Op, authorization: &str, body: Vec<u8>) -> Option<Self> {
        let mut fields = authorization.strip_prefix("Paraph ")?.split(' ');
        let header = Header {
            identity: fields.next()?.parse().ok()?,
            key: fields.next()?.parse().ok()?,
            op,
            time: Time(fields.next()?.parse().ok()?),
            nonce: fields.next()?.parse().ok()?,
            body: Digest::of(&body),
            signature: fields.next()?.parse().ok()?,
            seen: fields.next().map(str::parse).transpose().ok()?,
            passkey: None,
        };
        fields.next().is_none().then_some(Self { header, body })
    }
}

impl Signer {
    pub fn sign(&self, body: &Body, time: Time, seen: Option<Seen>) -> Request {
        self.sign_bytes(body.op(), body.to_bytes(), time, Salt::random(), seen)
    }

    pub fn sign_bytes(
        &self,
        op: Op,
        body: Vec<u8>,
        time: Time,
        nonce: Salt,
        seen: Option<Seen>,
    ) -> Request {
        let (identity, key) = (self.identity.clone(), self.key.public());
        let mut header = Header {
            identity,
            key,
            op,
            time,
            nonce,
            body: Digest::of(&body),
            seen,
            signature: Signature([0; 64]),
            passkey: None,
        };
        header.signature = self.key.sign(header.message(&self.origin).as_bytes());
        Request { header, body }
    }
}

/// Checks each request's signature for this log, and only then reads its body.
pub fn authenticate(origin: &Origin, requests: Vec<Request>) -> Vec<Option<Authenticated>> {
    let verified = verify_headers(origin, requests.iter().map(|request| &request.header));
    let admit = |(request, verified): (Request, bool)| {
        (verified && Digest::of(&request.body) == request.header.body)
            .then(|| Authenticated { body: Body::parse(request.header.op, &request.body), request })
    };
    requests.into_iter().zip(verified).map(admit).collect()
}

/// Whether each header's signature fits its key, of whichever kind that is.
pub fn verify_headers<'a>(
    origin: &Origin,
    headers: impl Iterator<Item = &'a Header> + Clone,
) -> Vec<bool> {
    let plain = headers.clone().filter(|header| header.passkey.is_none());
    let plain: Vec<_> =
        plain.map(|header| (header.key, header.message(origin), header.signature)).collect();
    let mut plain = verify_all(&plain).into_iter();
    let verify = |header: &Header| match &header.passkey {
        Some(assertion) => {
            assertion.verifies(&header.key, header.message(origin).as_bytes(), &header.signature)
        }
        None => plain.next() == Some(true),
    };
    headers.map(verify).collect()
}

impl Authenticated {
    pub fn header(&self) -> &Header {
        &self.request.header
    }

    pub fn body(&self) -> Result<&Body, &Malformed> {
        self.body.as_ref()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.request.body
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Origin {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let tag = text.strip_prefix("paraph/").and_then(|tag| tag.parse::<Salt>().ok());
        tag.map(|_| Self(text.to_owned()))
            .ok_or_else(|| Invalid::new(text, "the origin of a paraph log"))
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.size, self.root)
    }
}

impl FromStr for Seen {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(size, root): (&str, &str)| {
            Some(Self { size: size.parse().ok()?, root: root.parse().ok()? })
        };
        text.split_once(':').and_then(parse).ok_or_else(|| Invalid::new(text, "`SIZE:ROOT`"))
    }
}

serde_as_text!(Origin, Seen);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Json;

    #[test]
    fn the_vectors_on_the_protocol_page() {
        let page = include_str!("../../../docs/protocol.md");
        let vectors: Json =
            page.rsplit("```json").next().unwrap().split("```").next().unwrap().parse().unwrap();
        let vector = |name| vectors.get(name).and_then(Json::as_str).unwrap();
        let [owner, log, key] = [1, 2, 3].map(|seed| SecretKey::from_seed([seed; 32]));
        let agent = Signer {
            origin: Origin::new(&owner.public(), &log.public()),
            identity: Name::AGENT,
            key,
        };
        let request = agent.sign_bytes(
            Op::Act,
            vector("body").into(),
            Time(1_800_000_000_000),
            Salt([4; 16]),
            None,
        );
        assert_eq!(request.header.message(&agent.origin), vector("signed"));
        assert_eq!(request.header.authorization(), vector("authorization"));
        let sent = Request::from_http(Op::Act, vector("authorization"), request.body.clone());
        assert_eq!(sent.as_ref(), Some(&request));
        let enrolment = agent.origin.enrolment(&agent.identity, &agent.key.public());
        assert_eq!(agent.key.sign(enrolment.as_bytes()).to_string(), vector("proof"));
        assert!(Body::parse(Op::Act, &request.body).is_ok());
    }
}
