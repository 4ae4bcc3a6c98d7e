//! Parses commands: the grammar of POSIX sh, with the additions of bash. Words are in `lex`,
//! and redirections in `redirect`.
//!
//! It never backtracks and its depth is limited, so its time grows with the text alone.

use std::ops::Range;
use std::rc::Rc;

use super::lex::opens_subscript;
use super::redirect::Heredoc;
use super::syntax::{
    Assignment, AssignmentKind, Expansion, Node, Part, Redirect, Word, bare, is_name, is_name_char,
};
use crate::limits;

/// The words that end a list where a command would start.
const CLOSERS: &[&str] = &["then", "elif", "else", "fi", "do", "done", "esac", "}"];

#[derive(Debug, thiserror::Error)]
pub(super) enum SyntaxError {
    #[error("a command that does not parse: `{0}` is missing")]
    Missing(&'static str),
    #[error("a command that does not parse at `{0}`")]
    Unexpected(char),
    #[error("a command nested deeper than {} levels", limits::SHELL_DEPTH)]
    TooDeep,
    #[error("a command of more than {} words", limits::SHELL_WORDS)]
    TooLong,
}

pub(super) type Parsed<T> = Result<T, SyntaxError>;

pub(super) struct Parser<'a> {
    pub(super) rest: &'a str,
    pub(super) depth: usize,
    pub(super) words_left: usize,
    /// How many `$(…)` are open.
    pub(super) substitutions: usize,
    /// Each word of a simple command that has no expansion in it, as it was written.
    pub(super) literals: Vec<&'a str>,
    /// Here-documents whose text starts after the next newline.
    pub(super) pending: Vec<Heredoc>,
}

/// A shell runs the lines before a mistake, so those are returned with it.
pub(super) fn parse(text: &str, depth: usize) -> (Node, Option<SyntaxError>) {
    let mut parser = Parser::new(text, depth, limits::SHELL_WORDS);
    let mut nodes = vec![];
    let error = parser.list_into(&mut nodes).and_then(|()| parser.end()).err();
    (Node::Sequence(nodes), error)
}

/// Where the words with no expansion in them are, quotes included, in order.
pub(crate) fn literal_words(text: &str) -> Vec<Range<usize>> {
    let mut parser = Parser::new(text, 0, limits::SHELL_WORDS);
    // The words before a mistake are words all the same.
    let _ = parser.list();
    let start = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    parser.literals.iter().map(|word| start(word)..start(word) + word.len()).collect()
}

impl<'a> Parser<'a> {
    pub(super) fn new(rest: &'a str, depth: usize, words_left: usize) -> Self {
        Self { rest, depth, words_left, substitutions: 0, literals: vec![], pending: vec![] }
    }

    pub(super) fn list(&mut self) -> Parsed<Node> {
        let mut nodes = vec![];
        self.list_into(&mut nodes)?;
        Ok(Node::Sequence(nodes))
    }

    pub(super) fn end(&self) -> Parsed<()> {
        self.peek().map_or(Ok(()), |c| Err(SyntaxError::Unexpected(c)))
    }

    fn list_into(&mut self, nodes: &mut Vec<Node>) -> Parsed<()> {
        loop {
            self.skip_lines()?;
            if matches!(self.peek(), None | Some(')' | ';')) || CLOSERS.iter().any(|w| self.at(w)) {
                return Ok(());
            }
            let node = self.and_or()?;
            let ends_case_arm = self.rest.starts_with(";;") || self.rest.starts_with(";&");
            if self.eat("&") {
                nodes.push(Node::Subshell(Box::new(node)));
                continue;
            }
            nodes.push(node);
            if ends_case_arm || !(self.eat(";") || self.peek() == Some('\n')) {
                return Ok(());
            }
        }
    }

    fn and_or(&mut self) -> Parsed<Node> {
        let (first, mut rest) = (self.pipeline()?, vec![]);
        while let Some(operator) = self.eat_any(&["&&", "||"]) {
            self.skip_lines()?;
            rest.push((operator == "&&", self.pipeline()?));
        }
        Ok(if rest.is_empty() { first } else { Node::AndOr(Box::new(first), rest) })
    }

    fn pipeline(&mut self) -> Parsed<Node> {
        let mut negated = false;
        while self.keyword("!") {
            negated = !negated;
        }
        let first = self.nested(Self::command)?;
        let mut rest = vec![];
        while !self.rest.starts_with("||") && self.eat_any(&["|&", "|"]).is_some() {
            self.skip_lines()?;
            rest.push(self.nested(Self::command)?);
        }
        let node = match rest.is_empty() {
            true => first,
            false => Node::Pipeline([first].into_iter().chain(rest).collect()),
        };
        Ok(if negated { Node::Not(Box::new(node)) } else { node })
    }

    fn command(&mut self) -> Parsed<Node> {
        let mut redirects = vec![];
        let node = match self.compound()? {
            Some(node) => node,
            None => self.simple(&mut redirects)?,
        };
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        Ok(if redirects.is_empty() { node } else { Node::Redirected(Box::new(node), redirects) })
    }

    fn compound(&mut self) -> Parsed<Option<Node>> {
        self.skip_blanks();
        Ok(Some(if let Some(sum) = self.arithmetic()? {
            Node::Test(vec![sum])
        } else if self.eat("(") {
            Node::Subshell(Box::new(self.list_until(")")?))
        } else if self.keyword("{") {
            self.list_until("}")?
        } else if self.keyword("if") {
            self.conditional()?
        } else if self.keyword("while") || self.keyword("until") {
            Node::Loop(Box::new(Node::Sequence(vec![self.list()?, self.loop_body()?])))
        } else if self.keyword("for") || self.keyword("select") {
            self.for_loop()?
        } else if self.keyword("case") {
            self.case()?
        } else if self.keyword("[[") {
            self.test()?
        } else if self.keyword("function") {
            let name = self.required_word()?;
            self.function(&name)?
        } else if self.time() {
            self.pipeline()?
        } else if self.keyword("coproc") {
            Node::Subshell(Box::new(self.nested(Self::command)?))
        } else {
            return Ok(None);
        }))
    }

    /// The keyword. With other flags it is left to be read as the program.
    fn time(&mut self) -> bool {
        let start = self.rest;
        if !self.keyword("time") {
            return false;
        }
        self.keyword("-p");
        self.keyword("--");
        self.skip_blanks();
        let is_keyword = self.peek() != Some('-');
        if !is_keyword {
            self.rest = start;
        }
        is_keyword
    }

    pub(super) fn list_until(&mut self, closer: &'static str) -> Parsed<Node> {
        let list = self.list()?;
        let closed = if closer == ")" { self.eat(closer) } else { self.keyword(closer) };
        if closed { Ok(list) } else { Err(SyntaxError::Missing(closer)) }
    }

    fn conditional(&mut self) -> Parsed<Node> {
        let mut arms = vec![(self.list_until("then")?, self.list()?)];
        while self.keyword("elif") {
            arms.push((self.list_until("then")?, self.list()?));
        }
        if self.keyword("else") {
            arms.push((Node::Sequence(vec![]), self.list()?));
        }
        if self.keyword("fi") { Ok(Node::If(arms)) } else { Err(SyntaxError::Missing("fi")) }
    }

    fn loop_body(&mut self) -> Parsed<Node> {
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.keyword("do") { self.list_until("done") } else { Err(SyntaxError::Missing("do")) }
    }

    fn for_loop(&mut self) -> Parsed<Node> {
        self.skip_blanks();
        if let Some(header) = self.arithmetic()? {
            let round = vec![Node::Test(vec![header]), self.loop_body()?];
            return Ok(Node::Loop(Box::new(Node::Sequence(round))));
        }
        let name = bare(&self.required_word()?).unwrap_or_default().to_owned();
        self.skip_lines()?;
        let mut items = vec![];
        if self.keyword("in") {
            while let Some(item) = self.word()? {
                items.push(item);
            }
        } else {
            items.extend(self.inner(r#""$@""#, Parser::word)?);
        }
        Ok(Node::For { name, items, body: Box::new(self.loop_body()?) })
    }

    fn case(&mut self) -> Parsed<Node> {
        let (mut words, mut arms) = (vec![self.required_word()?], vec![]);
        self.skip_lines()?;
        if !self.keyword("in") {
            return Err(SyntaxError::Missing("in"));
        }
        // The arms that end in `;&` or `;;&`, after which a later one may run.
        let mut chain = vec![];
        loop {
            self.skip_lines()?;
            if self.keyword("esac") {
                arms.extend((!chain.is_empty()).then_some(Node::Sequence(chain)));
                return Ok(Node::Case { words, arms });
            }
            self.eat("(");
            loop {
                words.push(self.required_word()?);
                self.skip_blanks();
                if self.eat_any(&["|", ")"]).ok_or(SyntaxError::Missing(")"))? == ")" {
                    break;
                }
            }
            let arm = self.list()?;
            let goes_on = self.eat_any(&[";;&", ";;", ";&"]).is_some_and(|it| it != ";;");
            match goes_on || !chain.is_empty() {
                true => chain.push(Node::Case { words: vec![], arms: vec![arm] }),
                false => arms.push(arm),
            }
        }
    }

    fn test(&mut self) -> Parsed<Node> {
        let mut words = vec![];
        loop {
            while !self.take_while(|c| c == ' ' || c == '\t').is_empty() || self.eat("\\\n") {}
            // In a regular expression it starts no comment.
            if self.peek() == Some('#') {
                return Err(SyntaxError::Unexpected('#'));
            }
            if self.keyword("]]") {
                return Ok(Node::Test(words));
            }
            match self.word()? {
                Some(word) => words.push(word),
                None if self.peek() == Some('\n') => self.skip_lines()?,
                // Here `<`, `(` and `|` compare and group.
                None => drop(self.next().ok_or(SyntaxError::Missing("]]"))?),
            }
        }
    }

    fn function(&mut self, name: &Word) -> Parsed<Node> {
        let name = bare(name).ok_or(SyntaxError::Unexpected('('))?.to_owned();
        self.skip_blanks();
        if self.eat("(") {
            self.skip_blanks();
            self.eat_any(&[")"]).ok_or(SyntaxError::Missing(")"))?;
        }
        self.skip_lines()?;
        Ok(Node::Function { name, body: Rc::new(self.nested(Self::command)?) })
    }

    fn simple(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<Node> {
        let (mut assignments, mut words) = (vec![], vec![]);
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if let (start, Some(word)) = (self.rest, self.word()?) {
                let is_literal = !word.iter().any(|part| matches!(part, Part::Expansion { .. }));
                let source = start.get(..start.len() - self.rest.len()).unwrap_or_default();
                self.literals.extend(is_literal.then_some(source));
                if words.is_empty() && opens_subscript(&word, true) {
                    return Err(SyntaxError::Missing("]"));
                }
                // A line that is continued inside a keyword or a descriptor leaves it one.
                if bare(&word).is_some_and(|text| text.len() < source.len() && self.is_syntax(text))
                {
                    return Err(SyntaxError::Unexpected('\\'));
                }
                match assigned(&word).filter(|_| words.is_empty()) {
                    Some(_) => assignments.extend(assignment(word)),
                    None => words.push(word),
                }
            } else {
                break;
            }
        }
        match (words.as_slice(), self.peek()) {
            ([name], Some('(')) if assignments.is_empty() => self.function(name),
            ([], next) if assignments.is_empty() && redirects.is_empty() => {
                Err(next.map_or(SyntaxError::Missing("a command"), SyntaxError::Unexpected))
            }
            _ => Ok(Node::Simple { assignments, words }),
        }
    }

    /// Whether the word that has just been read could have been a keyword or a descriptor.
    fn is_syntax(&self, word: &str) -> bool {
        self.rest.starts_with(['<', '>'])
            || CLOSERS.contains(&word)
            || matches!(word, "!" | "{" | "if" | "while" | "until" | "coproc" | "function")
    }
}

/// The variable that a word assigns to, and whether it replaces the whole value.
pub(super) fn assigned(word: &[Part]) -> Option<(&str, bool)> {
    let Some(Part::Bare(start)) = word.first() else { return None };
    let (name, rest) = start.split_at(start.find(|c| !is_name_char(c))?);
    let closes =
        |part: &Part| matches!(part, Part::Bare(it) if it.contains("]=") || it.contains("]+="));
    let is_partial = rest.starts_with("+=") || (rest.starts_with('[') && word.iter().any(closes));
    (is_name(name) && (is_partial || rest.starts_with('='))).then_some((name, !is_partial))
}

fn assignment(mut word: Word) -> Option<Assignment> {
    let (name, is_whole) = assigned(&word).map(|(name, whole)| (name.to_owned(), whole))?;
    if !is_whole {
        return Some(Assignment { name, values: vec![word], kind: AssignmentKind::Partial });
    }
    if let [Part::Bare(_), Part::Expansion { of: Expansion::Array(items), .. }] = &mut *word {
        return Some(Assignment {
            name,
            values: std::mem::take(items),
            kind: AssignmentKind::Array,
        });
    }
    if let Some(Part::Bare(start)) = word.first_mut() {
        start.drain(..=name.len());
    }
    Some(Assignment { name, values: vec![word], kind: AssignmentKind::Scalar })
}
