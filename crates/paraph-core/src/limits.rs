//! The stated limits. Each is far above real use, and input beyond it is refused at once.

use crate::Duration;

/// Bytes in a request body.
pub const BODY_BYTES: usize = 1 << 20;
/// Bytes in a leaf: what a tlog-tiles entry bundle can frame.
pub const LEAF_BYTES: usize = 65_535;
/// Levels of nesting in JSON arguments.
pub const JSON_DEPTH: usize = 64;
/// Effects in one action.
pub const EFFECTS: usize = 10_000;
/// Bytes in a path.
pub const PATH_BYTES: usize = 4096;
/// Bytes in a policy file.
pub const POLICY_BYTES: usize = 900 << 10;
/// Rules and charges in a policy.
pub const RULES: usize = 10_000;
/// Patterns in a policy, once braces are expanded.
pub const PATTERNS: usize = 100_000;
/// Bytes in one pattern.
pub const PATTERN_BYTES: usize = 1024;
/// Approvers that one rule names.
pub const APPROVERS: usize = 32;
/// Passkeys that one person adds, revoked ones included.
pub const PASSKEYS: usize = 256;
/// Bytes in a rule's `why`, and in an approver's note.
pub const NOTE_BYTES: usize = 1000;
/// Bytes in a mission's goal.
pub const GOAL_BYTES: usize = 16 << 10;
/// Bytes in an outcome's error, and in what it says was enforced.
pub const OUTCOME_BYTES: usize = 64 << 10;
/// Limits in one budget, and units that one policy charges.
pub const UNITS: usize = 32;
/// Delegations in a chain, and scopes from the first to the deepest.
pub const CHAIN_DEPTH: usize = 16;
/// Holds and unspent grants that one identity has open.
pub const OPEN_HOLDS: usize = 10_000;
/// Idempotency keys, and apart from them unreported grants, kept per identity. The oldest go first.
pub const REMEMBERED: usize = 10_000;
/// Entries cited as one mission's evidence.
pub const EVIDENCE: usize = 1000;

/// How far a request's time may be from the kernel's.
pub const REQUEST_WINDOW: Duration = Duration::seconds(60);
/// How long a hold waits when its rule does not say.
pub const HOLD_TIMEOUT: Duration = Duration::seconds(600);
/// The longest that a rule may have a hold wait.
pub const LONGEST_HOLD: Duration = Duration::seconds(30 * 86_400);
/// How long a grant can be redeemed.
pub const GRANT_LIFE: Duration = Duration::seconds(300);
/// How long an idempotency key is remembered once its hold, if any, has ended.
pub const KEY_LIFE: Duration = Duration::seconds(86_400);
/// How long after a grant is redeemed its outcome can be reported.
pub const REPORT_LIFE: Duration = Duration::seconds(7 * 86_400);
/// An identity's denials a minute that get an entry each, unless its scope says otherwise.
pub const DENIALS_A_MINUTE: u32 = 1000;
/// How many signals one identity may record in a minute without resting on a delegation.
pub const SIGNALS_A_MINUTE: u32 = 1000;
/// Bytes in one such record.
pub const SIGNAL_BYTES: usize = 64 << 10;
/// Bytes of an identity's denied requests a minute that are kept. A denial costs it nothing.
pub const DENIED_BYTES_A_MINUTE: usize = 8 << 20;
