//! Looks up what a policy's paths mean on this machine, at the moment it is applied.

use std::env;
use std::path::Path;

use paraph_core::{AbsPath, Places, Policy, PolicyError, PolicyText};

use crate::resolve::real;

/// The toolchain folders in `~` that a variable can move.
const MOVABLE: [(&str, &str); 6] = [
    (".asdf", "ASDF_DATA_DIR"),
    (".cargo", "CARGO_HOME"),
    (".nvm", "NVM_DIR"),
    (".pyenv", "PYENV_ROOT"),
    (".rustup", "RUSTUP_HOME"),
    (".volta", "VOLTA_HOME"),
];

/// A policy file's text with `~` and the links in its absolute paths pinned down.
pub fn policy_text(source: &str, user_home: Option<&AbsPath>) -> Result<PolicyText, PolicyError> {
    let mut text = PolicyText { source: source.to_owned(), places: Places::default() };
    text.places.user_home = user_home.cloned();
    text.places = places(&Policy::parse(text.clone())?);
    Ok(text)
}

/// What the paths of a parsed policy lead to now.
pub fn places(policy: &Policy) -> Places {
    let user_home = policy.text().places.user_home.clone();
    let target = |start: &AbsPath| {
        let moved = user_home.as_ref().and_then(|user_home| moved(start, user_home));
        real(moved.as_ref().unwrap_or(start).as_ref()).ok()
    };
    let links = policy
        .file_patterns()
        .filter_map(|pattern| pattern.start(None))
        // What these hold differs from one process to the next.
        .filter(|start| !matches!(start.segments().next(), Some("dev" | "proc")))
        .filter_map(|start| Some((target(&start).filter(|real| *real != start)?, start)))
        .map(|(real, start)| (start, real))
        .collect();
    Places { user_home, links }
}

/// `~/.cargo` also means wherever `CARGO_HOME` has moved it, to allows and denies alike. If `~` has
/// none, it means the `.cargo` that is on `PATH`.
fn moved(path: &AbsPath, user_home: &AbsPath) -> Option<AbsPath> {
    let mut below = Path::new(path.as_str()).strip_prefix(user_home).ok()?.iter();
    let top = below.next()?;
    let (name, variable) = MOVABLE.iter().find(|(name, _)| top == *name)?;
    let on_path = || {
        let search =
            env::var_os("PATH").filter(|_| !Path::new(user_home.as_str()).join(name).exists())?;
        env::split_paths(&search)
            .find_map(|it| Some(it.ancestors().find(|it| it.ends_with(name))?.into()))
    };
    let folder = env::var_os(variable).or_else(on_path).filter(|it| Path::new(it).is_absolute())?;
    let folder = real(folder.as_ref()).ok().filter(|folder| !folder.contains(user_home))?;
    folder.join(below.as_path().to_str()?).ok()
}
