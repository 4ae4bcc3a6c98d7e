//! The relay's HTTP endpoints.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use super::{ACK_PATH, FEDERATION_PATH, PROFILE, PULL_PATH, PUSH_PATH, TICKET_SCHEME};
use super::{Config, Discovery, Store, tickets};
use crate::envelope::{self, Envelope};
use crate::error::{Code, Result, ensure};
use crate::http::{Incoming, Reply, Service};
use crate::receiver::DISCOVERY_PATH;
use crate::{json, text};

const MIN_PAGE_BYTES: usize = 1024;

/// A relay, ready for a [`Server`](crate::http::Server).
pub struct Relay {
    pub config: Config,
    pub store: Store,
}

#[derive(Deserialize)]
struct Ack {
    recipient: String,
    envelope_ids: Vec<String>,
}

impl Service for Relay {
    fn answer(&self, request: &Incoming) -> Result<Reply> {
        request.check_rate()?;
        let (method, target) = request.route();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        match (method, path) {
            ("GET", DISCOVERY_PATH) => Ok(describe()),
            ("GET", FEDERATION_PATH) => self.federate(),
            ("GET", PULL_PATH) => self.pull(request, query),
            ("POST", PUSH_PATH) => self.push(request),
            ("POST", ACK_PATH) => self.ack(request),
            _ => Err(request.not_found()),
        }
    }

    fn refuse(&self, code: Code) -> Reply {
        match code {
            Code::EnvelopeIdConflict => Reply::error(code).with_status(409),
            Code::InvalidContentLength => Reply::error(Code::InvalidBodySize),
            _ => Reply::error(code),
        }
    }
}

impl Relay {
    /// Every recipient gets the same answer, so that it tells nothing about mailboxes.
    fn federate(&self) -> Result<Reply> {
        let push_endpoint = self.config.public_push_endpoint.clone().ok_or_else(|| {
            Code::RelayDiscoveryNotConfigured.because("the config has no public_push_endpoint")
        })?;
        let (profile, max_body_bytes) = (PROFILE.into(), envelope::MAX_BYTES);
        Ok(Reply::new(
            200,
            Discovery { profile, push_endpoint, ticket_required: true, max_body_bytes },
        ))
    }

    fn push(&self, request: &Incoming) -> Result<Reply> {
        let body = request.body()?;
        request.check_media_type(envelope::MEDIA_TYPE)?;
        let envelope = Envelope::parse(body)?;
        envelope.require_signature()?;
        let mailbox = self.config.mailboxes.get(&envelope.recipient);
        let mailbox =
            mailbox.ok_or_else(|| tickets::refused("the recipient has no mailbox here"))?;
        let is_new = self.store.push(&envelope, mailbox, request.credential(TICKET_SCHEME))?;
        let status = if is_new { "queued" } else { "already_queued" };
        Ok(Reply::new(202, json!({"queued": true, "status": status, "envelope_id": envelope.id})))
    }

    fn pull(&self, request: &Incoming, query: &str) -> Result<Reply> {
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let given =
            |name: &str| query.get(name).map(|value| &**value).filter(|value| !value.is_empty());
        let recipient = given("recipient").unwrap_or_default();
        self.authenticate(request, recipient)?;
        let limit = given("limit_bytes").map_or(envelope::MAX_BYTES, |n| n.parse().unwrap_or(0));
        ensure!(
            (MIN_PAGE_BYTES..=envelope::MAX_BYTES).contains(&limit),
            Code::InvalidLimitBytes,
            "limit_bytes must be 1024 to 65536"
        );
        Ok(Reply::new(200, self.store.page(recipient, given("cursor"), limit)?))
    }

    fn ack(&self, request: &Incoming) -> Result<Reply> {
        let ack: Ack = json::shape(json::parse(request.body()?)?, Code::InvalidAck)?;
        self.authenticate(request, &ack.recipient)?;
        Ok(Reply::new(200, json!({"acked": self.store.ack(&ack.recipient, &ack.envelope_ids)?})))
    }

    fn authenticate(&self, request: &Incoming, recipient: &str) -> Result<()> {
        let hash =
            self.config.mailboxes.get(recipient).map_or("", |mailbox| &mailbox.pull_token_sha256);
        let token = request.credential("Bearer").filter(|token| !token.is_empty());
        ensure!(
            token.is_some_and(|token| text::token_matches(token, hash)),
            Code::Unauthorized,
            "no such mailbox, or not its pull token"
        );
        Ok(())
    }
}

fn describe() -> Reply {
    let description = json!({
        "protocols": [envelope::PROTO],
        "relay_profile": PROFILE,
        "relay_endpoint": PUSH_PATH,
        "pull_endpoint": PULL_PATH,
        "ack_endpoint": ACK_PATH,
        "delivery_ticket_required_by_default": true,
        "semantics": "untrusted-store-and-forward",
    });
    Reply::new(200, description)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tempfile::TempDir;

    use super::*;
    use crate::fixture::{
        LIMITS, OTHER_SENDER, Pair, RECIPIENT, SENDER, Site, exchange, folder, serve,
    };
    use crate::http::{Client, Running, encode_query_value};
    use crate::relay::{Mailbox, discover, push};
    use crate::{Missing, Time};

    struct Rig {
        server: Running,
        store: Store,
        pair: Pair,
        _dir: TempDir,
    }

    impl Rig {
        fn new(max_pending: u32) -> Self {
            let mailbox = |secret| json!({"pull_token_sha256": text::token_hash(secret), "max_pending": max_pending});
            let config = Config::from_json(json!({
                "version": "ithuriel-relay-config/2",
                "public_push_endpoint": format!("https://relay.test{PUSH_PATH}"),
                "mailboxes": {RECIPIENT: mailbox("secret"), "neighbour": mailbox("theirs")},
            }));
            let dir = folder();
            let open = || Store::open(&dir.path().join("relay.db"), Missing::Create).unwrap();
            let server = serve(Relay { config: config.unwrap(), store: open() });
            Self { server, store: open(), pair: Pair::new(), _dir: dir }
        }

        fn ticket(&self, uses: u32) -> String {
            self.store.issue_ticket(RECIPIENT, Some(SENDER), uses, 600).unwrap().token
        }

        /// The status, and the outcome or the error.
        fn push(&self, envelope: &Envelope, token: &str) -> String {
            let headers = format!(
                "Content-Type: {}\r\nAuthorization: {TICKET_SCHEME} {token}\r\n",
                envelope::MEDIA_TYPE
            );
            let (status, reply) = exchange(
                self.server.address,
                &format!("POST {PUSH_PATH}"),
                &headers,
                &envelope.to_indented(),
            );
            format!("{status} {}", reply.get("status").unwrap_or(&reply["error"]).as_str().unwrap())
        }

        fn pull(&self, query: &str, secret: &str) -> (u16, Value) {
            let line =
                format!("GET {PULL_PATH}?recipient={}{query}", encode_query_value(RECIPIENT));
            exchange(self.server.address, &line, &format!("Authorization: Bearer {secret}\r\n"), "")
        }

        fn mailbox(&self, recipient: &str, secret: &str) -> Mailbox {
            let (client, origin) =
                (Client::default().allow_loopback(), format!("http://{}", self.server.address));
            Mailbox::new(client, &origin, recipient, secret, LIMITS.timeout).unwrap()
        }
    }

    #[test]
    fn a_ticket_is_spent_only_by_what_is_queued() {
        let rig = Rig::new(2);
        let (once, many, first) = (rig.ticket(1), rig.ticket(9), rig.pair.signal("one"));
        let refused = "403 invalid-delivery-ticket";
        assert_eq!(rig.push(&first, "guess"), refused);
        assert_eq!(
            rig.push(&rig.pair.signal_with("x", |m| m.sender = OTHER_SENDER.into()), &once),
            refused
        );
        for recipient in ["neighbour", "nobody"] {
            assert_eq!(
                rig.push(&rig.pair.signal_with("x", |m| m.recipient = recipient.into()), &once),
                refused
            );
        }
        assert_eq!(rig.push(&first, &once), "202 queued");
        assert_eq!(rig.push(&first, &once), "202 already_queued");
        assert_eq!(rig.push(&rig.pair.signal("two"), &once), refused);
        let same_id = rig.pair.signal_with("two", |m| m.id.clone_from(&first.id));
        assert_eq!(rig.push(&same_id, &many), "409 envelope-id-conflict");
        let stale = rig.pair.signal_with("old", |m| m.expires_at = Time::now().to_string());
        assert_eq!(rig.push(&stale, &many), "202 queued");
        assert_eq!(rig.push(&rig.pair.signal("two"), &many), "202 queued");
        assert_eq!(rig.push(&rig.pair.signal("three"), &many), "429 mailbox-full");
        let left = rig.store.tickets(None).unwrap().into_iter().map(|ticket| ticket.uses_remaining);
        assert_eq!(Vec::from_iter(left), [0, 7]);
        assert_eq!(rig.store.revoke_tickets_of(SENDER, None), Ok(2));
        assert_eq!(rig.push(&first, &many), refused);
    }

    #[test]
    fn the_queue_is_first_in_first_out_and_a_cursor_skips_nothing() {
        let rig = Rig::new(1000);
        let (ticket, mailbox) = (rig.ticket(1000), rig.mailbox(RECIPIENT, "secret"));
        let (mut sent, mut pulled, mut cursor) = (Vec::new(), Vec::new(), None);
        for burst in [3, 1, 120, 2] {
            for _ in 0..burst {
                let envelope = rig.pair.signal("x");
                rig.push(&envelope, &ticket);
                sent.push(json!(envelope));
            }
            for page in mailbox.pages(cursor.clone()) {
                let page = page.unwrap();
                assert!(json::compact(&page).len() <= envelope::MAX_BYTES);
                // An emptied queue must not hand out its numbers again.
                let ids = page.envelopes.iter().map(|e| e["id"].as_str().unwrap().to_owned());
                let ids = Vec::from_iter(ids);
                assert_eq!(rig.mailbox("neighbour", "theirs").ack(&ids), Ok(0));
                assert_eq!(mailbox.ack(&ids), Ok(ids.len()));
                pulled.extend(page.envelopes);
                cursor = page.next_cursor;
            }
        }
        assert_eq!(pulled, sent);
    }

    #[test]
    fn a_bad_pull_gets_its_code_and_the_largest_envelope_still_comes_out() {
        let rig = Rig::new(9);
        let huge = rig.pair.signal_with("x", |m| {
            m.canonical.uri = format!("x:{}", "🎉".repeat(4094));
            m.canonical.object_id = "🎉".repeat(512);
        });
        rig.push(&huge, &rig.ticket(1));
        let foreign = format!("&cursor={}", text::b64u("0123456789ABCDEF1"));
        for (query, secret, status, error) in [
            ("", "theirs", 401, "unauthorized"),
            ("&limit_bytes=1023", "secret", 400, "invalid-limit-bytes"),
            ("&limit_bytes=1024", "secret", 413, "relay-page-too-small"),
            (&foreign, "secret", 400, "invalid-cursor"),
        ] {
            assert_eq!(rig.pull(query, secret), (status, json!({"error": error})));
        }
        assert_eq!(rig.pull("", "secret").1["envelopes"], json!([huge]));
    }

    #[test]
    fn a_sender_finds_the_relay_from_the_recipients_domain() {
        let rig = Rig::new(9);
        let client = Site::in_front_of(&["two.test", "relay.test"], rig.server.address).client();
        let (found, envelope) =
            (discover(&client, RECIPIENT, LIMITS.timeout).unwrap(), rig.pair.signal("plan"));
        push(&client, &found.push_endpoint, &envelope, &rig.ticket(1), LIMITS.timeout).unwrap();
        let mailbox =
            Mailbox::new(client, &found.push_endpoint, RECIPIENT, "secret", LIMITS.timeout);
        let pulled = mailbox.unwrap().pull(None).unwrap().envelopes.remove(0);
        let verified = rig.pair.verifier.verify(Envelope::from_json(pulled).unwrap());
        assert_eq!(verified.unwrap().bytes(), b"plan");
    }
}
