//! Turns what an approver has typed into a waiver.

use paraph_core::describe::{clip, list};
use paraph_core::{AbsPath, Action, Duration, Pattern, Places, Printable, Waive, escape_glob};

use crate::Masker;

/// Why a pattern cannot be waived.
#[derive(Debug, thiserror::Error)]
pub enum WaiverError {
    #[error("bad pattern: {}", Printable(.0))]
    Pattern(String),
    #[error("`{}` matches no effect of this hold: {}", Printable(.typed), clip(.effects, 500))]
    Unrelated { typed: String, effects: String },
    #[error("`{}` seems to hold a secret, and a waiver is logged as it is; use `*` in its place", Printable(.0))]
    Secret(String),
}

/// Pins `./` to the hold's workspace and `~` to `user_home`, and checks that the pattern fits the hold.
pub fn waiver(
    typed: &str,
    ttl: Duration,
    action: &Action,
    user_home: Option<&AbsPath>,
    masker: &Masker,
) -> Result<Waive, WaiverError> {
    let (kind, target) = typed.split_once(':').unwrap_or((typed, ""));
    let (start, rest) = target.split_at(target.find('/').unwrap_or(target.len()));
    let folder = match (kind, start) {
        ("exec" | "net" | "call", _) => None,
        (_, ".") => action.workspace.clone(),
        (_, "~") => user_home.cloned(),
        _ => None,
    };
    let pattern = folder.map_or_else(
        || typed.to_owned(),
        |folder| format!("{kind}:{}{rest}", escape_glob(folder.as_str())),
    );
    let spellings = Pattern::parse(&pattern, &Places::default()).map_err(WaiverError::Pattern)?;
    let fits = |spelling: &Pattern| action.effects.iter().any(|it| spelling.covers(it, action));
    if !spellings.iter().any(fits) {
        let effects = list(&action.effects);
        return Err(WaiverError::Unrelated { typed: typed.to_owned(), effects });
    }
    match masker.text(&pattern) {
        masked if masked != pattern => Err(WaiverError::Secret(masked)),
        _ => Ok(Waive { pattern, ttl }),
    }
}
