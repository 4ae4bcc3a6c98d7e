//! What a shell remembers from one command to the next, in one way that a script may have gone.

use std::collections::BTreeMap;
use std::rc::Rc;

use paraph_core::AbsPath;

use super::Text;
use crate::limits;

/// More ways than this are merged into one, in which all that differs is unknown.
const MOST_STATES: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct State {
    /// As `cd` keeps it, links and all. `None` after a `cd` to somewhere unknown.
    pub(crate) cwd: Option<AbsPath>,
    /// What `popd` returns to.
    pub(super) pushed: Vec<Option<AbsPath>>,
    /// `@` holds the arguments.
    pub(super) variables: Rc<BTreeMap<String, Variable>>,
    /// Each function's place in the walker's list.
    pub(super) functions: Rc<BTreeMap<String, usize>>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Variable {
    /// One item, or an array's. `None` if unknown.
    pub(super) values: Option<Rc<[Text]>>,
    pub(super) exported: bool,
}

impl State {
    pub(super) fn new(cwd: AbsPath) -> Self {
        Self { cwd: Some(cwd), pushed: vec![], variables: Rc::default(), functions: Rc::default() }
    }

    pub(super) fn set(&mut self, name: &str, values: Option<Vec<Text>>) {
        if !self.is_full() || self.variables.contains_key(name) {
            let variable = Rc::make_mut(&mut self.variables).entry(name.to_owned()).or_default();
            variable.values = values.map(Rc::from);
        }
    }

    /// States are copied at every step, so they stay small. A full one forgets new names.
    pub(super) fn is_full(&self) -> bool {
        self.variables.len() + self.functions.len() >= limits::SHELL_NAMES
    }

    pub(super) fn export(&mut self, name: &str) {
        if let Some(variable) = Rc::make_mut(&mut self.variables).get_mut(name) {
            variable.exported = true;
        }
    }

    /// Gives a variable the value that it had in `before`.
    pub(super) fn restore(&mut self, name: &str, before: &Self) {
        let variables = Rc::make_mut(&mut self.variables);
        match before.variables.get(name) {
            Some(variable) => variables.insert(name.to_owned(), variable.clone()),
            None => variables.remove(name),
        };
    }

    /// The state of a new shell that this one starts with these arguments.
    pub(super) fn child(&self, args: &[Text]) -> Self {
        let mut child = Self { pushed: vec![], functions: Rc::default(), ..self.clone() };
        for variable in Rc::make_mut(&mut child.variables).values_mut().filter(|it| !it.exported) {
            variable.values = None;
        }
        child.set("0", args.first().map(|name| vec![name.clone()]));
        child.set("@", Some(args.iter().skip(1).cloned().collect()));
        child
    }

    /// Forgets whatever `other` has differently.
    pub(super) fn merge(mut self, other: &Self) -> Self {
        if self.cwd != other.cwd {
            self.cwd = None;
        }
        if self.pushed != other.pushed {
            self.pushed = vec![None];
        }
        let ours = self.variables.clone();
        for name in ours.keys().chain(other.variables.keys()) {
            if ours.get(name) != other.variables.get(name) {
                Rc::make_mut(&mut self.variables).insert(name.clone(), Variable::default());
            }
        }
        Rc::make_mut(&mut self.functions).retain(|name, at| other.functions.get(name) == Some(at));
        self
    }
}

/// The states that a script may be in at one point. None means that it cannot get there.
#[derive(Clone, Default)]
pub(super) struct States(pub(super) Vec<State>);

impl States {
    pub(super) fn add(&mut self, more: impl IntoIterator<Item = State>) {
        for state in more {
            if !self.0.contains(&state) {
                self.0.push(state);
            }
        }
        if self.0.len() > MOST_STATES {
            self.0 = self.merged().into_iter().collect();
        }
    }

    pub(super) fn merged(&self) -> Option<State> {
        let (first, rest) = self.0.split_first()?;
        Some(rest.iter().fold(first.clone(), State::merge))
    }
}

/// The states after a command, by whether it succeeded.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) ok: States,
    pub(super) failed: States,
}

impl Outcome {
    pub(super) fn ok(state: State) -> Self {
        Self { ok: States(vec![state]), failed: States::default() }
    }

    pub(super) fn either(state: State) -> Self {
        Self { ok: States(vec![state.clone()]), failed: States(vec![state]) }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.ok.add(other.ok.0);
        self.failed.add(other.failed.0);
    }

    pub(super) fn all(mut self) -> States {
        self.ok.add(self.failed.0);
        self.ok
    }
}
