//! Walks a parsed command through every way that it may go.

use std::rc::Rc;

use paraph_core::Effect;

use super::parse::parse;
use super::state::{Outcome, States};
use super::syntax::{
    Assignment, AssignmentKind, Expansion, Node, Part, Redirect, Target, Word, is_name_char,
};
use super::{State, Text};
use crate::findings::Findings;
use crate::{FileUse, limits, net};

/// What a command reads when it is given no file.
#[derive(Clone)]
pub(crate) enum Stdin {
    /// Whatever the host gives the shell.
    Inherited,
    File(Text),
    Text(Text),
    /// Another program's output.
    Unknown,
}

pub(crate) struct Walker<'f, 'c> {
    pub(crate) found: &'f mut Findings<'c>,
    /// What the last command printed, if that is known.
    pub(super) output: Option<Text>,
    /// A secret that is run as a command is a command, and is shown.
    pub(super) reveals_secrets: bool,
    pub(super) functions: Vec<Function>,
    /// The variables that the function being called has declared as its own.
    pub(super) locals: Vec<String>,
    /// The states at each `break`, `continue` and `return`, which join whatever ends next.
    pub(super) jumps: States,
    /// The first command that only changes the shell. It is an effect if there is no other.
    pub(super) idle: Option<Effect>,
    depth: usize,
    words_left: usize,
    bytes_left: usize,
}

pub(super) struct Function {
    pub(super) body: Rc<Node>,
    /// Where it was defined. `None` once a call has been followed.
    pub(super) uncalled_in: Option<State>,
}

impl<'f, 'c> Walker<'f, 'c> {
    pub(super) fn new(found: &'f mut Findings<'c>) -> Self {
        Self {
            found,
            output: None,
            reveals_secrets: false,
            functions: vec![],
            locals: vec![],
            jumps: States::default(),
            idle: None,
            depth: 0,
            words_left: limits::SHELL_WORDS,
            bytes_left: limits::EXPANDED_BYTES,
        }
    }

    /// Judges the functions that nothing was seen to call: a later command may.
    pub(super) fn finish(mut self) {
        let mut place = 0;
        while let Some(function) = self.functions.get_mut(place) {
            if let (body, Some(mut state)) = (function.body.clone(), function.uncalled_in.take()) {
                state.set("@", None);
                self.node(&body, &state, &Stdin::Unknown);
            }
            place += 1;
        }
        if self.found.is_empty() {
            self.found.add(self.idle.unwrap_or_else(|| Effect::exec(["true"])));
        }
    }

    /// Counts work against the limits, and says whether more may be done.
    pub(crate) fn spend(&mut self, words: usize, bytes: usize) -> bool {
        self.words_left = self.words_left.saturating_sub(words);
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        let is_spent = self.words_left == 0 || self.bytes_left == 0;
        if is_spent {
            self.found.opaque("a command that expands to too much to follow");
        }
        !is_spent
    }

    pub(crate) fn nested<T: Default>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> T {
        // The tree has a few nodes for each level of the text.
        if self.depth >= 4 * limits::SHELL_DEPTH {
            self.found.opaque("a command nested too deeply to follow");
            return T::default();
        }
        if !self.spend(1, 0) {
            return T::default();
        }
        self.depth += 1;
        let result = walk(self);
        self.depth -= 1;
        result
    }

    /// Follows a script that a new shell runs. `args` starts with `$0`.
    pub(crate) fn shell(&mut self, script: &Text, args: &[Text], state: &State, stdin: &Stdin) {
        // The unknown parts of a script are written in the terms of the shell that made it.
        let state = if script.known().is_some() { state.child(args) } else { state.clone() };
        self.source(script, &state, stdin);
        self.output = None;
    }

    /// Follows a script that this shell runs.
    pub(super) fn source(&mut self, script: &Text, state: &State, stdin: &Stdin) -> Outcome {
        let text = script.to_string();
        if script.known().is_none() {
            self.found.opaque(format!("a script that is not known until it runs: {text}"));
        }
        if !self.spend(0, text.len()) {
            return Outcome::default();
        }
        let (node, error) = parse(&text, self.depth / 4);
        error.into_iter().for_each(|error| self.found.opaque(error.to_string()));
        self.node(&node, state, stdin)
    }

    /// Follows a command in a subshell, and gives what it prints if that is known.
    pub(super) fn capture(&mut self, node: &Node, state: &State, stdin: &Stdin) -> Option<Text> {
        self.node(node, state, stdin);
        self.output.take()
    }

    pub(super) fn node(&mut self, node: &Node, state: &State, stdin: &Stdin) -> Outcome {
        if state.is_full() {
            // What the rest expands to is no longer known.
            self.words_left = 0;
        }
        self.output = None;
        let outcome = self.nested(|walker| walker.step(node, state, stdin));
        let prints_once = match node {
            Node::Sequence(nodes) => nodes.len() == 1,
            Node::Simple { .. } | Node::Pipeline(_) | Node::Redirected(..) => true,
            _ => false,
        };
        self.output = self.output.take().filter(|_| prints_once);
        outcome
    }

    /// A command that seems out of reach is judged too, from `fallback`, but leads nowhere.
    fn each(&mut self, node: &Node, states: &States, fallback: &State, stdin: &Stdin) -> Outcome {
        let mut outcome = Outcome::default();
        if states.0.is_empty() {
            self.node(node, fallback, stdin);
        }
        for state in &states.0 {
            outcome.add(self.node(node, state, stdin));
        }
        outcome
    }

    fn step(&mut self, node: &Node, state: &State, stdin: &Stdin) -> Outcome {
        match node {
            Node::Simple { assignments, words } => {
                return self.simple(assignments, words, state, stdin);
            }
            Node::Sequence(nodes) => {
                let start = Outcome::ok(state.clone());
                return nodes
                    .iter()
                    .fold(start, |so_far, node| self.each(node, &so_far.all(), state, stdin));
            }
            Node::AndOr(first, rest) => return self.and_or(first, rest, state, stdin),
            Node::Not(node) => {
                let Outcome { ok, failed } = self.node(node, state, stdin);
                return Outcome { ok: failed, failed: ok };
            }
            Node::If(arms) => return self.conditional(arms, state, stdin),
            Node::Loop(round) => return self.repeat(round, state.clone(), stdin),
            Node::For { name, items, body } => {
                return self.for_each(name, items, body, state, stdin);
            }
            Node::Case { words, arms } => {
                words.iter().for_each(|word| drop(self.single(word, state)));
                let mut outcome = Outcome::either(state.clone());
                arms.iter().for_each(|arm| outcome.add(self.node(arm, state, stdin)));
                return outcome;
            }
            Node::Function { name, body } => {
                let mut state = state.clone();
                let known = self.functions.iter().position(|it| Rc::ptr_eq(&it.body, body));
                self.spend(self.functions.len() / 16, 0);
                Rc::make_mut(&mut state.functions)
                    .insert(name.clone(), known.unwrap_or(self.functions.len()));
                let function = || Function { body: body.clone(), uncalled_in: Some(state.clone()) };
                self.functions.extend(known.is_none().then(function));
                return Outcome::ok(state);
            }
            Node::Redirected(node, redirects) => {
                return self.redirected(node, redirects, state, stdin);
            }
            Node::Test(words) => {
                for word in words {
                    let text = self.single(word, state);
                    self.subscripts([&text]);
                }
                return Outcome::either(after_arithmetic(words, state.clone()));
            }
            Node::Pipeline(nodes) => {
                let mut stdin = stdin.clone();
                for node in nodes {
                    self.node(node, state, &stdin);
                    stdin = self.output.clone().map_or(Stdin::Unknown, Stdin::Text);
                }
            }
            Node::Subshell(node) => drop(self.node(node, state, stdin)),
        }
        Outcome::either(state.clone())
    }

    fn and_or(
        &mut self,
        first: &Node,
        rest: &[(bool, Node)],
        state: &State,
        stdin: &Stdin,
    ) -> Outcome {
        let mut outcome = self.node(first, state, stdin);
        for (after_success, node) in rest {
            let side = if *after_success { &mut outcome.ok } else { &mut outcome.failed };
            let from = std::mem::take(side);
            outcome.add(self.each(node, &from, state, stdin));
        }
        outcome
    }

    fn conditional(&mut self, arms: &[(Node, Node)], state: &State, stdin: &Stdin) -> Outcome {
        let (mut outcome, mut untaken) = (Outcome::default(), States(vec![state.clone()]));
        for (condition, branch) in arms {
            let Outcome { ok, failed } = self.each(condition, &untaken, state, stdin);
            outcome.add(self.each(branch, &ok, state, stdin));
            untaken = failed;
        }
        outcome.ok.add(untaken.0);
        outcome
    }

    /// Goes round until another round teaches nothing: all that a round changes is then unknown.
    fn repeat(&mut self, round: &Node, mut state: State, stdin: &Stdin) -> Outcome {
        loop {
            let after = self.round(round, &States(vec![state.clone()]), &state, stdin);
            let merged = after.0.iter().fold(state.clone(), State::merge);
            if merged == state {
                return Outcome::either(state);
            }
            state = merged;
        }
    }

    /// Follows a loop's or a function's body, and gives the states in which it may be left.
    pub(super) fn round(
        &mut self,
        body: &Node,
        from: &States,
        fallback: &State,
        stdin: &Stdin,
    ) -> States {
        let mut outer = std::mem::take(&mut self.jumps);
        let mut after = self.each(body, from, fallback, stdin).all();
        after.add(self.jumps.0.clone());
        // `break 2` and `return` leave more than this body.
        outer.add(std::mem::take(&mut self.jumps.0));
        self.jumps = outer;
        after
    }

    fn for_each(
        &mut self,
        name: &str,
        items: &[Word],
        body: &Node,
        state: &State,
        stdin: &Stdin,
    ) -> Outcome {
        let items: Vec<_> = items.iter().flat_map(|item| self.fields(item, state)).collect();
        let mut states = States(vec![state.clone()]);
        if items.is_empty() || items.iter().any(|item| item.known().is_none()) {
            let mut unknown = state.clone();
            unknown.set(name, None);
            states.add(self.repeat(body, unknown, stdin).all().0);
        }
        let mut left_early = States::default();
        for item in items.into_iter().filter(|item| item.known().is_some()) {
            let mut from = States::default();
            from.add(states.0.into_iter().map(|mut state| {
                state.set(name, Some(vec![item.clone()]));
                state
            }));
            let outer = std::mem::take(&mut self.jumps);
            states = self.round(body, &from, from.0.first().unwrap_or(state), stdin);
            left_early.add(std::mem::replace(&mut self.jumps, outer).0);
        }
        self.jumps.add(left_early.0.clone());
        states.add(left_early.0);
        Outcome { ok: states.clone(), failed: states }
    }

    fn redirected(
        &mut self,
        node: &Node,
        redirects: &[Redirect],
        state: &State,
        stdin: &Stdin,
    ) -> Outcome {
        let (mut stdin, mut written) = (stdin.clone(), vec![]);
        for Redirect { is_stdin, target } in redirects {
            let input = match target {
                Target::Here(text) => {
                    Stdin::Text(text.get().map(|text| self.single(text, state)).unwrap_or_default())
                }
                Target::Read(word) | Target::Edit(word) => {
                    let paths = self.fields(word, state);
                    if matches!(target, Target::Edit(_)) {
                        written.extend(paths.clone());
                    }
                    paths.iter().for_each(|path| self.open(FileUse::Read, path, state));
                    paths.into_iter().next().map_or(Stdin::Unknown, Stdin::File)
                }
                Target::Write(word) | Target::Duplicate(word) => {
                    let is_descriptor = |path: &Text| {
                        matches!(target, Target::Duplicate(_))
                            && path.known().is_some_and(|it| {
                                it.chars().all(|c| c.is_ascii_digit() || c == '-')
                            })
                    };
                    written.extend(
                        self.fields(word, state).into_iter().filter(|it| !is_descriptor(it)),
                    );
                    Stdin::Unknown
                }
            };
            if *is_stdin {
                stdin = input;
            }
        }
        // The command comes first in the list, since that is how a person reads it.
        let mut outcome = self.node(node, state, &stdin);
        // If a file cannot be opened, the command does not run.
        let opens = redirects.iter().any(|it| matches!(it.target, Target::Read(_)))
            || written.iter().any(|path| !path.is("/dev/null"));
        outcome.failed.add(opens.then(|| state.clone()));
        written.iter().for_each(|path| self.open(FileUse::Write, path, state));
        self.output = self.output.take().filter(|_| written.is_empty());
        outcome
    }

    /// A redirection's file, or the connection that bash makes for `/dev/tcp/host/port`.
    fn open(&mut self, usage: FileUse, path: &Text, state: &State) {
        let text = path.to_string();
        match text.strip_prefix("/dev/tcp/").or(text.strip_prefix("/dev/udp/")) {
            Some(address) => net::host(self.found, &address.replacen('/', ":", 1)),
            None => self.path(usage, path, state),
        }
    }

    fn simple(
        &mut self,
        assignments: &[Assignment],
        words: &[Word],
        state: &State,
        stdin: &Stdin,
    ) -> Outcome {
        let mut args = vec![];
        for word in words {
            let is_declared = args.first().is_some_and(super::builtin::declares)
                && super::parse::assigned(word).is_some();
            self.reveals_secrets = args.is_empty();
            let fields =
                if is_declared { vec![self.single(word, state)] } else { self.fields(word, state) };
            self.reveals_secrets = false;
            args.extend(fields);
        }
        self.spend(0, args.iter().map(Text::len).sum());
        let mut assigned = state.clone();
        for Assignment { name, values, kind } in assignments {
            let values = values.iter().flat_map(|word| match kind {
                AssignmentKind::Array => self.fields(word, &assigned),
                _ => vec![self.single(word, &assigned)],
            });
            let values: Vec<_> = values.collect();
            self.subscripts(&values);
            let values = Some(values).filter(|_| *kind != AssignmentKind::Partial);
            self.assign(&mut assigned, name, values, !args.is_empty());
        }
        self.output = None;
        if args.is_empty() {
            return Outcome::either(assigned);
        }
        let mut outcome = self.command(&args, &assigned, stdin);
        // What is set before a command is set for that command alone.
        for after in outcome.ok.0.iter_mut().chain(&mut outcome.failed.0) {
            assignments.iter().for_each(|assignment| after.restore(&assignment.name, state));
        }
        outcome
    }
}

/// Arithmetic may assign to any variable that it names.
fn after_arithmetic(words: &[Word], mut state: State) -> State {
    for part in words.iter().flatten() {
        if let Part::Expansion { source, of: Expansion::Other(_), .. } = part {
            let names = source.split(|c| !is_name_char(c));
            let known: Vec<_> = names.filter(|name| state.variables.contains_key(*name)).collect();
            known.into_iter().for_each(|name| state.set(name, None));
        }
    }
    state
}
