//! Enrolling identities, and changing their keys and status.

use super::{Caller, Case, require, require_kind};
use crate::{
    AddPasskey, Denial, Enrol, Invite, Kind, Name, PasskeyView, PublicKey, Rotate, Signature,
    Status, limits,
};

impl Case<'_> {
    pub(super) fn enrol(&self, caller: Caller, enrol: &Enrol) -> Result<(), Denial> {
        self.require_owner(caller)?;
        self.take_name(&enrol.name)?;
        self.take_key(&enrol.name, &enrol.key, &enrol.proof, enrol.reader)
    }

    /// A second invite under one name replaces the first.
    pub(super) fn invite(&self, caller: Caller, invite: &Invite) -> Result<(), Denial> {
        self.require_owner(caller)?;
        if self
            .state
            .identities
            .get(&invite.name)
            .is_none_or(|known| known.status != Status::Invited)
        {
            self.take_name(&invite.name)?;
        }
        self.require_new(&invite.key)
    }

    pub(super) fn join(&self, caller: Caller, rotate: &Rotate) -> Result<(), Denial> {
        let (identity, status, at) =
            (caller.name.clone(), caller.identity.status, caller.identity.invite_until);
        require(status == Status::Invited, || Denial::Unchanged {
            identity: identity.clone(),
            status,
        })?;
        require(self.now < at, || Denial::InviteExpired { identity, at })?;
        self.take_key(caller.name, &rotate.key, &rotate.proof, rotate.reader)
    }

    pub(super) fn take_key(
        &self,
        name: &Name,
        key: &PublicKey,
        proof: &Signature,
        reader: Option<PublicKey>,
    ) -> Result<(), Denial> {
        [key].into_iter().chain(&reader).try_for_each(|key| self.require_new(key))?;
        require(key.verifies(self.state.origin.enrolment(name, key).as_bytes(), proof), || {
            Denial::NoPossession
        })
    }

    pub(super) fn add_passkey(&self, caller: Caller, add: &AddPasskey) -> Result<(), Denial> {
        require_kind(caller.name, caller.identity, &[Kind::Human])?;
        let own = self.state.passkeys.values().filter(|known| known.holder == *caller.name);
        require(own.count() < limits::PASSKEYS, || Denial::TooManyPasskeys)?;
        require(add.is_strong() && !self.state.keys.contains(&add.key()), || Denial::BadKey)
    }

    pub(super) fn revoke_passkey(&self, caller: Caller, known: &PasskeyView) -> Result<(), Denial> {
        if known.holder != *caller.name {
            self.require_owner(caller)?;
        }
        known.revoked_by.map_or(Ok(()), |by| Err(Denial::AlreadyRevoked { by }))
    }

    /// Whoever gave a fresh key its delegation may stop it, but only the owner lifts a freeze.
    pub(super) fn set_status(&self, caller: Caller, name: &Name, to: Status) -> Result<(), Denial> {
        let target = self.state.identity(name)?;
        if target.sponsor != *caller.name || to == Status::Active {
            self.require_owner(caller)?;
        }
        require(self.state.owner() != Some(name), || Denial::OwnerStays)?;
        match (target.status, to) {
            (Status::Active, Status::Frozen) | (Status::Frozen, Status::Active) => Ok(()),
            (Status::Retired, _) => Err(Denial::Retired { identity: name.clone() }),
            (_, Status::Retired) => Ok(()),
            (Status::Invited, _) => Err(Denial::NotJoined { identity: name.clone() }),
            (status, _) => Err(Denial::Unchanged { identity: name.clone(), status }),
        }
    }

    pub(super) fn require_new(&self, key: &PublicKey) -> Result<(), Denial> {
        require(key.is_strong() && !self.state.keys.contains(key), || Denial::BadKey)
    }

    fn take_name(&self, name: &Name) -> Result<(), Denial> {
        require(!name.as_str().contains('+'), || Denial::NameReserved { name: name.clone() })?;
        require(!self.state.identities.contains_key(name), || Denial::NameTaken {
            name: name.clone(),
        })
    }

    fn require_owner(&self, caller: Caller) -> Result<(), Denial> {
        self.require_governor(caller, &Name::DEFAULT)
    }
}
