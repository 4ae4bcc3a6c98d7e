//! Leaves: the part of an entry that the tree hashes, and that can never be erased.

use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{Amount, Cost, Decision, Denial, EntryId, Header, Name, Need, Op, RuleRef, Salt, Time};

/// The format of leaves and bodies, and with it what `decide` means.
pub const FORMAT: u32 = 1;

objects! {
    #[derive(PartialEq, Eq)]
    pub struct Leaf {
        pub v: u32,
        pub entry: EntryId,
        /// Kernel time.
        pub time: Time,
        pub event: Event,
        ?
        /// `None` for what the kernel does by itself: an expiry, or a count of denials.
        pub request: Option<Header>,
        pub scope: Option<Name>,
        /// The entry of the delegation that the request rests on.
        pub delegation: Option<EntryId>,
        pub mission: Option<EntryId>,
        /// The action that this approves, rejects, redeems, reports on or ends.
        pub about: Option<EntryId>,
        pub once: Option<Once>,
    }

    /// An idempotency key, and the action that it stands for. The second digest covers the key
    /// itself, which is only in the body, so it gives nothing away once that is erased.
    #[derive(Copy, PartialEq, Eq)]
    pub struct Once {
        pub key: Salt,
        pub action: Salt,
    }

    #[derive(PartialEq, Eq)]
    pub struct Allowed {
        pub cost: Cost,
        ?
        pub rule: Option<RuleRef>,
        pub waivers: Vec<EntryId>,
        /// The hub that must still redeem the grant. Without one, it is redeemed by this entry.
        pub executor: Option<Name>,
    }

    #[derive(PartialEq, Eq)]
    pub struct Held {
        pub cost: Cost,
        pub needs: Vec<Need>,
        pub until: Time,
        ?
        pub waivers: Vec<EntryId>,
        pub executor: Option<Name>,
    }
}

/// What the kernel decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Event {
    /// What the body asks for is done.
    Done,
    Deny(Denial),
    Allow(Allowed),
    Hold(Held),
    /// `released` if this approval meets the last need, which gives the grant.
    Approve {
        released: bool,
    },
    /// The fee is in energy.
    Reject {
        fee: Amount,
    },
    /// A hold or an unspent grant has timed out, or what it rested on was `withdrawn`.
    Expire {
        fee: Amount,
        withdrawn: Option<Denial>,
    },
    Redeem {
        waivers: Vec<EntryId>,
    },
    Record {
        cost: Cost,
    },
    /// What an action `would` have got, had its gate not only been observing. It costs as a record.
    Observe {
        would: Box<Event>,
        cost: Cost,
    },
    /// Denials past the scope's limit, which got no entry of their own.
    Denials {
        identity: Name,
        count: u64,
    },
}

/// Bytes that are not a leaf of this format.
#[derive(Debug, thiserror::Error)]
pub enum LeafError {
    #[error("it is in format {0}, and this paraph reads format {FORMAT}; upgrade paraph")]
    Newer(u32),
    #[error("its leaf cannot be read: {}", crate::Printable(.0))]
    Unreadable(serde_json::Error),
}

impl Event {
    /// What was spent or reserved.
    pub fn cost(&self) -> Option<&Cost> {
        match self {
            Self::Allow(Allowed { cost, .. })
            | Self::Hold(Held { cost, .. })
            | Self::Observe { cost, .. }
            | Self::Record { cost } => Some(cost),
            _ => None,
        }
    }

    /// The rule behind the decision; for a hold, the first.
    pub fn rule(&self) -> Option<&RuleRef> {
        match self {
            Self::Allow(allowed) => allowed.rule.as_ref(),
            Self::Hold(held) => held.needs.iter().find_map(|need| need.rule.as_ref()),
            Self::Deny(Denial::Rule { rule, .. }) => Some(rule),
            _ => None,
        }
    }
}

impl Leaf {
    pub fn parse(text: &str) -> Result<Self, LeafError> {
        #[derive(Deserialize)]
        struct Version {
            v: u32,
        }
        match serde_json::from_str::<Self>(text) {
            Ok(leaf) if leaf.v == FORMAT => Ok(leaf),
            Ok(leaf) => Err(LeafError::Newer(leaf.v)),
            Err(error) => match serde_json::from_str(text) {
                Ok(Version { v }) if v > FORMAT => Err(LeafError::Newer(v)),
                _ => Err(LeafError::Unreadable(error)),
            },
        }
    }

    pub fn to_text(&self) -> String {
        // A leaf has no map whose keys are not strings, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn op(&self) -> Option<Op> {
        self.request.as_ref().map(|header| header.op)
    }

    pub fn signer(&self) -> Option<&Name> {
        self.request.as_ref().map(|header| &header.identity)
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.event, Event::Deny(_))
    }

    /// The decision on an action, or `Deny` for any other request that was denied.
    pub fn decision(&self) -> Option<Decision> {
        match self.event {
            Event::Deny(_) => Some(Decision::Deny),
            Event::Hold(_) => Some(Decision::Hold),
            Event::Allow(_) => Some(Decision::Allow),
            Event::Redeem { .. } if self.op() == Some(Op::Act) => Some(Decision::Allow),
            _ => None,
        }
    }

    /// What would have been decided, for an action that was only observed.
    pub fn observed(&self) -> Option<Decision> {
        let Event::Observe { would, .. } = &self.event else { return None };
        Some(match **would {
            Event::Allow(_) => Decision::Allow,
            Event::Hold(_) => Decision::Hold,
            _ => Decision::Deny,
        })
    }

    /// The hub that the action's grant is for.
    pub fn executor(&self) -> Option<&Name> {
        match &self.event {
            Event::Allow(Allowed { executor, .. }) | Event::Hold(Held { executor, .. }) => {
                executor.as_ref()
            }
            _ => None,
        }
    }

    pub fn needs(&self) -> &[Need] {
        match &self.event {
            Event::Hold(held) => &held.needs,
            _ => &[],
        }
    }

    pub fn waivers(&self) -> &[EntryId] {
        match &self.event {
            Event::Allow(Allowed { waivers, .. })
            | Event::Hold(Held { waivers, .. })
            | Event::Redeem { waivers } => waivers,
            _ => &[],
        }
    }

    /// Whether `apply` reads the body. For most entries it does not, which makes start-up quick.
    pub fn apply_reads_body(&self) -> bool {
        match &self.event {
            Event::Done => self.op() != Some(Op::Report),
            Event::Allow(allowed) => allowed.executor.is_some(),
            Event::Hold(_) | Event::Approve { .. } | Event::Record { .. } => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_leaf_is_refused_by_name_whatever_is_in_it() {
        let parse =
            |v, event| Leaf::parse(&format!(r#"{{"v":{v},"entry":0,"time":0,"event":"{event}"}}"#));
        assert!(matches!(parse(2, "done"), Err(LeafError::Newer(2))));
        assert!(matches!(parse(2, "new"), Err(LeafError::Newer(2))));
        assert!(matches!(parse(1, "new"), Err(LeafError::Unreadable(_))));
        assert_eq!(
            parse(1, "done").unwrap().to_text(),
            r#"{"v":1,"entry":0,"time":0,"event":"done"}"#
        );
    }
}
