//! Shows text that someone else chose, without letting it act on a terminal or mislead a reader.

use std::fmt::{self, Write};

use unicode_general_category::{GeneralCategory, get_general_category};

/// Displays its value on one line, with control, bidirectional and invisible characters escaped.
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(Escaper(f), "{}", self.0)
    }
}

impl Printable<char> {
    /// Whether a character is escaped: it moves the cursor, reorders text or cannot be seen.
    pub fn is_hidden(c: char) -> bool {
        use GeneralCategory::*;
        if c.is_ascii() {
            return c.is_ascii_control();
        }
        // Fillers and variation selectors count as letters and marks, yet draw nothing.
        let blank = matches!(c, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}')
            || matches!(c, '\u{ffa0}' | '\u{fe00}'..='\u{fe0d}' | '\u{e0100}'..='\u{e01ef}');
        blank
            || matches!(
                get_general_category(c),
                Control | Format | LineSeparator | ParagraphSeparator | SpaceSeparator
            )
    }
}

/// Displays its value as [`Printable`] does, and as one word of a command that a person may paste.
pub struct ShellWord<T>(pub T);

impl<T: fmt::Display> fmt::Display for ShellWord<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = self.0.to_string();
        if !text.is_empty()
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-+./".contains(c))
        {
            return f.write_str(&text);
        }
        // fish reads a backslash even between single quotes.
        let escape =
            |c| if matches!(c, '\'' | '\\') { format!(r"'\{c}'") } else { String::from(c) };
        write!(f, "'{}'", Printable(text.chars().map(escape).collect::<String>()))
    }
}

struct Escaper<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Write for Escaper<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.split_inclusive(Printable::is_hidden) {
            let mut shown = piece.chars();
            match shown.next_back() {
                Some(last) if Printable::is_hidden(last) => {
                    write!(self.0, "{}{}", shown.as_str(), last.escape_default())?;
                }
                _ => self.0.write_str(piece)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_word_is_quoted_unless_it_is_plain() {
        for (text, word) in [
            ("/a/b-c.d", "/a/b-c.d"),
            ("", "''"),
            ("~/a b;$c", "'~/a b;$c'"),
            (r"it's\", r"'it'\''s'\\''"),
            ("a\n\x1b", r"'a\n\u{1b}'"),
        ] {
            assert_eq!(ShellWord(text).to_string(), word);
        }
    }

    #[test]
    fn escapes_what_could_mislead_and_keeps_the_rest() {
        let shown =
            Printable("rm\r\x1b[2Kls\n\u{202e}é\u{200b} 文件 🎉\u{9b}\u{3164}\u{fe00}").to_string();
        assert_eq!(shown, r"rm\r\u{1b}[2Kls\n\u{202e}é\u{200b} 文件 🎉\u{9b}\u{3164}\u{fe00}");
    }
}
