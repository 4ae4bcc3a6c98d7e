//! Finds the few patterns that an effect could match, so a decision does not slow with the policy.

use std::collections::BTreeMap;

use super::glob::Glob;
use super::pattern::{Pattern, Subject};

/// A rule's or a charge's place, and its pattern's.
type Item = (usize, usize);

/// A trie over the literal start of each pattern.
#[derive(Debug, Default)]
pub(super) struct Index {
    items: Vec<Item>,
    /// Where many start alike, as with `**/` or `git`, the rest are filed under a text that one of
    /// a subject's words must begin or end with.
    marked: BTreeMap<Cut, BTreeMap<Box<str>, Vec<Item>>>,
    /// Boxed, as most have one child, and a map sets aside room for eleven.
    children: BTreeMap<Box<str>, Box<Index>>,
}

/// So many bytes of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cut {
    First(usize),
    Last(usize),
}

/// Deeper keys are left out, which only widens a search and keeps recursion shallow.
const DEPTH: usize = 24;
/// Trying this many patterns costs no more than looking for their marks.
const FEW: usize = 12;

impl Index {
    pub(super) fn of<'a>(lists: impl Iterator<Item = &'a [Pattern]>) -> Self {
        let mut index = Self::default();
        for (place, patterns) in lists.enumerate() {
            for (number, pattern) in patterns.iter().enumerate() {
                index.insert(pattern, (place, number));
            }
        }
        index
    }

    fn insert(&mut self, pattern: &Pattern, item: Item) {
        let keys = pattern.keys().into_iter().take(DEPTH);
        let node = keys.fold(self, |node, key| node.children.entry(key.into()).or_default());
        if node.items.len() < FEW {
            return node.items.push(item);
        }
        let marks = pattern.globs().into_iter().map(Glob::ends).flat_map(|(first, last)| {
            [(Cut::First(first.len()), first), (Cut::Last(last.len()), last)]
        });
        // The one that the fewest patterns have so far tells this one apart best.
        let rarest = marks.filter(|(_, text)| !text.is_empty()).min_by_key(|(cut, text)| {
            node.marked.get(cut).and_then(|texts| texts.get(text.as_str())).map_or(0, Vec::len)
        });
        match rarest {
            Some((cut, text)) => {
                node.marked.entry(cut).or_default().entry(text.into()).or_default()
            }
            None => &mut node.items,
        }
        .push(item);
    }

    pub(super) fn candidates(&self, subject: &Subject, visit: &mut impl FnMut(usize, usize)) {
        let visit = &mut |node: &Self| node.own(subject, visit);
        match subject {
            Subject::File(file) => {
                self.walk("/", file.absolute.iter().copied(), file.tree, visit);
                if file.relative.is_some() || file.around_workspace {
                    self.walk(".", file.relative.iter().flatten().copied(), file.tree, visit);
                }
            }
            Subject::Exec(command) => {
                self.walk("exec", command.program, command.program.is_none(), visit)
            }
            Subject::Net(net) => self.walk("net", net.host().rsplit('.'), false, visit),
            Subject::Call(tool) => self.walk("call", [*tool], false, visit),
        }
    }

    /// Visits what lies along the keys and, if `below`, all past their end.
    fn walk<'a>(
        &self,
        root: &'a str,
        keys: impl IntoIterator<Item = &'a str>,
        below: bool,
        visit: &mut impl FnMut(&Self),
    ) {
        let mut node = self;
        for key in [root].into_iter().chain(keys) {
            let Some(child) = node.children.get(key) else { return };
            node = child;
            visit(node);
        }
        if below {
            node.visit_descendants(visit);
        }
    }

    fn visit_descendants(&self, visit: &mut impl FnMut(&Self)) {
        for child in self.children.values() {
            visit(child);
            child.visit_descendants(visit);
        }
    }

    /// Visits those of this node's patterns that the subject's words do not rule out.
    fn own(&self, subject: &Subject, visit: &mut impl FnMut(usize, usize)) {
        let mut visit = |items: &[Item]| items.iter().for_each(|item| visit(item.0, item.1));
        visit(&self.items);
        if self.marked.is_empty() {
            return;
        }
        let Some(words) = subject.words() else {
            return self.marked.values().flat_map(BTreeMap::values).for_each(|items| visit(items));
        };
        for (cut, texts) in &self.marked {
            let found = words.iter().filter_map(|word| texts.get_key_value(cut.of(word)?));
            // Each once, however many words have it.
            found.collect::<BTreeMap<_, _>>().values().for_each(|items| visit(items));
        }
    }
}

impl Cut {
    fn of(self, word: &str) -> Option<&str> {
        match self {
            Self::First(bytes) => word.get(..bytes),
            Self::Last(bytes) => word.get(word.len().checked_sub(bytes)?..),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::policy::tests::action;
    use crate::policy::{Match, Places, Reading};

    #[test]
    fn no_pattern_that_matches_is_passed_over() {
        const GLOBS: &[&str] = &["a", "b", "ab", "é", "a*", "*b", "*é", "?", "*", "a*b", "[ab]b"];
        const WORDS: &[&str] = &["a", "b", "ab", "é", "aéb", "bb", "ba", "bé"];
        let mut random = StdRng::seed_from_u64(1);
        let mut spell = |starts: &[&str], common: &[&str], rare: &[&str]| {
            let start = starts.choose(&mut random).unwrap();
            let gap = if start.starts_with("exec") { " " } else { "/" };
            let parts: Vec<_> = (0..random.random_range(1..4))
                .map(|_| if random.random_ratio(1, 5) { rare } else { common }.choose(&mut random))
                .map(|part| *part.unwrap())
                .collect();
            format!("{start}{}", parts.join(gap))
        };
        let (mut patterns, mut effects) = (vec![], vec![]);
        for _ in 0..300 {
            let starts = ["read:**/", "read:./", "read:/u/", "net:x.org/", "call:"];
            let texts =
                [spell(&starts, GLOBS, &["**"]), spell(&["exec:", "exec:a "], GLOBS, &["-f"])];
            patterns.extend(texts.map(|text| Pattern::parse(&text, &Places::default()).unwrap()));
            let starts = ["read:/u/", "read:/u/app/", "net:x.org/", "call:"];
            effects.push(spell(&starts, WORDS, WORDS));
            effects.push(spell(&starts[..2], WORDS, WORDS) + "/");
            effects.push(spell(&["exec:", "exec:a "], WORDS, &["-f", "--", "$x"]));
        }
        effects.extend(["net:x.org".to_owned(), "read:/u/".to_owned()]);
        let index = Index::of(patterns.iter().map(Vec::as_slice));
        assert!(index.children["/"].marked.len() > 2);
        for effect in effects {
            let action = action(&effect);
            let (subject, mut seen) = (&Subject::of(&action.effects[0], &action)[0], vec![]);
            index.candidates(subject, &mut |place, _| seen.push(place));
            for (place, pattern) in patterns.iter().map(|it| &it[0]).enumerate() {
                let matches = |reading| pattern.matches(subject, reading) != Match::No;
                let may_match = matches(Reading::Any) || matches(Reading::All);
                assert!(!may_match || seen.contains(&place), "{} {effect}", pattern.text());
            }
        }
    }

    #[test]
    fn patterns_that_start_alike_are_told_apart() {
        for (pattern, effect) in [
            ("read:**/secret-N/**", "read:/srv/secret-777/key"),
            ("read:./**/*.N", "read:/u/app/src/a.777"),
            ("exec:kubectl delete team-N", "exec:kubectl delete team-777"),
            ("call:server-N/*", "call:server-777/list"),
            ("net:x.org/repos/N/**", "net:x.org/repos/777/a"),
        ] {
            let parse =
                |n: u32| Pattern::parse(&pattern.replace('N', &n.to_string()), &Places::default());
            let patterns: Vec<_> = (0..1000).map(|n| parse(n).unwrap()).collect();
            let (action, mut seen) = (action(effect), vec![]);
            let subject = &Subject::of(&action.effects[0], &action)[0];
            Index::of(patterns.iter().map(Vec::as_slice))
                .candidates(subject, &mut |place, _| seen.push(place));
            assert!(seen.contains(&777) && seen.len() < 2 * FEW, "{pattern}: {seen:?}");
        }
    }
}
