//! The five tools. A model picks what to point to and what to read. The host picks all else.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::envelope::{Canonical, Draft, Envelope};
use crate::error::{Code, Result, ensure};
use crate::inbox::Kept;
use crate::json;
use crate::key::PrivateKey;
use crate::receiver::Receiver;
use crate::verify::NO_AUTHORITY;

/// How much of an object one result carries.
const MAX_CONTENT: usize = 32 << 10;
const MAX_LISTED: u32 = 50;
const LEASE_SECONDS: u64 = 900;

/// Routes an envelope, whose object is given too, and returns the transport's answer.
pub type Deliver<'a> = dyn Fn(&Envelope, &[u8]) -> Result<Value> + 'a;

/// What the tools act on.
pub struct Tools<'a> {
    /// Its resolvers also bound what the model may point to.
    pub receiver: Receiver,
    /// `None` makes `ithuriel.send` fail.
    pub outbox: Option<Outbox<'a>>,
}

/// The identity, lifetime and route of what the model sends.
pub struct Outbox<'a> {
    pub sender: String,
    pub key: PrivateKey,
    pub ttl_seconds: u64,
    pub deliver: Box<Deliver<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Send {
    recipient: String,
    kind: String,
    object_id: String,
    canonical_uri: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    envelope: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    envelope_id: Option<String>,
    #[serde(default)]
    offset: usize,
    #[serde(default)]
    take: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ack {
    envelope_id: String,
    lease: Option<String>,
}

impl Tools<'_> {
    /// `None` if there is no such tool.
    pub fn call(&self, name: &str, arguments: Value) -> Option<Result<Value>> {
        fn read<T: DeserializeOwned>(arguments: Value) -> Result<T> {
            json::shape(arguments, Code::InvalidRequest)
        }
        let result = match name {
            "ithuriel.send" => read(arguments).and_then(|order| self.send(order)),
            "ithuriel.verify" => read(arguments).and_then(|given| self.verify(given)),
            "ithuriel.inspect" => read(arguments).and_then(|given| self.inspect(given)),
            "ithuriel.inbox" => read(arguments).and_then(|query| self.inbox(query)),
            "ithuriel.ack" => read(arguments).and_then(|ack| self.ack(ack)),
            _ => return None,
        };
        Some(result.map(|mut result| {
            json::set(&mut result, "authority", NO_AUTHORITY);
            result
        }))
    }

    fn send(&self, Send { recipient, kind, object_id, canonical_uri }: Send) -> Result<Value> {
        let outbox = self.outbox.as_ref();
        let outbox =
            outbox.ok_or_else(|| Code::Local.because("the host has given no key to send with"))?;
        let verifier = &self.receiver.verifier;
        let bytes = verifier.resolvers.resolve(&canonical_uri, verifier.policy.limits)?;
        let canonical = Canonical::of(&object_id, &canonical_uri, &bytes);
        let (sender, ttl_seconds) = (outbox.sender.clone(), outbox.ttl_seconds);
        let envelope =
            Draft { sender, recipient, kind, canonical, ttl_seconds }.sign(&outbox.key)?;
        Ok(json!({"envelope_id": envelope.id, "transport": (outbox.deliver)(&envelope, &bytes)?}))
    }

    fn verify(&self, given: Given) -> Result<Value> {
        let (mut report, bytes) = self.receiver.verify(given.envelope()?)?;
        json::set(&mut report, "content", content(&bytes, 0));
        Ok(report)
    }

    fn inspect(&self, given: Given) -> Result<Value> {
        Ok(self.receiver.verifier.inspect(given.envelope()?)?.report())
    }

    fn inbox(&self, Read { envelope_id, offset, take }: Read) -> Result<Value> {
        let inbox = self.receiver.intake.inbox();
        ensure!(!take || envelope_id.is_none(), Code::InvalidRequest, "give take or envelope_id");
        let report = |signal: Kept, with_content: bool| {
            let signal = self.receiver.recorded(signal)?;
            let mut report = signal.report();
            if with_content {
                json::set(&mut report, "content", content(&inbox.bytes(&signal)?, offset));
            }
            Ok(report)
        };
        let signals: Result<Vec<_>> = match envelope_id {
            Some(id) => vec![report(inbox.get(&id)?, true)],
            None if take => Vec::from_iter(inbox.lease(LEASE_SECONDS)?.map(|lease| {
                let id = lease.signal.envelope.id.clone();
                let shown = report(lease.signal, true);
                let mut report = shown.inspect_err(|_| drop(inbox.release(&id, &lease.token)))?;
                json::set(&mut report, "lease", lease.token);
                Ok(report)
            })),
            None => {
                inbox.pending(MAX_LISTED)?.into_iter().map(|signal| report(signal, false)).collect()
            }
        }
        .into_iter()
        .collect();
        Ok(json!({"signals": signals?}))
    }

    fn ack(&self, Ack { envelope_id, lease }: Ack) -> Result<Value> {
        let inbox = self.receiver.intake.inbox();
        if let Ok(signal) = inbox.get(&envelope_id) {
            self.receiver.recorded(signal)?;
        }
        let consumed = inbox.consume(&envelope_id, lease.as_deref())?;
        Ok(json!({"envelope_id": envelope_id, "consumed": consumed}))
    }
}

impl Given {
    /// Models pass an envelope as an object about as often as they pass its text.
    fn envelope(self) -> Result<Envelope> {
        match self.envelope {
            Value::String(text) => Envelope::parse(text.as_bytes()),
            value => Envelope::from_json(value),
        }
    }
}

/// Part of an object, as text if all of it is UTF-8.
fn content(bytes: &[u8], offset: usize) -> Value {
    let text = str::from_utf8(bytes).ok();
    let boundary =
        |at: usize| text.map_or(at.min(bytes.len()), |text| text.floor_char_boundary(at));
    let part = boundary(offset)..boundary(offset.saturating_add(MAX_CONTENT));
    let next_offset = (part.end < bytes.len()).then_some(part.end);
    match text {
        Some(text) => json!({"text": text.get(part), "next_offset": next_offset}),
        None => {
            let base64 = bytes.get(part).map(|part| STANDARD.encode(part));
            json!({"base64": base64, "next_offset": next_offset})
        }
    }
}

/// The reply to `tools/list`.
pub(super) fn describe() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| {
        let schema = json!({
            "type": "object", "properties": properties, "required": required,
            "additionalProperties": false,
        });
        json!({"name": name, "description": description, "inputSchema": schema})
    };
    let envelope = json!({"envelope": text("The envelope's JSON, unchanged")});
    json!([
        tool(
            "ithuriel.send",
            "Point another agent to an object that you have written. A signal has no body: put \
             the task in the object. It gives the recipient no permission.",
            json!({
                "recipient": text("The recipient's name"),
                "kind": text("One lowercase word for why, such as handoff or review.requested"),
                "object_id": text("A name for the object that stays the same across versions"),
                "canonical_uri": text("Where the object is, such as file:///work/plan.md"),
            }),
            &["recipient", "kind", "object_id", "canonical_uri"],
        ),
        tool(
            "ithuriel.verify",
            "Accept an envelope that reached you some other way: check its sender, fetch its \
             object, keep both in the inbox and return the verified content.",
            envelope.clone(),
            &["envelope"],
        ),
        tool(
            "ithuriel.inspect",
            "Check who signed an envelope, without fetching or accepting anything. Never act on \
             this alone.",
            envelope,
            &["envelope"],
        ),
        tool(
            "ithuriel.inbox",
            "List the signals that wait for you, oldest first, or read one's verified content. \
             Use that content and not the URI, which may have changed.",
            json!({
                "take": {"type": "boolean", "description": "Lease the oldest for 15 minutes and read it"},
                "envelope_id": text("Read this signal"),
                "offset": {"type": "integer", "minimum": 0, "description": "A next_offset to read on from"},
            }),
            &[],
        ),
        tool(
            "ithuriel.ack",
            "Mark a signal as received, so that it is not offered again. This does not mean that \
             the work is done or permitted.",
            json!({"envelope_id": text("The signal"), "lease": text("Its lease, if you took one")}),
            &["envelope_id"],
        ),
    ])
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::Arc;

    use super::*;
    use crate::fixture::{Desk, RECIPIENT, SENDER, code};
    use crate::inbox::Quota;

    #[test]
    fn a_signal_goes_from_send_to_ack() {
        let (desk, sent) = (Desk::new(Quota::default()), RefCell::new(Value::Null));
        let deliver = Box::new(|envelope: &Envelope, _: &[u8]| Ok(sent.replace(json!(envelope))));
        let outbox = Outbox { sender: SENDER.into(), key: desk.pair.key, ttl_seconds: 60, deliver };
        let tools = Tools { receiver: desk.receiver, outbox: Some(outbox) };
        let call =
            |name: &str, arguments| tools.call(&format!("ithuriel.{name}"), arguments).unwrap();

        let order = json!({"recipient": RECIPIENT, "kind": "handoff", "object_id": "o", "canonical_uri": "text:plan"});
        for (name, value, expected) in [
            ("task", "do it", Code::InvalidRequest),
            ("sender", "owner", Code::InvalidRequest),
            ("canonical_uri", "file:///plan", Code::ResolverNotAllowed),
        ] {
            let mut order = order.clone();
            order[name] = value.into();
            assert_eq!(code(call("send", order)), expected);
        }
        let id = call("send", order).unwrap()["envelope_id"].clone();
        let envelope = sent.borrow().clone();
        assert_eq!(
            call("inspect", json!({"envelope": envelope})).unwrap()["canonical_verified"],
            false
        );
        assert_eq!(call("inbox", json!({})).unwrap()["signals"], json!([]));
        for (envelope, replay) in [(envelope.to_string().into(), "new"), (envelope, "duplicate")] {
            let verified = call("verify", json!({"envelope": envelope})).unwrap();
            assert_eq!(verified["replay_status"], replay);
            assert_eq!(verified["content"]["text"], "plan");
        }
        let taken = call("inbox", json!({"take": true})).unwrap()["signals"][0].clone();
        assert_eq!((&taken["envelope_id"], &taken["content"]["text"]), (&id, &json!("plan")));
        let acked = call("ack", json!({"envelope_id": id, "lease": taken["lease"]})).unwrap();
        assert_eq!(acked, json!({"envelope_id": id, "consumed": true, "authority": NO_AUTHORITY}));
        assert_eq!(call("inbox", json!({})).unwrap()["signals"], json!([]));
    }

    #[test]
    fn a_signal_that_cannot_be_shown_is_not_left_leased() {
        let desk = Desk::new(Quota::default());
        let id = desk.deliver("plan").id.clone();
        let mut tools = Tools { receiver: desk.receiver, outbox: None };
        let take = |tools: &Tools| tools.call("ithuriel.inbox", json!({"take": true})).unwrap();
        tools.receiver.recorder = Some(Arc::new(|_| Err(Code::Local.because("no kernel"))));
        assert_eq!(code(take(&tools)), Code::Local);
        tools.receiver.recorder = None;
        let taken = &take(&tools).unwrap()["signals"][0];
        assert_eq!((&taken["envelope_id"], &taken["leases"]), (&json!(id), &json!(2)));
    }

    #[test]
    fn long_content_is_read_whole_in_parts() {
        let (text, mut read, mut offset) = ("a€".repeat(30_001) + "€€", String::new(), Some(0));
        while let Some(at) = offset {
            let part = content(text.as_bytes(), at as usize);
            read += part["text"].as_str().unwrap();
            offset = part["next_offset"].as_u64();
        }
        assert_eq!(read, text);
        assert_eq!(content(b"\xff", 0), json!({"base64": "/w==", "next_offset": null}));
        assert_eq!(content(b"x", usize::MAX)["text"], "");
    }
}
