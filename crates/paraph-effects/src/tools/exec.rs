//! The `exec` effects of a program: its words, spelt so that rules can tell what they mean.

use paraph_core::{Effect, Word};

use super::role::Role;
use super::table::Tool;
use crate::limits;
use crate::shell::{Text, Walker};

/// The flags of git that rules are apt to name. git takes any start of a long flag for the whole.
const GIT_FLAGS: &[&str] = &[
    "--amend",
    "--delete",
    "--force",
    "--force-with-lease",
    "--global",
    "--hard",
    "--mirror",
    "--no-verify",
    "--prune",
];

impl Walker<'_, '_> {
    pub(super) fn exec(&mut self, name: &str, words: &[Text]) {
        let is_unsettled =
            words.len() <= limits::LISTED_WORDS && words.iter().any(Text::is_one_word);
        let settled = is_unsettled.then(|| settled(name, words));
        let words = settled.as_deref().unwrap_or(words);
        self.found.add(Effect::Exec(listed(words)));
        if name == "git" && words.iter().any(|word| whole_flag(word).is_some()) {
            let whole = |word: &Text| whole_flag(word).map_or_else(|| word.clone(), Text::new);
            self.found.add(Effect::Exec(listed(&words.iter().map(whole).collect::<Vec<_>>())));
        }
    }

    /// A rule cannot tell docker's `-v` from that of the program in the container. The table can.
    pub(super) fn mount(&mut self, name: &str, paths: &Text) {
        let words = name.split('.').chain(["--volume"]).map(Text::new).chain([paths.clone()]);
        self.found.add(Effect::Exec(listed(&words.collect::<Vec<_>>())));
    }
}

/// To a rule, an unknown word may be a subcommand or a flag. Those in `git -C "$dir" status` and
/// `docker run -e "A=$b"` cannot be.
fn settled(name: &str, words: &[Text]) -> Vec<Text> {
    let (mut settled, mut name) = (words.to_vec(), name.to_owned());
    let mut args = words.get(1..).unwrap_or_default();
    loop {
        let reading = Tool::named(&name).read(args);
        let rest = reading.rest.filter(|(role, _)| *role == Role::Subcommand);
        for (role, after) in reading.settled {
            let what = match role {
                Role::Folder if rest.is_some() => "folder",
                Role::Value => "value",
                _ => continue,
            };
            if let Some(word) = settled.iter_mut().nth_back(after) {
                *word = Text::new(&format!("[the {what} {word}]"));
            }
        }
        let Some((_, [subcommand, more @ ..])) = rest else { return settled };
        (name, args) = (format!("{name}.{subcommand}"), more);
    }
}

/// A glob can make a command very long. Rules look at its first words and its flags.
pub(super) fn listed(words: &[Text]) -> Vec<Word> {
    let (first, rest) = words.split_at(words.len().min(limits::LISTED_WORDS));
    let kept = rest.iter().filter(|word| word.known().is_none_or(|it| it.starts_with('-')));
    let mut listed: Vec<_> = first.iter().chain(kept).map(Text::word).collect();
    let left_out = words.len() - listed.len();
    listed.extend((left_out > 0).then(|| Word::Known(format!("[{left_out} more words]"))));
    listed
}

/// The one of [`GIT_FLAGS`] that this is a short form of.
fn whole_flag(word: &Text) -> Option<&'static str> {
    let start = word.known()?.split('=').next().filter(|it| it.len() > 2)?;
    GIT_FLAGS.iter().copied().find(|flag| flag.starts_with(start)).filter(|flag| *flag != start)
}
