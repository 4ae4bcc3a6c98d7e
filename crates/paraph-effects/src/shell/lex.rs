//! Reads words: quotes and expansions.

use super::parse::{Parsed, Parser, SyntaxError};
use super::syntax::{Expansion, Node, Part, Word, is_name, is_name_char};
use super::unescape;
use crate::limits;

/// What surrounds the text being read, and so what ends it and which characters are special.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Word,
    DoubleQuotes,
    /// A here-document or arithmetic, already cut from the text around it.
    Document,
    /// `${…}`, inside double quotes or not.
    Braces {
        quoted: bool,
    },
    /// `@(…)` and its like.
    Pattern,
}

fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')')
}

impl<'a> Parser<'a> {
    pub(super) fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub(super) fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn eat_any(&mut self, texts: &[&'static str]) -> Option<&'static str> {
        texts.iter().copied().find(|text| self.eat(text))
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Whether `word` comes next, whole.
    pub(super) fn at(&self, word: &str) -> bool {
        self.rest
            .strip_prefix(word)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(ends_word))
    }

    pub(super) fn keyword(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.at(word) && self.eat(word)
    }

    pub(super) fn skip_blanks(&mut self) {
        while !self.take_while(|c| c == ' ' || c == '\t').is_empty() || self.eat("\\\n") {}
        if self.peek() == Some('#') {
            self.take_while(|c| c != '\n');
        }
    }

    pub(super) fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            for heredoc in std::mem::take(&mut self.pending) {
                self.heredoc(&heredoc)?;
            }
            self.skip_blanks();
        }
        Ok(())
    }

    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= limits::SHELL_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        self.words_left = self.words_left.checked_sub(1).ok_or(SyntaxError::TooLong)?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses all of a text that was cut out of this one, under the same limits.
    pub(super) fn inner<'b, T>(
        &mut self,
        text: &'b str,
        parse: impl FnOnce(&mut Parser<'b>) -> Parsed<T>,
    ) -> Parsed<T> {
        let mut inner = Parser::new(text, self.depth, self.words_left);
        let parsed = inner.nested(parse)?;
        self.words_left = inner.words_left;
        inner.end().map(|()| parsed)
    }

    pub(super) fn word(&mut self) -> Parsed<Option<Word>> {
        self.skip_blanks();
        Ok(Some(self.parts(Within::Word)?).filter(|word| !word.is_empty()))
    }

    pub(super) fn required_word(&mut self) -> Parsed<Word> {
        self.word()?
            .ok_or(self.peek().map_or(SyntaxError::Missing("a word"), SyntaxError::Unexpected))
    }

    /// `((…))`, unless the brackets close apart, which makes them two subshells.
    pub(super) fn arithmetic(&mut self) -> Parsed<Option<Word>> {
        let Some(inside) = self.rest.strip_prefix("((") else { return Ok(None) };
        let (text, rest) = inside.split_at(closing(inside).ok_or(SyntaxError::Missing("))"))?);
        let Some(rest) = rest.strip_prefix("))") else { return Ok(None) };
        self.rest = rest;
        let parts = self.document(text)?;
        let source = format!("$(({text}))");
        Ok(Some(vec![Part::Expansion { source, quoted: true, of: Expansion::Other(parts) }]))
    }

    /// A text in which only expansions and their escapes are special.
    pub(super) fn document(&mut self, text: &str) -> Parsed<Word> {
        self.inner(text, |inner| inner.parts(Within::Document))
    }

    fn parts(&mut self, within: Within) -> Parsed<Word> {
        let quoted = matches!(
            within,
            Within::DoubleQuotes | Within::Document | Within::Braces { quoted: true }
        );
        let ends = |c| match within {
            Within::Word => ends_word(c),
            Within::DoubleQuotes => c == '"',
            Within::Document => false,
            Within::Braces { .. } => c == '}',
            Within::Pattern => c == ')' || c == '(',
        };
        let is_special = |c| match c {
            '\\' | '$' | '`' => true,
            '"' => within != Within::Document,
            '\'' => !matches!(within, Within::DoubleQuotes | Within::Document),
            _ => ends(c),
        };
        let mut word = Word::new();
        loop {
            self.words_left = self.words_left.checked_sub(1).ok_or(SyntaxError::TooLong)?;
            push(&mut word, self.take_while(|c| !is_special(c)), quoted);
            let start = self.rest;
            let of = match self.peek() {
                Some('<' | '>' | '(') if !quoted => match self.bracketed(&word)? {
                    Some(expansion) => expansion,
                    None => return Ok(word),
                },
                Some(c) if !ends(c) => match self.special(&mut word, within, quoted)? {
                    Some(expansion) => expansion,
                    None => continue,
                },
                _ => return Ok(word),
            };
            let source = start.get(..start.len() - self.rest.len()).unwrap_or_default().to_owned();
            word.push(Part::Expansion { source, quoted, of });
        }
    }

    /// Reads what a quote, backslash or `$` starts: text goes into `word`, an expansion is returned.
    fn special(
        &mut self,
        word: &mut Word,
        within: Within,
        quoted: bool,
    ) -> Parsed<Option<Expansion>> {
        match self.next() {
            Some('\\') if quoted && within != Within::Document && self.eat("'") => {
                push(word, "\\'", true)
            }
            Some('\\') => {
                let escapes = |c: &char| match within {
                    Within::Document => "$`\\\n".contains(*c),
                    Within::Braces { .. } if *c == '}' => true,
                    _ => !quoted || "$`\\\n\"".contains(*c),
                };
                match self.peek().filter(escapes).and_then(|_| self.next()) {
                    Some('\n') => {}
                    c => push(word, c.unwrap_or('\\').encode_utf8(&mut [0; 4]), true),
                }
            }
            // In `"${x:-'…'}"` these quote nothing, yet to bash, unlike sh, they hide a brace.
            Some('\'') if quoted => {
                let text = self.take_while(|c| !"'\"}".contains(c));
                self.close("'")?;
                push(word, "'", true);
                word.extend(self.document(text)?);
                push(word, "'", true);
            }
            Some('\'') => {
                word.push(Part::Quoted(self.take_while(|c| c != '\'').to_owned()));
                self.close("'")?;
            }
            Some('"') => {
                let parts = self.parts(Within::DoubleQuotes)?;
                self.close("\"")?;
                word.extend(parts.is_empty().then(|| Part::Quoted(String::new())));
                word.extend(parts);
            }
            Some('`') => return self.backticks(within == Within::DoubleQuotes).map(Some),
            _ if !quoted && self.eat("'") => {
                let text = self.escaped_until('\'');
                // Shells differ in these.
                if text.split(r"\\").any(|it| it.contains(r"\c") || it.contains(r"\x{")) {
                    return Err(SyntaxError::Unexpected('\\'));
                }
                let text = unescape(text);
                // The shell's strings end at a zero byte.
                word.push(Part::Quoted(text.split('\0').next().unwrap_or_default().to_owned()));
                self.close("'")?;
            }
            _ if !quoted && self.peek() == Some('"') => {}
            _ => {
                let expansion = self.nested(|parser| parser.dollar(quoted))?;
                push(word, if expansion.is_none() { "$" } else { "" }, quoted);
                return Ok(expansion);
            }
        }
        Ok(None)
    }

    /// A process substitution, an array or an extended pattern, if one starts here.
    fn bracketed(&mut self, before: &Word) -> Parsed<Option<Expansion>> {
        if self.eat_any(&["<(", ">("]).is_some() {
            return Ok(Some(Expansion::Process(self.substitution()?)));
        }
        let last = match before.last() {
            Some(Part::Bare(text)) if self.peek() == Some('(') => text.chars().next_back(),
            _ => None,
        };
        let expansion = match last {
            Some('=') if self.eat("(") => Expansion::Array(self.nested(|parser| {
                let mut items = vec![];
                while let Some(item) = parser.skip_lines().and_then(|()| parser.word())? {
                    if opens_subscript(&item, false) {
                        return Err(SyntaxError::Missing("]"));
                    }
                    items.push(item);
                }
                Ok(items)
            })?),
            Some('?' | '*' | '+' | '@' | '!') if self.eat("(") => {
                Expansion::Other(self.nested(|parser| parser.operand(Within::Pattern))?)
            }
            _ => return Ok(None),
        };
        self.close(")").map(|()| Some(expansion))
    }

    fn dollar(&mut self, quoted: bool) -> Parsed<Option<Expansion>> {
        while self.eat("\\\n") {}
        if let Some(sum) = self.arithmetic()? {
            return Ok(Some(Expansion::Other(sum)));
        }
        if self.eat("(") {
            return Ok(Some(Expansion::Output(self.substitution()?)));
        }
        // To bash, `$[…]` is arithmetic, and to sh it is text.
        if !quoted && self.peek() == Some('[') {
            return Err(SyntaxError::Unexpected('['));
        }
        let braced = self.eat("{");
        // Since bash 5.3, `${ command; }` runs the command.
        if braced && self.rest.starts_with([' ', '\t', '\n', '|']) {
            self.eat("|");
            return Ok(Some(Expansion::Output(self.list_until("}")?)));
        }
        let mut name = match self.peek() {
            Some(c) if "@*#?$!-".contains(c) || (c.is_ascii_digit() && !braced) => {
                self.next().into_iter().collect()
            }
            _ => self.take_while(is_name_char).to_owned(),
        };
        if !braced {
            let variable =
                |name| Expansion::Variable { name, operator: String::new(), operand: vec![] };
            return Ok(Some(name).filter(|name| !name.is_empty()).map(variable));
        }
        name.extend(self.eat_any(&["[@]", "[*]"]));
        const OPERATORS: &[&str] = &[":-", ":=", ":?", "-", "=", "?", "%%", "%", "##", "#"];
        let operator = self.eat_any(OPERATORS).unwrap_or_default().to_owned();
        // Quotes around the whole do not quote a pattern.
        let quoted = quoted && !operator.starts_with(['%', '#']);
        let operand = self.operand(Within::Braces { quoted })?;
        self.close("}")?;
        Ok(Some(Expansion::Variable { name, operator, operand }))
    }

    /// What stands in `${…}` or `@(…)`, where only some shells run a `<(…)`.
    fn operand(&mut self, within: Within) -> Parsed<Word> {
        let word = self.parts(within)?;
        let runs =
            |part: &Part| matches!(part, Part::Bare(it) if it.contains("<(") || it.contains(">("));
        if word.iter().any(runs) { Err(SyntaxError::Unexpected('(')) } else { Ok(word) }
    }

    fn substitution(&mut self) -> Parsed<Node> {
        // A newline in here does not start the here-documents of the command around it.
        let outer = std::mem::take(&mut self.pending);
        self.substitutions += 1;
        let list = self.list_until(")");
        self.substitutions -= 1;
        self.pending.splice(..0, outer);
        list
    }

    fn backticks(&mut self, in_quotes: bool) -> Parsed<Expansion> {
        let (mut script, mut chars) = (String::new(), self.escaped_until('`').chars().peekable());
        while let Some(c) = chars.next() {
            let is_escaped = |next: &char| "$`\\".contains(*next) || (in_quotes && *next == '"');
            script.push(chars.next_if(|next| c == '\\' && is_escaped(next)).unwrap_or(c));
        }
        self.close("`")?;
        Ok(Expansion::Output(self.inner(&script, Parser::list)?))
    }

    /// The text up to the first `end` that has no backslash before it.
    fn escaped_until(&mut self, end: char) -> &'a str {
        let escaped = std::cell::Cell::new(false);
        self.take_while(|c| escaped.replace(c == '\\' && !escaped.get()) || c != end)
    }

    fn close(&mut self, closer: &'static str) -> Parsed<()> {
        if self.eat(closer) { Ok(()) } else { Err(SyntaxError::Missing(closer)) }
    }
}

/// Where the first bracket is that closes none of this text's own, and is not quoted.
fn closing(text: &str) -> Option<usize> {
    let (mut open, mut quote, mut chars) = (0usize, None, text.char_indices());
    loop {
        match (chars.next()?, quote) {
            ((_, c), Some(closer)) if c == closer => quote = None,
            ((_, '\\'), None | Some('"')) => drop(chars.next()),
            ((_, c @ ('\'' | '"')), None) => quote = Some(c),
            ((_, '('), None) => open += 1,
            ((at, ')'), None) if open == 0 => return Some(at),
            ((_, ')'), None) => open -= 1,
            _ => {}
        }
    }
}

/// Whether it starts `name[…` or `[…` and leaves it open. bash reads on to the bracket's end,
/// through blanks and operators.
pub(super) fn opens_subscript(word: &Word, is_named: bool) -> bool {
    let Some(Part::Bare(start)) = word.first() else { return false };
    let count = |bracket| {
        let in_part =
            |it: &Part| if let Part::Bare(it) = it { it.matches(bracket).count() } else { 0 };
        word.iter().map(in_part).sum::<usize>()
    };
    start
        .split_once('[')
        .is_some_and(|(name, _)| if is_named { is_name(name) } else { name.is_empty() })
        && count('[') > count(']')
}

fn push(word: &mut Word, text: &str, quoted: bool) {
    match (word.last_mut(), quoted) {
        _ if text.is_empty() => {}
        (Some(Part::Quoted(last)), true) | (Some(Part::Bare(last)), false) => *last += text,
        (_, true) => word.push(Part::Quoted(text.to_owned())),
        (_, false) => word.push(Part::Bare(text.to_owned())),
    }
}
