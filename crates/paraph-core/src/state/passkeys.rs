//! The passkeys that a log knows, and what ends with one.

use super::{Reader, State};
use crate::{AddPasskey, Bytes, EntryId, Header, Name, PasskeyView, PublicKey};

impl State {
    /// The passkey, revoked or not, that goes by `key`.
    pub(crate) fn passkey(&self, key: &PublicKey) -> Option<&PasskeyView> {
        self.passkeys.values().find(|known| known.key == *key)
    }

    /// Those that are in force.
    pub fn passkeys_of<'a>(
        &'a self,
        name: &Name,
    ) -> impl Iterator<Item = &'a PasskeyView> + use<'a> {
        let name = name.clone();
        self.passkeys
            .values()
            .filter(move |known| known.holder == name && known.revoked_by.is_none())
    }

    /// The passkeys in force that a browser may mean by this id. Anyone can claim an id.
    pub fn passkeys_called(&self, credential: &Bytes) -> Vec<PasskeyView> {
        let known = self.passkeys.values().filter(|known| known.revoked_by.is_none());
        known.filter(|known| known.passkey.credential == *credential).cloned().collect()
    }

    pub(super) fn add_passkey(&mut self, entry: EntryId, holder: &Name, passkey: &AddPasskey) {
        let (holder, key, passkey) = (holder.clone(), passkey.key(), passkey.clone());
        self.keys.insert(key);
        let view = PasskeyView { entry, holder, key, passkey, last_used: None, revoked_by: None };
        self.passkeys.insert(entry, view);
    }

    pub(super) fn note_use(&mut self, header: &Header) {
        if let Some(known) = self.passkeys.values_mut().find(|known| known.key == header.key) {
            known.last_used = Some(self.time);
        }
    }

    /// A lost phone may have signed before it was missed, so its approvals and waivers go too.
    pub(super) fn revoke_passkeys(&mut self, by: EntryId, which: impl Fn(&PasskeyView) -> bool) {
        let in_force = self.passkeys.values_mut().filter(|known| known.revoked_by.is_none());
        for known in in_force.filter(|known| which(known)) {
            known.revoked_by = Some(by);
            self.waivers.retain(|_, scoped| scoped.key != known.key);
            for pending in self.pending.values_mut() {
                pending.approvals.retain(|approval| approval.key != known.key);
            }
        }
    }
}

impl Reader<'_> {
    /// One's own, revoked ones too. The log's owner sees everyone's.
    pub fn passkeys(&self) -> Vec<PasskeyView> {
        let all = self.state.passkeys.values();
        all.filter(|known| self.is_owner || known.holder == self.name).cloned().collect()
    }
}
