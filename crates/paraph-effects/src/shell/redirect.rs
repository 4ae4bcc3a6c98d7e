//! Reads redirections and here-documents.

use std::cell::OnceCell;
use std::rc::Rc;

use super::parse::{Parsed, Parser, SyntaxError};
use super::syntax::{Part, Redirect, Target, Word, is_name_char};

pub(super) struct Heredoc {
    end: String,
    strips_tabs: bool,
    is_literal: bool,
    text: Rc<OnceCell<Word>>,
}

impl<'a> Parser<'a> {
    /// The `2` of `2>`, or the `{name}` of `{name}>`.
    fn descriptor(&mut self) -> &'a str {
        let name = self.rest.strip_prefix('{').map(|it| it.trim_start_matches(is_name_char));
        match name.and_then(|it| it.strip_prefix('}')).filter(|it| self.rest.len() > it.len() + 2) {
            Some(rest) => {
                self.rest = rest;
                "{}"
            }
            None => self.take_while(|c| c.is_ascii_digit()),
        }
    }

    pub(super) fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        const OPERATORS: &[&str] =
            &["<<<", "<<-", "<<", "<>", "<&", "<", "&>>", "&>", ">>", ">|", ">&", ">"];
        self.skip_blanks();
        let start = self.rest;
        let descriptor = self.descriptor();
        let is_other = ["<(", ">("].iter().any(|process| self.rest.starts_with(process))
            || (!descriptor.is_empty() && self.rest.starts_with('&'));
        let Some(operator) = self.eat_any(OPERATORS).filter(|_| !is_other) else {
            self.rest = start;
            return Ok(None);
        };
        self.skip_blanks();
        // After `>&`, a dash is a word by itself.
        let mut word = match operator.ends_with('&') && self.eat("-") {
            true => vec![Part::Bare("-".into())],
            false => self.required_word()?,
        };
        let target = match operator {
            "<" => Target::Read(word),
            "<>" => Target::Edit(word),
            "<&" | ">&" => Target::Duplicate(word),
            "<<<" => {
                word.push(Part::Quoted("\n".into()));
                Target::Here(Rc::new(word.into()))
            }
            "<<" | "<<-" => Target::Here(self.await_heredoc(&word, operator == "<<-")),
            _ => Target::Write(word),
        };
        Ok(Some(Redirect {
            is_stdin: operator.starts_with('<') && matches!(descriptor, "" | "0"),
            target,
        }))
    }

    fn await_heredoc(&mut self, word: &Word, strips_tabs: bool) -> Rc<OnceCell<Word>> {
        let texts = word.iter().map(|part| match part {
            Part::Bare(text) | Part::Quoted(text) | Part::Expansion { source: text, .. } => &**text,
        });
        let is_literal = word
            .iter()
            .any(|part| matches!(part, Part::Quoted(_) | Part::Expansion { quoted: true, .. }));
        let text = Rc::new(OnceCell::new());
        self.pending.push(Heredoc {
            end: texts.collect(),
            strips_tabs,
            is_literal,
            text: text.clone(),
        });
        text
    }

    pub(super) fn heredoc(&mut self, heredoc: &Heredoc) -> Parsed<()> {
        let (mut text, mut line) = (String::new(), String::new());
        while !self.rest.is_empty() {
            self.take_while(|c| c == '\t' && heredoc.strips_tabs && line.is_empty());
            let start = self.rest;
            let piece = self.take_while(|c| c != '\n');
            self.eat("\n");
            line += piece;
            let backslashes = piece.len() - piece.trim_end_matches('\\').len();
            if !heredoc.is_literal && backslashes % 2 == 1 {
                line.pop();
                continue;
            }
            if line == heredoc.end {
                break;
            }
            // Inside `$(…)`, bash also ends the text at `END)`, and some versions at `END…)`.
            if self.substitutions > 0
                && line.strip_prefix(&heredoc.end).is_some_and(|it| it.contains(')'))
            {
                let rest = start.strip_prefix(&heredoc.end).filter(|rest| rest.starts_with(')'));
                self.rest = rest.ok_or(SyntaxError::Unexpected(')'))?;
                break;
            }
            text.extend([std::mem::take(&mut line).as_str(), "\n"]);
        }
        let word = match heredoc.is_literal {
            true => vec![Part::Quoted(text)],
            false => self.document(&text)?,
        };
        heredoc.text.get_or_init(|| word);
        Ok(())
    }
}
