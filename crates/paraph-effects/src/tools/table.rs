//! Reads one program's line of `table.txt`, and sorts a command's words by it.

use super::role::Role;
use crate::shell::Text;

const TABLE: &str = include_str!("table.txt");

/// Only the line that is needed is parsed, since a hook lives for one command.
#[derive(Default)]
pub(super) struct Tool {
    /// Each with whether it takes any number.
    operands: Vec<(Role, bool)>,
    flags: Vec<Flag>,
    optional: Option<&'static str>,
    bundles: bool,
    is_ordered: bool,
    is_remote: bool,
}

struct Flag {
    names: &'static str,
    value: Option<Role>,
    recasts: Vec<(Role, Role)>,
}

/// A command's words, each with its role.
#[derive(Default)]
pub(super) struct Reading<'a> {
    pub(super) values: Vec<(Role, Text)>,
    /// Those of the values that leave something out of every operand.
    pub(super) exclusions: Vec<(Role, Text)>,
    /// The quoted unknown words that are surely no flags, each by how many words follow it.
    pub(super) settled: Vec<(Role, usize)>,
    /// The role that takes the rest of the words, even if there are none.
    pub(super) rest: Option<(Role, &'a [Text])>,
    /// The role of each operand, filled or not.
    pub(super) roles: Vec<Role>,
    /// The values are in the order of the words, which matters.
    pub(super) is_ordered: bool,
    pub(super) is_remote: bool,
}

fn entries() -> impl Iterator<Item = (&'static str, impl Iterator<Item = &'static str>)> {
    let mut lines = TABLE.lines();
    std::iter::from_fn(move || {
        let line = lines.find(|line| line.starts_with(|c: char| c.is_ascii_alphabetic()))?;
        let (names, first) = line.split_once(' ')?;
        let more = lines.clone().take_while(|line| line.starts_with(' '));
        Some((names, [first].into_iter().chain(more).flat_map(str::split_whitespace)))
    })
}

impl Tool {
    pub(super) fn named(name: &str) -> Self {
        // Most names are not listed, and a search finds that sooner than a reading does.
        if !TABLE.contains(name) {
            return Self::default();
        }
        let entry = entries().find(|(names, _)| names.split(',').any(|it| it == name));
        entry.and_then(|(_, items)| Self::parse(items)).unwrap_or_default()
    }

    fn parse(items: impl Iterator<Item = &'static str>) -> Option<Self> {
        let mut tool = Self::default();
        for item in items {
            match item {
                "+bundle" => tool.bundles = true,
                "+ordered" => tool.is_ordered = true,
                _ if item.starts_with('?') => tool.optional = item.get(1..),
                "+remote" => tool.is_remote = true,
                _ if item.starts_with(['-', ':']) => tool.flags.push(Flag::parse(item)?),
                _ => tool
                    .operands
                    .push((Role::named(item.trim_end_matches('*'))?, item.ends_with('*'))),
            }
        }
        Some(tool)
    }

    pub(super) fn read<'a>(&self, args: &'a [Text]) -> Reading<'a> {
        let mut sorter = Sorter::new(self, args);
        let (mut operands, mut flags_ended) = (vec![], false);
        let mut optional = self.optional;
        let is_search = matches!(self.operands.as_slice(), [(Role::Search, _)]);
        while let Some((word, after)) =
            sorter.ahead.split_first().filter(|_| !is_search && sorter.rest.is_none())
        {
            let before = std::mem::replace(&mut sorter.ahead, after);
            if !flags_ended && word.is("--") {
                flags_ended = true;
                sorter.rest = sorter.find("--").and_then(|flag| flag.value);
            } else if (flags_ended
                || !sorter.flag(word, self.bundles && before.len() == args.len()))
                && !optional.take().is_some_and(|it| word.is(it))
            {
                if sorter.slots().nth(operands.len()).is_some_and(|(role, _)| role.takes_rest()) {
                    sorter.ahead = before;
                    break;
                }
                sorter.is_unsure |= word.start().is_empty();
                operands.push((sorter.values.len(), word));
            }
        }
        let slots: Vec<_> = sorter.slots().collect();
        let last = slots.iter().position(|(role, _)| role.takes_rest());
        let (own, rest) = slots.split_at(last.unwrap_or(slots.len()));
        let mut values = Vec::with_capacity(sorter.values.len() + operands.len());
        let mut flags = sorter.values.iter().map(|(role, text)| match sorter.recast(*role) {
            // A flag does away with an operand, never with its own value.
            Role::None => (*role, text.clone()),
            role => (role, text.clone()),
        });
        for (place, (flags_before, word)) in operands.iter().enumerate() {
            let due =
                if self.is_ordered { flags_before + place - values.len() } else { usize::MAX };
            values.extend(flags.by_ref().take(due));
            values.push((role_at(own, place, operands.len()), (*word).clone()));
        }
        values.extend(flags);
        let early = operands.first().filter(|_| self.is_ordered).map_or(usize::MAX, |it| it.0);
        let exclusions = values.iter().take(early).filter(|(role, _)| role.excludes());
        Reading {
            exclusions: exclusions.cloned().collect(),
            values,
            rest: sorter.rest.or(rest.first().map(|it| it.0)).map(|role| (role, sorter.ahead)),
            roles: self.operands.iter().map(|(role, _)| sorter.recast(*role)).collect(),
            is_ordered: self.is_ordered,
            is_remote: self.is_remote,
            settled: sorter.settled,
        }
    }
}

/// The role of one of `count` operands. Those after a `*` are counted from the end.
fn role_at(slots: &[(Role, bool)], place: usize, count: usize) -> Role {
    let slot = match slots.iter().position(|(_, many)| *many) {
        Some(many) if place > many => slots.len().saturating_sub(count - place).max(many),
        _ => place,
    };
    slots.get(slot).map_or(Role::Maybe, |(role, _)| *role)
}

impl Flag {
    fn parse(item: &'static str) -> Option<Self> {
        let mut parts = item.split('/');
        let head = parts.next()?;
        let (names, value) = match head.split_once('=') {
            Some((names, role)) => (names, Some(Role::named(role)?)),
            None => (head, None),
        };
        let recast = |part: &str| {
            let (from, to) = part.split_once('>')?;
            Some((Role::named(from)?, Role::named(to)?))
        };
        Some(Self { names, value, recasts: parts.map(recast).collect::<Option<_>>()? })
    }
}

struct Sorter<'t, 'a> {
    tool: &'t Tool,
    ahead: &'a [Text],
    values: Vec<(Role, Text)>,
    recasts: Vec<(Role, Role)>,
    settled: Vec<(Role, usize)>,
    /// The role that a flag has given to all the words ahead.
    rest: Option<Role>,
    /// There has been a long flag that is not listed, or a word that may be one.
    is_unsure: bool,
}

impl<'t, 'a> Sorter<'t, 'a> {
    fn new(tool: &'t Tool, ahead: &'a [Text]) -> Self {
        let (values, recasts, settled) = (vec![], vec![], vec![]);
        Self { tool, ahead, values, recasts, settled, rest: None, is_unsure: false }
    }

    /// In the table's order, so that the order of the flags makes no difference.
    fn recast(&self, role: Role) -> Role {
        if self.is_unsure && role.needs_every_flag() {
            return Role::Text;
        }
        let all = self.tool.flags.iter().flat_map(|flag| &flag.recasts);
        all.filter(|recast| self.recasts.contains(recast))
            .fold(role, |role, &(from, to)| if role == from { to } else { role })
    }

    fn slots(&self) -> impl Iterator<Item = (Role, bool)> {
        let slots = self.tool.operands.iter().map(|&(role, many)| (self.recast(role), many));
        slots.filter(|(role, _)| role.takes_operand())
    }

    fn find(&self, name: &str) -> Option<&'t Flag> {
        self.tool.flags.iter().find(|flag| flag.names.split(',').any(|it| it == name))
    }

    /// Takes `word` as a flag with its value, if it is one.
    fn flag(&mut self, word: &Text, is_bundle: bool) -> bool {
        let start = word.start();
        let (name, joined) = match start.split_once('=') {
            Some((name, _)) => (name, Some(word.after(name.len() + 1))),
            None => (start, None),
        };
        let keyed = joined.as_ref().and_then(|_| self.find(&format!(":{name}")));
        if let Some(flag) = keyed.or(self.find(name).filter(|_| name.len() > 2)) {
            self.take(flag, joined);
        } else if start.starts_with("--") {
            self.is_unsure = true;
            self.values.extend(joined.map(|value| (self.unlisted_value(), value)));
        } else if start.starts_with('-') && !word.is("-") || is_bundle {
            for (at, letter) in start.char_indices().filter(|(_, letter)| *letter != '-') {
                let Some(flag) = self.find(&format!("-{letter}")) else { continue };
                let joined = (flag.value.is_some() && start.starts_with('-'))
                    .then(|| word.after(at + letter.len_utf8()));
                let ends_word = joined.is_some();
                self.take(flag, joined.filter(|value| !value.is("")));
                if ends_word {
                    break;
                }
            }
        } else {
            return false;
        }
        true
    }

    /// `--name=value` may name a file, unless the program takes only text.
    fn unlisted_value(&self) -> Role {
        match self.tool.operands.as_slice() {
            [(Role::Text | Role::Image, true)] => Role::Text,
            _ => Role::Maybe,
        }
    }

    fn take(&mut self, flag: &Flag, joined: Option<Text>) {
        let new = flag.recasts.iter().filter(|recast| !self.recasts.contains(recast));
        self.recasts.extend(new.copied().collect::<Vec<_>>());
        let Some(role) = flag.value else { return };
        let count = match role {
            _ if joined.is_some() => 0,
            Role::Suffix => usize::from(self.ahead.first().is_some_and(|next| next.is(""))),
            Role::Pair => 2,
            Role::Skip => {
                let is_listed = |it: &str| it != "@" && !it.starts_with('-');
                self.ahead.iter().take_while(|it| it.known().is_some_and(is_listed)).count()
            }
            _ => 1,
        };
        let (taken, ahead) = self.ahead.split_at(count.min(self.ahead.len()));
        self.ahead = ahead;
        if let [word] = taken {
            self.settle(role, word);
        }
        self.values.extend(joined.into_iter().chain(taken.to_vec()).map(|value| (role, value)));
    }

    /// Notes the word that has just been passed.
    fn settle(&mut self, role: Role, word: &Text) {
        if word.is_one_word() && !self.is_unsure {
            self.settled.push((role, self.ahead.len()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_parses_and_no_program_has_two() {
        let mut seen = std::collections::HashSet::new();
        for (names, items) in entries() {
            assert!(Tool::parse(items).is_some(), "{names}");
            names.split(',').for_each(|name| assert!(seen.insert(name), "{name}"));
        }
        assert!(seen.len() > 200);
    }
}
