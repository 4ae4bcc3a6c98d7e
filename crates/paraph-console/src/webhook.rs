//! Webhooks: word that a hold waits. They follow the log from outside, so none can delay it.
//!
//! A message has nothing that an agent wrote and no token: only who asks, what the policy says of
//! it, and a link that needs a sign-in.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use paraph_core::{
    Decision, Digest, EntryId, Event, Filter, Leaf, Printable, Salt, Site, Time, describe, words,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::Settings;
use crate::console::Shared;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Seconds to wait before each try.
const PAUSES: [u64; 4] = [0, 1, 5, 30];
/// Messages that wait for one webhook. Beyond this, new ones are dropped.
const QUEUE: usize = 100;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// It often holds a token, so only its host is ever shown.
    url: String,
    pub form: Form,
    /// `whsec_` and a key in base64, as Standard Webhooks has it.
    pub secret: String,
}

words! {
    pub enum Form("json, slack or ntfy") {
        Json = "json",
        Slack = "slack",
        Ntfy = "ntfy",
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("a webhook's URL starts with https://, or with http:// if it is on this machine")]
    Url,
    #[error("its secret is not `whsec_` and a key in base64")]
    Secret,
    #[error("it answered with status {0}")]
    Status(u16),
    #[error("it cannot be reached: {}", Printable(.0))]
    Unreachable(String),
}

/// How each webhook's last try went, by its secret.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<HashMap<String, LastTry>>>);

/// When, and what went wrong.
pub(crate) type LastTry = (Time, Option<String>);

/// Dropping it stops the watch. What is queued is still sent, by threads that hold no kernel.
pub(crate) struct Notifier {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone)]
struct Message {
    /// The same on every try.
    id: Salt,
    kind: &'static str,
    title: String,
    text: String,
    link: Option<String>,
    data: Value,
}

impl Webhook {
    pub fn new(url: &str, form: Form) -> Result<Self, WebhookError> {
        let secret = format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>()));
        let webhook = Self { url: url.trim().to_owned(), form, secret };
        webhook.target().map(|_| webhook)
    }

    pub fn host(&self) -> String {
        self.target().ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
    }

    /// Sends a message now, once.
    pub fn test(&self, site: Option<&Site>) -> Result<(), WebhookError> {
        self.send(&Message {
            id: Salt::random(),
            kind: "test",
            title: "paraph: this is a test".to_owned(),
            text: "Holds will be announced here.".to_owned(),
            link: site.map(Site::to_string),
            data: json!({}),
        })
    }

    fn target(&self) -> Result<Url, WebhookError> {
        let is_safe = |url: &Url| {
            url.scheme() == "https"
                || url.scheme() == "http" && url.host_str().is_some_and(paraph_outbound::is_local)
        };
        Url::parse(&self.url).ok().filter(is_safe).ok_or(WebhookError::Url)
    }

    fn send(&self, message: &Message) -> Result<(), WebhookError> {
        let (url, body) = (self.target()?, message.body(self.form));
        let (id, seconds) = (format!("msg_{}", message.id), Time::from(SystemTime::now()).0 / 1000);
        let mut request = paraph_outbound::config(url.as_str(), TIMEOUT)
            .new_agent()
            .post(url.as_str())
            .header("webhook-id", &id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", self.signature(&format!("{id}.{seconds}.{body}"))?);
        request = match (self.form, &message.link) {
            (Form::Ntfy, None) => request.header("title", &message.title),
            (Form::Ntfy, Some(link)) => {
                request.header("title", &message.title).header("click", link)
            }
            (Form::Json | Form::Slack, _) => request.content_type("application/json"),
        };
        let reply = request.send(&body).map_err(|error| match error {
            // These two would quote the URL.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => WebhookError::Url,
            error => WebhookError::Unreachable(error.to_string()),
        })?;
        let status = reply.status();
        status.is_success().then_some(()).ok_or(WebhookError::Status(status.as_u16()))
    }

    fn signature(&self, signed: &str) -> Result<String, WebhookError> {
        let key = self.secret.strip_prefix("whsec_").and_then(|it| BASE64_STANDARD.decode(it).ok());
        let mac = key.and_then(|key| Hmac::<sha2::Sha256>::new_from_slice(&key).ok());
        let tag = mac.ok_or(WebhookError::Secret)?.chain_update(signed).finalize().into_bytes();
        Ok(format!("v1,{}", BASE64_STANDARD.encode(tag)))
    }

    fn deliver(&self, message: &Message, health: &Health) {
        for pause in PAUSES {
            thread::sleep(Duration::from_secs(pause));
            let failure = self.send(message).err();
            let last = (SystemTime::now().into(), failure.as_ref().map(ToString::to_string));
            health.0.lock().insert(self.secret.clone(), last);
            if !matches!(
                failure,
                Some(WebhookError::Unreachable(_) | WebhookError::Status(408 | 429 | 500..))
            ) {
                return;
            }
        }
    }
}

impl Health {
    pub(crate) fn of(&self, webhook: &Webhook) -> Option<LastTry> {
        self.0.lock().get(&webhook.secret).cloned()
    }
}

impl Notifier {
    /// It announces the holds that come from now on. `None` if there is no one to tell.
    pub(crate) fn start(shared: &Arc<Shared>, settings: &Settings) -> io::Result<Option<Self>> {
        if settings.webhooks.is_empty() {
            return Ok(None);
        }
        let named = || thread::Builder::new().name("webhook".to_owned());
        let mut queues = vec![];
        for webhook in settings.webhooks.clone() {
            let ((queue, messages), health) = (mpsc::sync_channel(QUEUE), shared.webhooks.clone());
            named().spawn(move || messages.iter().for_each(|it| webhook.deliver(&it, &health)))?;
            queues.push(queue);
        }
        let ((stop, stopped), shared, site) =
            (mpsc::channel(), shared.clone(), settings.site(false));
        let mut from = EntryId(shared.kernel.size());
        let thread = named().spawn(move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if shared.kernel.size() > from.0 {
                    from = announce(&shared, from, site.as_ref(), &queues).unwrap_or(from);
                }
            }
        })?;
        Ok(Some(Self { stop: Some(stop), thread: Some(thread) }))
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Gives the entry to go on from.
fn announce(
    shared: &Shared,
    from: EntryId,
    site: Option<&Site>,
    queues: &[SyncSender<Message>],
) -> Option<EntryId> {
    let filter = Filter { from: Some(from), decision: Some(Decision::Hold), ..Filter::default() };
    let page = shared.kernel.page(&shared.kernel.owner()?, &filter).ok()?;
    let leaves = page.entries.iter().filter_map(|stored| stored.leaf().ok());
    // Of several kernels, one tells. In doubt, twice is better than never.
    let is_ours = |leaf: &Leaf| {
        let hold = Digest::of(format!("webhook {} {}", shared.kernel.origin(), leaf.entry));
        shared.kernel.claim(hold.into()).unwrap_or(true)
    };
    for message in leaves.filter(is_ours).filter_map(|leaf| Message::of_hold(&leaf, site)) {
        queues.iter().for_each(|queue| drop(queue.try_send(message.clone())));
    }
    Some(page.next.unwrap_or(EntryId(page.size)))
}

impl Message {
    fn of_hold(leaf: &Leaf, site: Option<&Site>) -> Option<Self> {
        let (Event::Hold(held), Some(who)) = (&leaf.event, leaf.signer()) else { return None };
        // An agent may have written a delegation's policy.
        let of_scope =
            |rule: &&paraph_core::RuleRef| matches!(rule.link, paraph_core::Link::Scope(_));
        let rule = held.needs.iter().filter_map(|need| need.rule.as_ref()).find(of_scope);
        let why = rule.and_then(|rule| rule.why.as_ref()).map(|why| Printable(why).to_string());
        let mut approvers: Vec<_> = held.needs.iter().flat_map(|need| &need.approvers).collect();
        approvers.sort();
        approvers.dedup();
        let (entry, left) = (leaf.entry, held.until.since(leaf.time));
        let link = site.map(|site| format!("{site}/entry/{entry}"));
        Some(Self {
            id: Salt::random(),
            kind: "hold",
            title: format!("paraph: {who} waits for approval"),
            text: format!("Hold {entry}{}. It expires in {left}.", describe::clause(": ", &why)),
            data: json!({
                "entry": entry, "requester": who, "why": why, "approvers": approvers,
                "expires": held.until.to_string(), "url": link,
            }),
            link,
        })
    }

    fn body(&self, form: Form) -> String {
        let Self { kind, title, text, link, data, .. } = self;
        match form {
            Form::Json => json!({"version": 1, "type": kind, "data": data}).to_string(),
            Form::Ntfy => text.clone(),
            Form::Slack => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                let link = link.as_ref().map(|link| format!(" <{link}|Open the console>"));
                let text = format!("*{title}*\n{text}{}", link.unwrap_or_default());
                json!({"text": text, "unfurl_links": false}).to_string()
            }
        }
    }
}
