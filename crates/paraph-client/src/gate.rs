//! What every gate does, whether hook, proxy or SDK: readies an action, and words the answer.

use paraph_core::describe::clause;
use paraph_core::{Action, Effect, EntryId, Under};
use paraph_effects::limits::LISTED_EFFECTS;
use paraph_effects::{Masker, needs_rules, refine};

use crate::{Client, Error};

/// Characters of a tool's error that are recorded.
const ERROR_CHARS: usize = 500;

impl Client {
    /// Masks secrets under this identity's own key.
    pub fn masker(&self) -> Masker {
        Masker::new(*self.credential().mask_key())
    }

    /// The action as it is signed: with what the rules find inside its folders, and masked.
    pub fn prepare(&self, mut action: Action, under: &Under) -> Result<Action, Error> {
        if needs_rules(&action) {
            match self.rules(under.clone()) {
                Ok(rules) => refine(&mut action, &rules),
                // It will be denied for the same cause, on the record. It must not pass unrefined,
                // should the chain hold again an instant later.
                Err(error) if error.is_denial() => {
                    action.effects.truncate(LISTED_EFFECTS);
                    action.effects.push(Effect::Opaque("what the folders hold".to_owned()));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.masker().action(action))
    }

    /// What is recorded of a tool's error: its start, masked.
    pub fn error_text(&self, error: &str) -> String {
        // Cut well after the part that is kept, so that no secret is halved before it is masked.
        let start = error.get(..error.floor_char_boundary(64 << 10)).unwrap_or_default();
        self.masker().error(start).chars().take(ERROR_CHARS).collect()
    }
}

/// What a model is told of a call that is held. It never says how to approve.
pub fn held_for_model(entry: EntryId, reason: &str) -> String {
    format!(
        "paraph: this call is pending and has not run (entry {entry}): {reason}. A person has been \
         asked. Go on with other work and make exactly the same call again later. Do not try \
         another way to the same end."
    )
}

/// What a model is told of a call that is denied.
pub fn denied_for_model(entry: Option<EntryId>, reason: &str) -> String {
    format!(
        "paraph denied this call{}: {reason}. Do not try another way to the same end; if the work \
         needs it, tell the user.",
        clause(" ", entry.map(|entry| format!("(entry {entry})")))
    )
}
