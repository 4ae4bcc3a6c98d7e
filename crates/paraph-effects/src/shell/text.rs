//! An expanded word, of which some parts may be known only to the shell.

use std::fmt;

use paraph_core::Word;

/// No word can hold this character, so it fences each unknown part, kept as it was written.
const FENCE: char = '\0';
/// `$$`, as two unknown parts that no other expansion gives.
const PROCESS_ID: &str = "\0$\0\0$\0";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Text {
    text: String,
    /// It stands in quotes, so whatever its unknown parts are, it is exactly one word.
    is_one_word: bool,
}

impl Text {
    /// What [`Self::outline`] has for an unknown part.
    pub(crate) const GAP: char = FENCE;

    fn fenced(text: String) -> Self {
        Self { text, is_one_word: false }
    }

    pub(crate) fn new(text: &str) -> Self {
        Self::fenced(text.replace(FENCE, ""))
    }

    pub(crate) fn unknown(source: &str) -> Self {
        Self::fenced(format!("{FENCE}{}{FENCE}", source.replace(FENCE, "")))
    }

    pub(super) fn process_id() -> Self {
        Self::fenced(PROCESS_ID.into())
    }

    /// What comes before and after `$$`, if nothing else is unknown.
    pub(crate) fn around_process_id(&self) -> Option<(&str, &str)> {
        let (before, after) = self.text.split_once(PROCESS_ID)?;
        (!before.contains(FENCE) && !after.contains(FENCE)).then_some((before, after))
    }

    pub(crate) fn known(&self) -> Option<&str> {
        Some(self.text.as_str()).filter(|text| !text.contains(FENCE))
    }

    /// The known parts, with one [`Self::GAP`] for each unknown one.
    pub(crate) fn outline(&self) -> String {
        self.text.split(FENCE).step_by(2).collect::<Vec<_>>().join("\0")
    }

    /// A piece of an outline.
    pub(crate) fn outlined(piece: &str) -> Self {
        Self::fenced(piece.replace(FENCE, "\0$…\0"))
    }

    pub(crate) fn is_one_word(&self) -> bool {
        self.is_one_word
    }

    pub(super) fn with_one_word(self, is_one_word: bool) -> Self {
        Self { is_one_word, ..self }
    }

    pub(super) fn has(&self, c: char) -> bool {
        self.text.contains(c)
    }

    pub(crate) fn is(&self, text: &str) -> bool {
        self.text == text
    }

    /// What comes before the first unknown part.
    pub(crate) fn start(&self) -> &str {
        self.text.split(FENCE).next().unwrap_or_default()
    }

    /// What comes after the last unknown part.
    pub(crate) fn end(&self) -> &str {
        self.text.rsplit(FENCE).next().unwrap_or_default()
    }

    /// Without its first `bytes` bytes, which must lie in [`Self::start`].
    pub(crate) fn after(&self, bytes: usize) -> Self {
        Self { text: self.text.get(bytes..).unwrap_or_default().to_owned(), ..*self }
    }

    pub(crate) fn push(&mut self, more: &Self) {
        self.text += &more.text;
        self.is_one_word = false;
    }

    /// Puts `value` for each `mark` in the known parts.
    pub(crate) fn replace(&self, mark: &str, value: &Self) -> Self {
        let parts = self.text.split(FENCE).enumerate().map(|(place, part)| match place % 2 {
            0 if !mark.is_empty() => part.replace(mark, &value.text),
            _ => part.to_owned(),
        });
        Self::fenced(parts.collect::<Vec<_>>().join("\0"))
    }

    pub(crate) fn join<'a>(texts: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::fenced(texts.into_iter().map(|text| text.text.as_str()).collect::<Vec<_>>().join(" "))
    }

    pub(crate) fn without_final_newlines(&self) -> Self {
        Self::fenced(self.text.trim_end_matches('\n').to_owned())
    }

    pub(crate) fn len(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn word(&self) -> Word {
        match self.known() {
            Some(text) => Word::Known(text.to_owned()),
            None => Word::Unknown { unknown: self.to_string() },
        }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.split(FENCE).try_for_each(|part| f.write_str(part))
    }
}
