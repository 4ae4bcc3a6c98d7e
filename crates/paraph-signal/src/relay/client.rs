//! Talks to a relay: a sender pushes, and a recipient pulls and acknowledges.

use std::collections::HashSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ACK_PATH, PULL_PATH, PUSH_PATH, TICKET_SCHEME};
use crate::envelope::{self, Envelope};
use crate::error::{Code, Result, ensure};
use crate::http::{Client, Request, Target, encode_query_value};
use crate::json;
use crate::resolve::Limits;
use crate::transport::MAX_REPLY;

const ENDPOINTS: [&str; 3] = [PUSH_PATH, PULL_PATH, ACK_PATH];
/// A relay is not trusted to ever say that it has no more.
const MAX_PAGES: usize = 2000;
/// As many ids as fit one request with room to spare.
const IDS_PER_ACK: usize = 1000;

/// Leaves an envelope at a relay, given by its origin or its push URL, and returns the reply.
pub fn push(
    client: &Client,
    endpoint: &str,
    envelope: &Envelope,
    ticket_token: &str,
    timeout: Duration,
) -> Result<Vec<u8>> {
    let (target, body) =
        (Target::parse(endpoint)?.endpoint(PUSH_PATH, &[]), envelope.to_indented());
    let mut request = Request::post(target, envelope::MEDIA_TYPE, body.as_bytes());
    request.authorization =
        Some(authorization(TICKET_SCHEME, ticket_token, Code::InvalidDeliveryTicket)?);
    call(client, &request, Limits { timeout, max_bytes: envelope::MAX_BYTES as u64 })
}

/// A recipient's access to its mailbox.
pub struct Mailbox {
    client: Client,
    relay: Target,
    recipient: String,
    authorization: String,
    timeout: Duration,
}

/// Some of what waits in a mailbox, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub recipient: String,
    /// Unparsed, so that one bad envelope does not hide the others.
    pub envelopes: Vec<Value>,
    pub more: bool,
    /// Where to go on from. `None` on an empty page.
    pub next_cursor: Option<String>,
}

impl Mailbox {
    /// `endpoint` is the relay's origin, or the URL of any of its three endpoints.
    pub fn new(
        client: Client,
        endpoint: &str,
        recipient: &str,
        pull_token: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let authorization = authorization("Bearer", pull_token, Code::Unauthorized)?;
        Ok(Self {
            client,
            relay: Target::parse(endpoint)?,
            recipient: recipient.into(),
            authorization,
            timeout,
        })
    }

    /// One page. Pulling removes nothing.
    pub fn pull(&self, cursor: Option<&str>) -> Result<Page> {
        let mut query = format!("recipient={}", encode_query_value(&self.recipient));
        query.extend(cursor.map(|cursor| format!("&cursor={}", encode_query_value(cursor))));
        self.ask(Request::get(
            self.relay.clone().endpoint(PULL_PATH, &ENDPOINTS).with_query(&query),
        ))
    }

    /// Page after page, until the relay has no more or fails.
    pub fn pages(&self, cursor: Option<String>) -> impl Iterator<Item = Result<Page>> {
        let (mut next, mut seen) = (Some(cursor), HashSet::new());
        let turn = move || {
            let page = self.pull(next.take()?.as_deref());
            let cursor = page
                .as_ref()
                .ok()
                .filter(|page| page.more)
                .and_then(|page| page.next_cursor.clone());
            next = cursor.filter(|cursor| seen.insert(cursor.clone())).map(Some);
            Some(page)
        };
        std::iter::from_fn(turn).take(MAX_PAGES)
    }

    /// Deletes envelopes from the relay, and counts those that were there.
    pub fn ack(&self, envelope_ids: &[String]) -> Result<usize> {
        #[derive(Deserialize)]
        struct Acked {
            acked: u32,
        }
        let ack = |ids: &[String]| {
            let body = json::compact(json!({"recipient": self.recipient, "envelope_ids": ids}));
            let target = self.relay.clone().endpoint(ACK_PATH, &ENDPOINTS);
            let reply: Acked =
                self.ask(Request::post(target, "application/json", body.as_bytes()))?;
            Ok(reply.acked as usize)
        };
        envelope_ids.chunks(IDS_PER_ACK).map(ack).sum()
    }

    fn ask<T: DeserializeOwned>(&self, mut request: Request) -> Result<T> {
        request.authorization = Some(self.authorization.clone());
        let reply =
            call(&self.client, &request, Limits { timeout: self.timeout, max_bytes: MAX_REPLY })?;
        json::shape(json::parse(&reply)?, Code::TransportFailed)
    }
}

fn authorization(scheme: &str, secret: &str, code: Code) -> Result<String> {
    let is_plain = !secret.is_empty() && secret.bytes().all(|b| matches!(b, b' '..=b'~'));
    ensure!(is_plain, code, "the token must be one line of ASCII");
    Ok(format!("{scheme} {secret}"))
}

fn call(client: &Client, request: &Request, limits: Limits) -> Result<Vec<u8>> {
    client.fetch(request, limits).map_err(|error| {
        error
            .rename(Code::HttpResponseTooLarge, Code::RelayResponseTooLarge)
            .rename(Code::HttpStatusNonsuccess, Code::RelayHttpStatus)
    })
}
