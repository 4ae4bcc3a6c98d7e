//! Finds a named value in source code and markup, where more than a sign parts it from its name.

use std::ops::Range;

use super::is_secret_name;
use super::scanner::{Scanner, is_word_char};

/// What may stand before a string's opening quote.
const WRAPPERS: &[&str] =
    &["", "b", "r", "SecretStr(", "Field(", "Field(default=", "Some(", "String::from("];
/// Bytes of a type, or of an element's attributes.
const LONGEST_GAP: usize = 256;

impl<'a> Scanner<'a> {
    /// The value of `name`, which ends at `at`, in one of these forms.
    pub(super) fn in_source(&self, name: &str, at: usize) -> Option<Range<usize>> {
        let before = self.get(0..at - name.len());
        // Past a namespace, as in `<wsse:Password>`.
        let opening =
            before.strip_suffix(':').map_or(before, |it| it.trim_end_matches(is_word_char));
        if opening.ends_with('<') {
            return self.element(name, at);
        }
        if before.ends_with("=\"") && self.from(at).starts_with("\" value=\"") {
            return is_secret_name(name).then(|| self.value(at + "\" value=".len()))?;
        }
        self.listed(before, name, at).or_else(|| self.declared(name, at))
    }

    /// A variable in a Dockerfile, in a manifest, or with a default as in `getenv("NAME", "…")`.
    fn listed(&self, before: &str, name: &str, at: usize) -> Option<Range<usize>> {
        let rest = self.from(at);
        let value = if before.ends_with("ENV ") {
            rest.strip_prefix(' ')
        } else if before.ends_with("name: ") {
            rest.strip_prefix('\n')?.trim_start_matches(' ').strip_prefix("value: ")
        } else if before.strip_suffix(['"', '\'']).is_some_and(|it| it.ends_with('(')) {
            let after = rest.strip_prefix(['"', '\''])?.strip_prefix(", ");
            after.filter(|it| it.starts_with(['"', '\'']))
        } else {
            None
        }?;
        let is_variable = !name.contains(char::is_lowercase) && is_secret_name(name);
        is_variable.then(|| self.value(at + rest.len() - value.len()))?
    }

    /// `<password>…</password>`.
    fn element(&self, name: &str, at: usize) -> Option<Range<usize>> {
        let (attributes, _) = is_secret_name(name).then(|| self.gap(at).split_once('>'))??;
        let start = at + attributes.len() + 1;
        let start = start + if self.from(start).starts_with("<![CDATA[") { 9 } else { 0 };
        // To a shell these brackets are redirections, and a command may follow any gap or operator.
        let span = self.run(start, |c| !c.is_whitespace() && !";&|<>`'\"".contains(c));
        let value = self.get(span.clone()).trim_end_matches("]]").split("$(").next()?;
        let is_setting = value.starts_with('$') || matches!(value, "" | "true" | "false");
        (!is_setting && self.gap(span.end).contains("</")).then(|| start..start + value.len())
    }

    /// `password: str = "…"`, `password string = "…"`, `password[] = "…"`, `password = b"…"`.
    fn declared(&self, name: &str, at: usize) -> Option<Range<usize>> {
        let starts = [": ", " :", " = ", " string = ", "[] = "];
        if !starts.iter().any(|it| self.from(at).starts_with(it)) || !is_secret_name(name) {
            return None;
        }
        let (kind, _) = self.gap(at).split_once(" = ")?;
        let plain = kind.trim_start_matches([':', ' ']).replace(" | ", "").replace("'static ", "");
        let plain = if plain.ends_with([']', '>']) { plain.replace(", ", "") } else { plain };
        if !plain.chars().all(|c| is_word_char(c) || "[]<>&?:".contains(c)) {
            return None;
        }
        let after = at + kind.len() + " = ".len();
        let wrapper = WRAPPERS.iter().find(|wrapper| {
            let rest = self.from(after).strip_prefix(**wrapper);
            rest.is_some_and(|it| it.trim_start_matches('\\').starts_with(['"', '\'']))
        })?;
        self.value(after + wrapper.len())
    }

    /// The rest of the line, as far as a value may be from its name.
    fn gap(&self, at: usize) -> &'a str {
        let near = self.from(at);
        let near = near.get(..near.floor_char_boundary(LONGEST_GAP)).unwrap_or_default();
        near.split('\n').next().unwrap_or_default()
    }
}
