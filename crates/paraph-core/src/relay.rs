//! What passes through a kernel between a hub and those who use it. None of it enters the log.

use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{Duration, EntryId, Json, Name, Rules, Salt, Signature, Time, Under};

objects! {
    /// A hub says that it is there. The answer lists its grants, as entries.
    pub struct Heartbeat {
        /// What it can run, and where.
        pub offer: Json,
        ?
        /// Grants that it has dealt with, to leave out.
        pub seen: Vec<EntryId>,
        /// How long the kernel may wait for a grant.
        pub wait: Duration,
    }

    /// Output of a grant that the caller is running.
    pub struct Deliver {
        pub entry: EntryId,
        ?
        pub pieces: Vec<Piece>,
        /// How long the kernel may wait for room.
        pub wait: Duration,
    }

    pub struct Delivered {
        /// If not, there was no room: deliver the same pieces again.
        pub taken: bool,
        ?
        /// From the requester, for the command.
        pub signals: Vec<i32>,
    }

    /// Takes the output that a hub has delivered for one of the caller's actions.
    pub struct Collect {
        pub entry: EntryId,
        ?
        pub signal: Option<i32>,
        pub wait: Duration,
    }

    pub struct Collected {
        pub pieces: Vec<Piece>,
        /// Whether the outcome is yet to be reported.
        pub running: bool,
        /// For how long the hub has said nothing of this run.
        pub silence: Duration,
    }

    /// Input for a command of the caller's. The answer says whether the hub has taken it.
    pub struct Feed {
        pub entry: EntryId,
        /// From 0. Feeding a piece again changes nothing.
        pub number: u64,
        /// Empty at the end of the input.
        pub base64: String,
        ?
        pub wait: Duration,
    }

    /// Asks for a piece of input to a grant that the caller is running, and drops those before it.
    pub struct Draw {
        pub entry: EntryId,
        pub number: u64,
        ?
        pub wait: Duration,
    }

    /// Input can steer a command, so nothing between kernel and hub may add, drop or change any.
    pub struct SignedInput {
        pub base64: String,
        /// The log key's, over [`Self::message`].
        pub signature: Signature,
    }

    pub struct Piece {
        pub base64: String,
        ?
        pub stderr: bool,
    }
}

/// What a grant that is being run rests on now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunView {
    pub requester: Name,
    /// With nothing left to default.
    pub under: Under,
    pub rules: Rules,
}

/// A hub confines by these rules, so nothing between it and the kernel may widen or replay them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedRun {
    /// A [`RunView`], as JSON.
    pub view: String,
    /// The log key's, over [`Self::message`].
    pub signature: Signature,
}

/// A hub that has sent a heartbeat since the kernel started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HubView {
    pub name: Name,
    pub heard: Time,
    pub offer: Json,
}

impl SignedInput {
    pub fn message(entry: EntryId, number: u64, base64: &str) -> String {
        format!("paraph/1 input\n{entry}\n{number}\n{base64}\n")
    }
}

impl SignedRun {
    pub fn message(entry: EntryId, nonce: Salt, view: &str) -> String {
        format!("paraph/1 run\n{entry}\n{nonce}\n{view}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_signed_for_a_hub_names_its_run_and_its_turn() {
        let (entry, nonce) = (EntryId(7), Salt([0; 16]));
        assert_eq!(SignedInput::message(entry, 2, "AA=="), "paraph/1 input\n7\n2\nAA==\n");
        assert_eq!(
            SignedRun::message(entry, nonce, "{}"),
            format!("paraph/1 run\n7\n{nonce}\n{{}}\n")
        );
    }
}
