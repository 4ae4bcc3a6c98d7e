//! Finds the few patterns that an effect could match, so a decision does not slow with the policy.

use std::collections::BTreeMap;

use super::pattern::Subject;

/// A trie over the literal start of each pattern. An item is a rule's place and its pattern's.
#[derive(Debug, Default)]
pub(super) struct Index {
    items: Vec<(usize, usize)>,
    children: BTreeMap<Box<str>, Index>,
}

/// Deeper keys are left out, which only widens a search and keeps recursion shallow.
const DEPTH: usize = 24;

impl Index {
    pub(super) fn insert(&mut self, keys: &[&str], item: (usize, usize)) {
        let node = keys
            .iter()
            .take(DEPTH)
            .fold(self, |node, key| node.children.entry((*key).into()).or_default());
        node.items.push(item);
    }

    pub(super) fn candidates(&self, subject: &Subject, visit: &mut impl FnMut(usize, usize)) {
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
        visit: &mut impl FnMut(usize, usize),
    ) {
        let mut node = self;
        for key in [root].into_iter().chain(keys) {
            let Some(child) = node.children.get(key) else { return };
            node = child;
            node.items.iter().for_each(|(rule, pattern)| visit(*rule, *pattern));
        }
        if below {
            node.visit_descendants(visit);
        }
    }

    fn visit_descendants(&self, visit: &mut impl FnMut(usize, usize)) {
        for child in self.children.values() {
            child.items.iter().for_each(|(rule, pattern)| visit(*rule, *pattern));
            child.visit_descendants(visit);
        }
    }
}
