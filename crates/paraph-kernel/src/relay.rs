//! Heartbeats, and streams on their way between a hub and a requester. It is all in bounded memory, and
//! carries no authority: the requester checks the output against the outcome that the hub signs.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use paraph_core::{
    Collect, Collected, Deliver, Delivered, Draw, Duration, EntryId, Fault, Feed, Heartbeat,
    HubView, Kind, Name, Piece, Salt, SignedInput, SignedRun, Time,
};

use crate::Kernel;

/// A mailbox that holds this much takes no more.
const MAILBOX_BYTES: usize = 1 << 20;
const MAILBOXES_A_HUB: usize = 128;
const OFFER_BYTES: usize = 64 << 10;
const SIGNALS: usize = 16;
const KILL: i32 = 9;
/// A requester that has not collected for this long no longer holds the hub up.
const PATIENCE: Duration = Duration::seconds(10);
const MAILBOX_LIFE: Duration = Duration::seconds(60);

#[derive(Default)]
pub(crate) struct Relay {
    hubs: BTreeMap<Name, HubView>,
    mailboxes: HashMap<EntryId, Mailbox>,
}

struct Mailbox {
    hub: Name,
    requester: Name,
    pieces: Vec<Piece>,
    signals: Vec<i32>,
    /// The number of the piece of input that the hub wants, and that piece once it has come.
    input: (u64, Option<String>),
    delivered: Time,
    collected: Time,
    fed: Time,
}

impl Kernel {
    pub(crate) fn run(&self, hub: &Name, entry: EntryId, nonce: Salt) -> Result<SignedRun, Fault> {
        let view = self.view(hub, |_, reader| Ok(reader.run(entry)?))?;
        let view = serde_json::to_string(&view).map_err(|it| Fault::Unavailable(it.to_string()))?;
        let signature = self.log_key.sign(SignedRun::message(entry, nonce, &view).as_bytes());
        Ok(SignedRun { view, signature })
    }
    pub(crate) fn heartbeat(&self, hub: &Name, beat: &Heartbeat) -> Result<Vec<EntryId>, Fault> {
        if beat.offer.to_string().len() > OFFER_BYTES {
            return Err(Fault::Malformed("a hub's offer is limited to 64 KiB".to_owned()));
        }
        let grants = self.view(hub, |_, reader| {
            reader.require_kind(Kind::Hub)?;
            let own = reader.pending().filter(|it| it.granted && it.executor.as_ref() == Some(hub));
            Ok(own.map(|it| it.entry).filter(|entry| !beat.seen.contains(entry)).collect())
        })?;
        let view = HubView { name: hub.clone(), heard: self.now(), offer: beat.offer.clone() };
        self.relay.lock().hubs.insert(hub.clone(), view);
        Ok(grants)
    }

    /// Only for those who could address an action to one.
    pub(crate) fn hubs(&self, caller: &Name) -> Result<Vec<HubView>, Fault> {
        let may_act = self.view(caller, |_, reader| Ok(!reader.scopes.is_empty()))?;
        Ok(self.relay.lock().hubs.values().filter(|_| may_act).cloned().collect())
    }

    pub(crate) fn deliver(&self, hub: &Name, parcel: &mut Deliver) -> Result<Delivered, Fault> {
        let requester = self.view(hub, |_, reader| Ok(reader.requester_of(parcel.entry)?))?;
        let (now, mut relay) = (self.now(), self.relay.lock());
        relay.mailboxes.retain(|_, it| now.since(it.delivered.max(it.collected)) < MAILBOX_LIFE);
        let own = || relay.mailboxes.iter().filter(|(_, mailbox)| mailbox.hub == *hub);
        if !relay.mailboxes.contains_key(&parcel.entry)
            && own().count() >= MAILBOXES_A_HUB
            && let Some((&stalest, _)) = own().min_by_key(|(_, mailbox)| mailbox.delivered)
        {
            relay.mailboxes.remove(&stalest);
        }
        let is_first = !relay.mailboxes.contains_key(&parcel.entry);
        let mailbox = relay.mailboxes.entry(parcel.entry).or_insert_with(|| Mailbox {
            hub: hub.clone(),
            requester,
            pieces: vec![],
            signals: vec![],
            input: (0, None),
            delivered: now,
            collected: now,
            fed: now,
        });
        mailbox.delivered = now;
        let bytes = |piece: &Piece| piece.base64.len() + size_of::<Piece>();
        let has_room = mailbox.pieces.iter().map(bytes).sum::<usize>() < MAILBOX_BYTES;
        let taken = has_room || now.since(mailbox.collected) > PATIENCE;
        let is_news = is_first || has_room && !parcel.pieces.is_empty();
        if has_room {
            mailbox.pieces.append(&mut parcel.pieces);
        }
        let delivered = Delivered { taken, signals: take(&mut mailbox.signals) };
        drop(relay);
        if is_news {
            self.stir();
        }
        Ok(delivered)
    }

    /// A piece counts as taken only when the hub asks for the next, so a restart loses none.
    pub(crate) fn feed(&self, caller: &Name, piece: &Feed) -> bool {
        let (now, mut relay) = (self.now(), self.relay.lock());
        let mailbox = relay.mailboxes.get_mut(&piece.entry).filter(|it| it.requester == *caller);
        let Some(Mailbox { input: (wanted, slot), fed, .. }) = mailbox else { return false };
        *fed = now;
        if piece.number != *wanted || slot.is_some() {
            return piece.number < *wanted;
        }
        *slot = Some(piece.base64.clone());
        drop(relay);
        self.stir();
        false
    }

    pub(crate) fn draw(&self, hub: &Name, ask: &Draw) -> Result<Option<SignedInput>, Fault> {
        self.view(hub, |_, reader| Ok(reader.requester_of(ask.entry)?))?;
        let (now, mut relay) = (self.now(), self.relay.lock());
        let Some(Mailbox { input, fed, collected, signals, .. }) =
            relay.mailboxes.get_mut(&ask.entry)
        else {
            return Ok(None);
        };
        if input.0 != ask.number {
            *input = (ask.number, None);
            drop(relay);
            self.stir();
            return Ok(None);
        }
        // With its requester gone, a command has no input, or must not take a part for the whole.
        match (now.since(*fed.max(collected)) > PATIENCE, &mut *input) {
            (true, (0, slot @ None)) => *slot = Some(String::new()),
            (true, (_, None)) => *signals = vec![KILL],
            _ => {}
        }
        let piece = input.1.clone();
        drop(relay);
        Ok(piece.map(|base64| {
            let message = SignedInput::message(ask.entry, ask.number, &base64);
            SignedInput { signature: self.log_key.sign(message.as_bytes()), base64 }
        }))
    }

    pub(crate) fn collect(&self, caller: &Name, ask: &mut Collect) -> Result<Collected, Fault> {
        // This comes first: once the outcome is in, so is all the output.
        let since = self.view(caller, |_, reader| Ok(reader.running_since(ask.entry)))?;
        let (now, mut relay) = (self.now(), self.relay.lock());
        let (mut pieces, mut heard) = (vec![], since.unwrap_or(now));
        if let Some(mailbox) =
            relay.mailboxes.get_mut(&ask.entry).filter(|it| it.requester == *caller)
        {
            mailbox.signals.extend(ask.signal.take().filter(|_| mailbox.signals.len() < SIGNALS));
            (pieces, heard, mailbox.collected) =
                (take(&mut mailbox.pieces), mailbox.delivered, now);
        }
        drop(relay);
        if !pieces.is_empty() {
            self.stir();
        }
        Ok(Collected { pieces, running: since.is_some(), silence: now.since(heard) })
    }
}
