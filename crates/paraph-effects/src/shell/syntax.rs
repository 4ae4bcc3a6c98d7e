//! The tree that a command line is parsed into.

use std::cell::OnceCell;
use std::rc::Rc;

pub(super) enum Node {
    Simple {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    Sequence(Vec<Node>),
    /// Each later command runs after a success (`&&`, true) or a failure (`||`, false).
    AndOr(Box<Node>, Vec<(bool, Node)>),
    Pipeline(Vec<Node>),
    Not(Box<Node>),
    /// In brackets or in the background: it cannot change the shell around it.
    Subshell(Box<Node>),
    /// Each condition with its branch. An `else` has an empty condition.
    If(Vec<(Node, Node)>),
    /// `while`, `until` or `for ((…))`, with its condition and body in sequence.
    Loop(Box<Node>),
    For {
        name: String,
        items: Vec<Word>,
        body: Box<Node>,
    },
    Case {
        words: Vec<Word>,
        arms: Vec<Node>,
    },
    Function {
        name: String,
        body: Rc<Node>,
    },
    /// `[[ … ]]` or `(( … ))`, which run only the substitutions in them.
    Test(Vec<Word>),
    Redirected(Box<Node>, Vec<Redirect>),
}

pub(super) struct Assignment {
    pub(super) name: String,
    /// Several for an array.
    pub(super) values: Vec<Word>,
    pub(super) kind: AssignmentKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AssignmentKind {
    Scalar,
    Array,
    /// `+=` or one element.
    Partial,
}

pub(super) struct Redirect {
    pub(super) is_stdin: bool,
    pub(super) target: Target,
}

pub(super) enum Target {
    Read(Word),
    Write(Word),
    /// `<>`.
    Edit(Word),
    /// `>&word`: a descriptor if it is a number, and otherwise a file.
    Duplicate(Word),
    /// A here-string, or a here-document, whose text comes only after the end of its line.
    Here(Rc<OnceCell<Word>>),
}

pub(super) type Word = Vec<Part>;

pub(super) enum Part {
    Bare(String),
    Quoted(String),
    /// `source` is how it was written.
    Expansion {
        source: String,
        quoted: bool,
        of: Expansion,
    },
}

pub(super) enum Expansion {
    /// `$name`, or `${name…}` with an operator such as `:-` and its operand.
    Variable {
        name: String,
        operator: String,
        operand: Word,
    },
    Output(Node),
    /// `<(…)` or `>(…)`.
    Process(Node),
    /// Arithmetic and the like. Its value is unknown, but the substitutions in it run.
    Other(Word),
    Array(Vec<Word>),
}

/// The text of a word with no quotes or expansions in it.
pub(super) fn bare(word: &[Part]) -> Option<&str> {
    match word {
        [Part::Bare(text)] => Some(text),
        _ => None,
    }
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(is_name_char)
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
