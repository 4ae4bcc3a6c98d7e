//! Patterns over commands: `exec:git push --force`.
//!
//! paraph does not know which flags of a program take a value, so a command has several readings.

use super::glob::Glob;
use super::{Match, Reading};
use crate::Word;

/// Keeps the count of matched words in one `u64`.
const MOST_WORDS: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct ExecPattern {
    pub(super) program: Glob,
    pub(super) positionals: Vec<Glob>,
    long_flags: Vec<Glob>,
    short_flags: Vec<char>,
}

/// A command, read once for all the patterns that it meets.
pub(super) struct Command<'a> {
    /// Its base name, unless only the shell will know.
    pub(super) program: Option<&'a str>,
    args: Vec<Arg<'a>>,
}

struct Arg<'a> {
    role: Role<'a>,
    /// The flag just before it, whose value it may be.
    after: Option<&'a str>,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    Positional(&'a str),
    /// With its dashes.
    Flag(&'a str),
    /// It follows a `--` that may itself have been a value.
    Either(&'a str),
    /// `may_be_flag` until a `--`.
    Unknown {
        may_be_flag: bool,
    },
}

impl ExecPattern {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        // Pasted from a page or a word processor, these would make a deny that never matches.
        let is_typographic = |c| matches!(c, '\u{a0}' | '\u{2000}'..='\u{200c}' | '\u{2010}'..='\u{201f}' | '\u{202f}' | '\u{2212}' | '\u{3000}' | '\u{feff}');
        if text.contains(is_typographic) {
            return Err(
                "it has a typographic space, dash or quote; type it again in plain ASCII, or write `?` for that character",
            );
        }
        // shlex would eat the backslashes that globs need, and take `#` for a comment.
        let words = shlex::split(&text.replace('\\', r"\\").replace('#', r"\#"))
            .ok_or("a quote is not closed")?;
        let (program, args) = words.split_first().ok_or("it names no program; `exec:*` is any")?;
        if args.len() > MOST_WORDS {
            return Err("it has more than 32 words");
        }
        let program = Glob::parse(base_name(program))?;
        let mut pattern =
            Self { program, positionals: vec![], long_flags: vec![], short_flags: vec![] };
        for word in args.iter().filter(|word| *word != "--") {
            match word.strip_prefix('-') {
                Some(long) if long.starts_with('-') => pattern.long_flags.push(Glob::parse(word)?),
                Some(letters) if letters.contains(['*', '?', '[']) => {
                    pattern.long_flags.push(Glob::parse(word)?)
                }
                Some(letters) if !letters.is_empty() => pattern.short_flags.extend(letters.chars()),
                _ => pattern.positionals.push(Glob::parse(word)?),
            }
        }
        Ok(pattern)
    }

    pub(super) fn matches(&self, command: &Command, reading: Reading) -> Match {
        match command.program {
            Some(program) if !self.program.matches(program) => return Match::No,
            None if !self.program.matches_everything() => return Match::unknown(reading),
            _ => {}
        }
        let positionals = match reading {
            Reading::All => Match::from(self.positionals_in_all_readings(command)),
            Reading::Any => self.positionals_in_some_reading(command),
        };
        if positionals == Match::No {
            Match::No
        } else {
            positionals.min(self.flags(command, reading))
        }
    }

    fn flags(&self, command: &Command, reading: Reading) -> Match {
        // In `git push -o --dry-run` the last word is a value. One that follows a flag of this
        // pattern, as in `rm -r -f`, is taken for the flag that the pattern's author meant.
        let present = command.args.iter().filter_map(|arg| match (arg.role, reading) {
            (Role::Flag(flag) | Role::Either(flag), Reading::Any) => Some(flag),
            (Role::Flag(flag), _) if arg.after.is_none_or(|before| self.names(before)) => {
                Some(flag)
            }
            _ => None,
        });
        let has_long = |glob| present.clone().any(|flag| is_long(glob, flag));
        let has_short = |letter: &char| present.clone().any(|flag| letters(flag).contains(*letter));
        if self.long_flags.iter().all(has_long) && self.short_flags.iter().all(has_short) {
            Match::Yes
        } else if command
            .args
            .iter()
            .any(|arg| matches!(arg.role, Role::Unknown { may_be_flag: true }))
        {
            Match::unknown(reading)
        } else {
            Match::No
        }
    }

    fn names(&self, flag: &str) -> bool {
        self.long_flags.iter().any(|glob| is_long(glob, flag))
            || letters(flag)
                .chars()
                .next_back()
                .is_some_and(|last| self.short_flags.contains(&last))
    }

    fn positionals_in_some_reading(&self, command: &Command) -> Match {
        let complete = 1u64 << self.positionals.len();
        // Bit n: some reading has matched n words. Unknown words may also vanish.
        let mut matched = 1u64;
        let mut could_complete = false;
        for arg in &command.args {
            if matched & complete != 0 || matched == 0 {
                break;
            }
            match arg.role {
                Role::Flag(_) => {}
                Role::Unknown { .. } => could_complete = true,
                Role::Positional(word) if arg.after.is_none() => {
                    matched = self.advance(matched, word)
                }
                Role::Positional(word) | Role::Either(word) => {
                    matched |= self.advance(matched, word)
                }
            }
        }
        match (matched & complete != 0, could_complete) {
            (true, _) => Match::Yes,
            (false, true) => Match::Maybe,
            (false, false) => Match::No,
        }
    }

    fn positionals_in_all_readings(&self, command: &Command) -> bool {
        let complete = 1u64 << self.positionals.len();
        // Bit n: some reading has matched n words and still needs more.
        let mut short = 1 & !complete;
        for arg in &command.args {
            let (word, optional) = match arg.role {
                _ if short == 0 => break,
                Role::Flag(_) => continue,
                Role::Unknown { .. } => return false,
                Role::Positional(word) => (word, arg.after.is_some()),
                Role::Either(word) => (word, true),
            };
            let advanced = self.advance(short, word);
            if advanced != short << 1 {
                return false;
            }
            short = (advanced | if optional { short } else { 0 }) & !complete;
        }
        short == 0
    }

    fn advance(&self, counts: u64, word: &str) -> u64 {
        let fits = self
            .positionals
            .iter()
            .enumerate()
            .filter(|(n, glob)| counts >> n & 1 == 1 && glob.matches(word));
        fits.fold(0, |next, (n, _)| next | 2 << n)
    }
}

impl<'a> Command<'a> {
    pub(super) fn new(words: &'a [Word]) -> Self {
        let known = |word: &'a Word| match word {
            Word::Known(text) => Some(text.as_str()),
            Word::Unknown { .. } => None,
        };
        let mut args = Vec::with_capacity(words.len());
        let (mut after, mut dashes_maybe, mut dashes_surely) = (None, false, false);
        for word in words.iter().skip(1).map(known) {
            let role = match word {
                None => Role::Unknown { may_be_flag: !dashes_surely },
                Some(word) if dashes_surely || !word.starts_with('-') || word == "-" => {
                    Role::Positional(word)
                }
                Some("--") => {
                    dashes_surely = after.take().is_none();
                    dashes_maybe = true;
                    continue;
                }
                Some(word) if dashes_maybe => Role::Either(word),
                Some(word) => Role::Flag(word),
            };
            args.push(Arg { role, after });
            after = match role {
                Role::Flag(flag) | Role::Either(flag) if !flag.contains('=') => Some(flag),
                // It may be a flag, and no pattern names the empty one.
                Role::Unknown { may_be_flag: true } => Some(""),
                _ => None,
            };
        }
        Self { program: words.first().and_then(known).map(base_name), args }
    }

    /// `None` if only the shell will know one of them.
    pub(super) fn words(&self) -> Option<Vec<&'a str>> {
        let args = self.args.iter().map(|arg| match arg.role {
            Role::Positional(word) | Role::Flag(word) | Role::Either(word) => Some(word),
            Role::Unknown { .. } => None,
        });
        [self.program].into_iter().chain(args).collect()
    }
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// `--force` names `--force=yes` too.
fn is_long(glob: &Glob, flag: &str) -> bool {
    glob.matches(flag) || flag.split_once('=').is_some_and(|(name, _)| glob.matches(name))
}

/// The flags in a bundle: `rf` of `-rf`, and none of `--force`.
fn letters(flag: &str) -> &str {
    let letters = flag.strip_prefix('-').filter(|rest| !rest.starts_with('-')).unwrap_or_default();
    letters.split('=').next().unwrap_or_default()
}
