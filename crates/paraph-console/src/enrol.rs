//! Making a passkey. The browser makes it, the console carries it to the command line that is
//! waiting, and the person's own key signs it into the log. A session cannot add one.

use std::time::{Duration, Instant};

use paraph_core::{AddPasskey, Bytes, Digest, EntryId, Fault, Name, Salt, Site};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Errand, Visitor};
use crate::console::Shared;

/// The command line asks again after this, so no thread of the kernel's waits for long.
const COLLECT_WAIT: Duration = Duration::from_secs(1);
const SIGNING_WAIT: Duration = Duration::from_secs(15);
/// ES256 and EdDSA, by their COSE numbers.
const ALGORITHMS: [i32; 2] = [-7, -8];

/// What a browser says of a new credential.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Made {
    credential: Bytes,
    public: Bytes,
    authenticator_data: Bytes,
}

impl Shared {
    /// Works on a link, if it is in force on this site and its person may still read.
    pub(crate) fn with_link<T>(
        &self,
        site: &Site,
        token: &str,
        work: impl FnOnce(&mut Errand) -> T,
    ) -> Option<(Visitor, T)> {
        let mut links = self.links.lock();
        let (visitor, errand) = links.get(token.parse().ok()?, self.kernel.now())?;
        (visitor.site == *site && self.admits(visitor)).then(|| (visitor.clone(), work(errand)))
    }

    /// For `navigator.credentials.create`.
    pub(crate) fn creation_options(&self, visitor: &Visitor) -> Value {
        // A device keeps one passkey for each user id, so two logs must not share one.
        let user = Digest::of(format!("{}\n{}", self.kernel.key().name(), visitor.name));
        json!({
            "rp": {"id": visitor.site.host(), "name": "paraph"},
            "user": {"id": Bytes(user.0.into()), "name": visitor.name, "displayName": visitor.name},
            "challenge": Bytes(Salt::random().0.into()),
            "pubKeyCredParams": ALGORITHMS.map(|alg| json!({"type": "public-key", "alg": alg})),
            "authenticatorSelection": {"residentKey": "preferred", "userVerification": "required"},
            "excludeCredentials": self.credentials(visitor),
        })
    }

    /// The browser's half. It returns once the passkey is in the log.
    pub(crate) fn enrol(&self, site: &Site, token: &str, made: Made) -> Result<Visitor, Fault> {
        let Made { credential, public, authenticator_data } = made;
        let grade = site.grade_of(&authenticator_data.0).ok_or_else(|| {
            refusal(
                "this device did not check a fingerprint, face or PIN; set one up, or use another",
            )
        })?;
        let mut passkey =
            AddPasskey { label: String::new(), site: site.clone(), credential, public, grade };
        if !passkey.is_strong() {
            return Err(refusal("this device's key is neither ES256 nor EdDSA; use another"));
        }
        let key = passkey.key();
        let hand_over = |errand: &mut Errand| {
            let Errand::MakePasskey { label } = errand else { return false };
            passkey.label = std::mem::take(label);
            *errand = Errand::Made(passkey);
            true
        };
        let (Some((visitor, true)), Ok(link)) =
            (self.with_link(site, token, hand_over), token.parse())
        else {
            return Err(gone());
        };
        self.link_moved.notify_all();
        let added = self.wait(&visitor.name, link, SIGNING_WAIT, |errand| match errand {
            Errand::Added(entry) => Some(*entry),
            _ => None,
        })?;
        added.flatten().map(|_| Visitor { key, ..visitor }).ok_or_else(|| {
            refusal(
                "the passkey was not added; run `paraph passkey add` again, and leave it running",
            )
        })
    }

    pub(crate) fn collect(&self, name: &Name, link: Salt) -> Result<Option<AddPasskey>, Fault> {
        self.wait(name, link, COLLECT_WAIT, |errand| match errand {
            Errand::Made(passkey) => Some(passkey.clone()),
            _ => None,
        })
    }

    pub(crate) fn settle(
        &self,
        name: &Name,
        link: Salt,
        entry: Option<EntryId>,
    ) -> Result<(), Fault> {
        self.wait(name, link, Duration::ZERO, |errand| {
            *errand = Errand::Added(entry);
            Some(())
        })?;
        self.link_moved.notify_all();
        Ok(())
    }

    /// Until `look` finds what it wants in one of this person's links. `None` if time ran out.
    fn wait<T>(
        &self,
        name: &Name,
        link: Salt,
        most: Duration,
        look: impl Fn(&mut Errand) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let (mut links, deadline) = (self.links.lock(), Instant::now() + most);
        loop {
            let own = links.get(link, self.kernel.now()).filter(|(who, _)| who.name == *name);
            let found = look(own.ok_or_else(gone)?.1);
            if found.is_some() || self.link_moved.wait_until(&mut links, deadline).timed_out() {
                return Ok(found);
            }
        }
    }
}

fn gone() -> Fault {
    Fault::NotFound("the link has expired or was used; run `paraph passkey add` for another".into())
}

fn refusal(why: &str) -> Fault {
    Fault::Malformed(why.to_owned())
}
