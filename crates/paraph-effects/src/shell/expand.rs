//! Expands words as the shell will: braces, `~`, variables, substitutions, splitting and globs.

use ::glob::Pattern;

use super::braces::{self, Piece};
use super::syntax::{Expansion, Part, Word};
use super::{State, Stdin, Text, Walker, glob, name_pattern};
use crate::mask::is_secret_name;

/// What `<(…)` becomes.
pub(crate) const PROCESS_PATH: &str = "/dev/fd/63";

/// The words that one word has become so far.
#[derive(Default)]
struct Fields {
    done: Vec<Field>,
    open: Option<Field>,
}

#[derive(Default)]
struct Field {
    text: Text,
    /// The text as a glob, with what was quoted escaped. `None` while no wildcard is in it.
    pattern: Option<String>,
}

impl Fields {
    fn push(&mut self, text: &Text, quoted: bool) {
        let field = self.open.get_or_insert_default();
        let piece = text.known().unwrap_or_default();
        if !quoted && field.pattern.is_none() && piece.contains(['*', '?', '[']) {
            field.pattern = Some(Pattern::escape(field.text.start()));
        }
        if let Some(pattern) = &mut field.pattern {
            *pattern += &if quoted { Pattern::escape(piece) } else { piece.to_owned() };
        }
        field.text.push(text);
    }

    fn split(&mut self) {
        self.done.extend(self.open.take());
    }

    /// Adds the value of an unquoted expansion, which blanks divide.
    fn push_split(&mut self, value: &Text) {
        let Some(known) = value.known() else { return self.push(value, true) };
        for (place, piece) in known.split([' ', '\t', '\n']).enumerate() {
            if place > 0 {
                self.split();
            }
            if !piece.is_empty() {
                self.push(&Text::new(piece), false);
            }
        }
    }
}

impl Walker<'_, '_> {
    /// The words that a command gets for this one.
    pub(super) fn fields(&mut self, word: &Word, state: &State) -> Vec<Text> {
        let has_braces = word.iter().any(|part| matches!(part, Part::Bare(it) if it.contains('{')));
        let mut fields = Fields::default();
        match has_braces.then(|| braces::expand(word)) {
            None => self.parts(word.iter(), state, &mut fields, true),
            Some(None) => return vec![Text::unknown(&self.single(word, state).to_string())],
            Some(Some(words)) => {
                for pieces in words {
                    let bare: Vec<_> = pieces.chunk_by(both_bare).map(joined).collect();
                    let parts = bare.iter().map(|part| part.as_ref().unwrap_or_else(|other| other));
                    self.parts(parts, state, &mut fields, true);
                    fields.split();
                }
            }
        }
        fields.split();
        let mut texts = vec![];
        for Field { text, pattern } in fields.done {
            let pattern = pattern.filter(|_| text.known().is_some() && !text.is("["));
            match pattern.map(|pattern| glob::matches(self.found, state.cwd.as_ref(), &pattern)) {
                Some(None) => texts.push(Text::unknown(text.start())),
                Some(Some(paths)) if !paths.is_empty() => {
                    texts.extend(paths.iter().map(|path| Text::new(path)));
                }
                _ if text.known().is_none() => texts.push(text.with_one_word(is_one_word(word))),
                _ => texts.push(text),
            }
        }
        self.spend(texts.len(), 0);
        texts
    }

    /// The one value of a word that is neither split nor globbed, such as an assignment's.
    pub(super) fn single(&mut self, word: &Word, state: &State) -> Text {
        self.unsplit(word, state).text
    }

    fn unsplit(&mut self, word: &Word, state: &State) -> Field {
        let mut fields = Fields::default();
        self.parts(word.iter(), state, &mut fields, false);
        fields.open.unwrap_or_default()
    }

    fn parts<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a Part>,
        state: &State,
        fields: &mut Fields,
        splits: bool,
    ) {
        let mut parts =
            parts.filter(|it| !matches!(it, Part::Bare(it) if it.is_empty())).peekable();
        let mut is_first = true;
        while let Some(part) = parts.next() {
            match part {
                Part::Bare(text) if is_first => {
                    self.with_tilde(text, parts.peek().is_none(), state, fields);
                }
                Part::Bare(text) => fields.push(&Text::new(text), false),
                Part::Quoted(text) => fields.push(&Text::new(text), true),
                Part::Expansion { source, quoted, of } => {
                    let whole = *quoted || !splits;
                    // With other separators, there is no telling where the words part.
                    let values = self.value(of, state).filter(|values| {
                        (whole || !state.variables.contains_key("IFS"))
                            && self.spend(0, values.iter().map(Text::len).sum())
                    });
                    let values = values.unwrap_or_else(|| vec![Text::unknown(source)]);
                    for (place, value) in values.iter().enumerate() {
                        match (place, splits) {
                            (0, _) => {}
                            (_, true) => fields.split(),
                            (_, false) => fields.push(&Text::new(" "), true),
                        }
                        if whole { fields.push(value, true) } else { fields.push_split(value) }
                    }
                }
            }
            is_first = false;
        }
    }

    /// Adds the start of a word, where `~` is a folder, as it is after the `=` of `name=~/x`.
    fn with_tilde(&mut self, text: &str, is_all: bool, state: &State, fields: &mut Fields) {
        let name =
            text.split_once("=~").map(|(name, _)| name).filter(|it| super::syntax::is_name(it));
        let (before, text) = text.split_at(name.map_or(0, |name| name.len() + 1));
        let (prefix, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        fields.push(&Text::new(before), true);
        let Some(user) = prefix.strip_prefix('~').filter(|_| is_all || !rest.is_empty()) else {
            return fields.push(&Text::new(text), false);
        };
        let variable = match user {
            "+" => "PWD",
            "-" => "OLDPWD",
            _ if user.is_empty()
                || self.found.context.env.get("USER").is_some_and(|it| it == user) =>
            {
                "HOME"
            }
            _ => "",
        };
        let folder = self.variable(variable, state).and_then(|values| values.into_iter().next());
        fields.push(&folder.unwrap_or_else(|| Text::unknown(prefix)), true);
        fields.push(&Text::new(rest), false);
    }

    /// Judges the commands in an expansion, and gives its value if that can be known.
    fn value(&mut self, expansion: &Expansion, state: &State) -> Option<Vec<Text>> {
        match expansion {
            Expansion::Variable { name, operator, operand } => {
                let operand = (!operand.is_empty()).then(|| self.unsplit(operand, state));
                // A subscript, an offset and `@P` are expanded once more.
                if let Some(Field { text, .. }) = operand.as_ref().filter(|_| operator.is_empty()) {
                    let (outline, is_pattern) = (text.outline(), text.start().starts_with('/'));
                    if outline.ends_with("@P")
                        || !is_pattern && (outline.contains("$(") || outline.contains('`'))
                    {
                        self.found.opaque(format!("what ${{{name}{text}}} runs"));
                    }
                }
                let is_set_here = operator.ends_with('=')
                    && self
                        .variable(name, state)
                        .is_some_and(|it| it.iter().all(|value| value.is("")));
                if is_set_here {
                    self.found.opaque(format!("a command that sets {name} as it expands it"));
                }
                self.operated(name, operator, operand, state)
            }
            Expansion::Output(node) => {
                Some(vec![self.capture(node, state, &Stdin::Inherited)?.without_final_newlines()])
            }
            Expansion::Process(node) => {
                self.capture(node, state, &Stdin::Unknown);
                Some(vec![Text::new(PROCESS_PATH)])
            }
            Expansion::Other(word) => {
                self.single(word, state);
                None
            }
            Expansion::Array(items) => {
                items.iter().for_each(|item| drop(self.single(item, state)));
                None
            }
        }
    }

    fn operated(
        &self,
        name: &str,
        operator: &str,
        operand: Option<Field>,
        state: &State,
    ) -> Option<Vec<Text>> {
        let values = self.variable(name, state);
        let Some(operand) = operand else { return values };
        let value = match values.as_deref() {
            Some([value]) => value.known()?,
            Some([]) => "",
            // The host's shell has these only if the hook's environment has them too.
            None if (name == "TMPDIR" || name.starts_with("XDG_"))
                && !state.variables.contains_key(name) =>
            {
                ""
            }
            _ => return None,
        };
        match operator {
            ":-" | ":=" if value.is_empty() => Some(vec![operand.text]),
            ":-" | ":=" | ":?" | "-" | "=" | "?" if !value.is_empty() => values,
            "%" | "%%" | "#" | "##" if value.len() <= 1024 => {
                let literal = Pattern::escape(operand.text.known()?);
                let pattern = name_pattern(&operand.pattern.unwrap_or(literal))?;
                Some(vec![Text::new(trimmed(value, operator, &pattern))])
            }
            _ => None,
        }
    }

    /// Secrets stay unknown, so that their values spread no further than where they are set.
    pub(super) fn variable(&self, name: &str, state: &State) -> Option<Vec<Text>> {
        if is_secret_name(name) && !self.reveals_secrets {
            return None;
        }
        let (name, index) = match name.parse::<usize>() {
            Ok(position @ 1..) => ("@", Some(position - 1)),
            _ if name == "@" || name == "*" => ("@", None),
            _ => name.split_once('[').map_or((name, Some(0)), |(array, _)| (array, None)),
        };
        if let Some(variable) = state.variables.get(name) {
            let values = variable.values.as_ref()?;
            let one = |index| vec![values.get(index).cloned().unwrap_or_default()];
            return Some(index.map_or_else(|| values.to_vec(), one));
        }
        let context = self.found.context;
        let value = match name {
            "PWD" => state.cwd.as_ref()?.as_str(),
            "HOME" => context.user_home.as_ref()?.as_str(),
            "USER" | "LOGNAME" => context.env.get(name)?,
            "OLDPWD" | "_" => return None,
            "$" => return Some(vec![Text::process_id()]),
            // Paths are what the rules are about. Any other value may be private.
            _ => context.env.get(name).filter(|value| value.starts_with('/'))?,
        };
        Some(vec![Text::new(value)])
    }
}

/// Whether nothing in it is split, globbed or a list.
fn is_one_word(word: &Word) -> bool {
    word.iter().all(|part| match part {
        Part::Bare(text) => !text.contains(['*', '?', '[', '{']),
        Part::Quoted(_) => true,
        Part::Expansion { source, quoted, .. } => *quoted && !source.contains(['@', '!']),
    })
}

/// `${value%pattern}` and its three siblings.
fn trimmed<'a>(value: &'a str, operator: &str, pattern: &Pattern) -> &'a str {
    let mut cuts: Vec<_> = (0..=value.len()).filter_map(|at| value.split_at_checked(at)).collect();
    if matches!(operator, "%" | "##") {
        cuts.reverse();
    }
    let kept = cuts.into_iter().find_map(|(start, end)| match operator.starts_with('#') {
        true => pattern.matches(start).then_some(end),
        false => pattern.matches(end).then_some(start),
    });
    kept.unwrap_or(value)
}

fn both_bare(first: &Piece, second: &Piece) -> bool {
    matches!((first, second), (Piece::Bare(_), Piece::Bare(_)))
}

/// A run of bare pieces as one new part, or else the part that the piece refers to.
fn joined<'a>(run: &[Piece<'a>]) -> Result<Part, &'a Part> {
    let texts = run.iter().map(|piece| match piece {
        Piece::Bare(text) => Ok(text.as_str()),
        Piece::Other(part) => Err(*part),
    });
    texts.collect::<Result<_, _>>().map(Part::Bare)
}
