//! Looks up what a policy's paths mean on this machine, at the moment it is applied.

use paraph_core::{AbsPath, Places, Policy, PolicyError, PolicyText};

use crate::resolve::real;

/// A policy file's text with `~` and the links in its absolute paths pinned down.
pub fn policy_text(source: &str, user_home: Option<&AbsPath>) -> Result<PolicyText, PolicyError> {
    let mut text = PolicyText { source: source.to_owned(), places: Places::default() };
    text.places.user_home = user_home.cloned();
    text.places = places(&Policy::parse(text.clone())?);
    Ok(text)
}

/// What the paths of a parsed policy lead to now.
pub fn places(policy: &Policy) -> Places {
    let links = policy
        .file_patterns()
        .filter_map(|pattern| pattern.start(None))
        // What these hold differs from one process to the next.
        .filter(|start| !matches!(start.segments().next(), Some("dev" | "proc")))
        .filter_map(|start| Some((real(start.as_ref()).ok().filter(|real| *real != start)?, start)))
        .map(|(real, start)| (start, real))
        .collect();
    Places { user_home: policy.text().places.user_home.clone(), links }
}
