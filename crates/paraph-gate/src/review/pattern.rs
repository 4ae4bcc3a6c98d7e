//! Writes the pattern for an effect.

use paraph_core::{AbsPath, Action, Effect, MASK_PREFIX, Pattern, Places, Word, escape_glob};

/// A longer command is unlikely to come again word for word.
const MOST_WORDS: usize = 6;

/// The narrowest pattern that is still of use. There is none for what is opaque or masked.
pub fn narrow_pattern(
    effect: &Effect,
    action: &Action,
    user_home: Option<&AbsPath>,
) -> Option<String> {
    spellings(effect, action, user_home).into_iter().next()
}

/// The patterns that cover an effect, the narrowest first.
pub(super) fn spellings(
    effect: &Effect,
    action: &Action,
    user_home: Option<&AbsPath>,
) -> Vec<String> {
    let text = effect.to_string();
    let kind = text.split(':').next().unwrap_or_default();
    let targets = match (effect, effect.as_file()) {
        (_, Some((_, file))) => {
            let path = shortest(&file.path, action, user_home);
            // Never all of `/`, `~` or the workspace.
            let folder = path
                .rsplit_once('/')
                .map(|(folder, _)| folder)
                .filter(|it| it.trim_start_matches('/').contains('/'));
            let siblings = folder.filter(|_| !file.tree).map(|folder| format!("{folder}/*"));
            [if file.tree { path.clone() + "/**" } else { path.clone() }]
                .into_iter()
                .chain(siblings)
                .collect()
        }
        (Effect::Exec(words), _) => commands(words),
        (Effect::Net(net), _) => {
            let port = net.port().filter(|port| ![80, 443].contains(port));
            vec![format!(
                "{}{}",
                net.host(),
                port.map(|port| format!(":{port}")).unwrap_or_default()
            )]
        }
        (Effect::Call(tool), _) => vec![escape_glob(tool)],
        _ => vec![],
    };
    let patterns = targets.into_iter().map(|target| format!("{kind}:{target}"));
    patterns
        .filter(|it| {
            !it.replace('\\', "").contains(MASK_PREFIX) && covers(it, effect, action, user_home)
        })
        .collect()
}

pub(super) fn covers(
    pattern: &str,
    effect: &Effect,
    action: &Action,
    user_home: Option<&AbsPath>,
) -> bool {
    let places = Places { user_home: user_home.cloned(), ..Places::default() };
    Pattern::parse(pattern, &places).is_ok_and(|all| all.iter().any(|it| it.covers(effect, action)))
}

/// From `./` or `~` where it can be.
fn shortest(path: &AbsPath, action: &Action, user_home: Option<&AbsPath>) -> String {
    let starts = [(".", action.workspace.as_ref()), ("~", user_home)];
    let short = starts.into_iter().find_map(|(mark, folder)| {
        let rest = path.as_str().strip_prefix(folder.filter(|it| it.contains(path))?.as_str())?;
        Some(format!("{mark}{}", escape_glob(rest)))
    });
    short.unwrap_or_else(|| escape_glob(path.as_str()))
}

/// The whole command; then without the words that may be flags' values; then only its subcommand.
fn commands(words: &[Word]) -> Vec<String> {
    let quoted = |word: &Word| match word {
        Word::Known(word) => Some(match escape_glob(word) {
            word if word.is_empty() || word.contains([' ', '\t', '\n', '\'', '"']) => {
                Word::Known(word).to_string()
            }
            word => word,
        }),
        Word::Unknown { .. } => None,
    };
    let known: Vec<_> = words.iter().map_while(quoted).collect();
    let is_flag = |word: &&String| word.starts_with('-');
    let leading = known.iter().take_while(|word| !is_flag(word));
    let flagged: Vec<_> = leading.chain(known.iter().find(is_flag)).cloned().collect();
    let is_subcommand =
        |word: &String| word.starts_with(char::is_alphabetic) && !word.contains(['/', '.']);
    let subcommand = known.get(..2).filter(|_| known.get(1).is_some_and(is_subcommand));
    let whole = Some(known.as_slice()).filter(|_| known.len() == words.len());
    let lines = [whole, Some(flagged.as_slice()).filter(|it| it.len() > 1), subcommand];
    let mut lines: Vec<_> = lines
        .into_iter()
        .flatten()
        .filter(|it| it.len() <= MOST_WORDS)
        .map(|it| it.join(" "))
        .collect();
    lines.dedup();
    lines
}

#[cfg(test)]
mod tests {
    use paraph_core::FileEffect;

    use super::*;

    #[test]
    fn a_pattern_is_narrow_and_never_holds_a_mask() {
        let user_home = "/u/user".parse().unwrap();
        let action =
            Action { workspace: "/u/user/app".parse().ok(), ..Action::new("test", vec![]) };
        let read = |path: &str| Effect::Read(FileEffect::from(path.parse::<AbsPath>().unwrap()));
        for (effect, expected) in [
            (read("/u/user/app/.env"), &["read:./.env"][..]),
            (read("/u/user/notes/[a].md"), &[r"read:~/notes/\[a].md", "read:~/notes/*"]),
            (read("/srv/x"), &["read:/srv/x"]),
            (Effect::exec(["git", "push", "origin"]), &["exec:git push origin", "exec:git push"]),
            (Effect::exec(["rm", "a b"]), &["exec:rm 'a b'"]),
            (Effect::exec(["git", "push", "-u", "origin"]), &["exec:git push -u", "exec:git push"]),
            (Effect::exec(["tool", "login", "--key=[masked:00]"]), &["exec:tool login"]),
            (Effect::Net("docs.rs:443/a".parse().unwrap()), &["net:docs.rs"]),
            (Effect::Opaque("eval".into()), &[]),
        ] {
            let found = spellings(&effect, &action, Some(&user_home));
            assert_eq!(found.iter().map(|it| it.replace(r"\]", "]")).collect::<Vec<_>>(), expected);
        }
    }
}
