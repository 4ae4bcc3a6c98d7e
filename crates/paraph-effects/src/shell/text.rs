//! An expanded word, of which some parts may be known only to the shell.

use std::fmt;

use paraph_core::Word;

/// No word can hold this character, so it fences each unknown part, kept as it was written.
const FENCE: char = '\0';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Text(String);

impl Text {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.replace(FENCE, ""))
    }

    pub(crate) fn unknown(source: &str) -> Self {
        Self(format!("{FENCE}{}{FENCE}", source.replace(FENCE, "")))
    }

    pub(crate) fn known(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.contains(FENCE))
    }

    pub(crate) fn is(&self, text: &str) -> bool {
        self.0 == text
    }

    /// What comes before the first unknown part.
    pub(crate) fn start(&self) -> &str {
        self.0.split(FENCE).next().unwrap_or_default()
    }

    /// What comes after the last unknown part.
    pub(crate) fn end(&self) -> &str {
        self.0.rsplit(FENCE).next().unwrap_or_default()
    }

    /// Without its first `bytes` bytes, which must lie in [`Self::start`].
    pub(crate) fn after(&self, bytes: usize) -> Self {
        Self(self.0.get(bytes..).unwrap_or_default().to_owned())
    }

    pub(crate) fn push(&mut self, more: &Self) {
        self.0 += &more.0;
    }

    /// Puts `value` for each `mark` in the known parts.
    pub(crate) fn replace(&self, mark: &str, value: &Self) -> Self {
        let parts = self.0.split(FENCE).enumerate().map(|(place, part)| match place % 2 {
            0 if !mark.is_empty() => part.replace(mark, &value.0),
            _ => part.to_owned(),
        });
        Self(parts.collect::<Vec<_>>().join("\0"))
    }

    pub(crate) fn join<'a>(texts: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(texts.into_iter().map(|text| text.0.as_str()).collect::<Vec<_>>().join(" "))
    }

    pub(crate) fn without_final_newlines(&self) -> Self {
        Self(self.0.trim_end_matches('\n').to_owned())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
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
        self.0.split(FENCE).try_for_each(|part| f.write_str(part))
    }
}
