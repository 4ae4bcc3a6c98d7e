//! What an audit counts.

use paraph_core::{Body, Event, Leaf, Op, State, Time};
use serde::Serialize;

/// What an audited log holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AuditReport {
    pub entries: u64,
    pub decided_again: u64,
    /// Checked in all but what the rules say of their action, since the owner has erased that.
    pub erased: u64,
    /// The same, with no erasure to explain it. The audit does not pass with any of these.
    pub withheld: u64,
    pub first: Time,
    pub last: Time,
    pub allowed: u64,
    pub held: u64,
    pub denied: u64,
    /// Denials past a scope's limit. The kernel's word is all there is for these.
    pub denials_only_counted: u64,
    pub approvals: u64,
    pub approvals_by_passkey: u64,
    pub waivers: u64,
    pub outcomes_by_hub: u64,
    pub outcomes_self_reported: u64,
    /// Grants that were redeemed, with no outcome reported.
    pub outcomes_unknown: u64,
}

impl AuditReport {
    pub(crate) fn count(&mut self, leaf: &Leaf, body: Option<&Body>, state: &State) {
        if self.entries == 0 {
            self.first = leaf.time;
        }
        (self.entries, self.last) = (self.entries + 1, leaf.time);
        match &leaf.event {
            Event::Allow(allowed) => {
                self.allowed += 1;
                self.outcomes_unknown += u64::from(allowed.executor.is_none());
            }
            Event::Redeem { .. } => self.outcomes_unknown += 1,
            Event::Hold(_) => self.held += 1,
            Event::Deny(_) => self.denied += 1,
            Event::Denials { count, .. } => {
                self.denials_only_counted = self.denials_only_counted.saturating_add(*count)
            }
            Event::Approve { .. } => {
                self.approvals += 1;
                self.approvals_by_passkey +=
                    u64::from(leaf.request.as_ref().is_some_and(|header| header.passkey.is_some()));
                self.waivers += u64::from(
                    matches!(body, Some(Body::Approve(approve)) if approve.waive.is_some()),
                );
            }
            Event::Done if leaf.op() == Some(Op::Report) => {
                self.outcomes_unknown -= 1;
                if state.ran_on_hub(leaf) {
                    self.outcomes_by_hub += 1
                } else {
                    self.outcomes_self_reported += 1
                }
            }
            _ => {}
        }
    }
}
