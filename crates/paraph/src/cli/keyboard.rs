//! Single keys and short lines from the terminal.

use std::io::{self, Write};

use rustix::termios::{
    self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios,
};

pub const INTERRUPT: u8 = 0x03;
pub const END_OF_INPUT: u8 = 0x04;
const ESCAPE: u8 = 0x1b;
const ERASE_LINE: u8 = 0x15;
const ERASE_WORD: u8 = 0x17;

/// While it lives, keys come one at a time and unechoed, Ctrl-C among them.
pub struct Keyboard(Termios);

impl Keyboard {
    pub fn open() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut modes = before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        modes.special_codes[SpecialCodeIndex::VMIN] = 0;
        // In tenths of a second.
        modes.special_codes[SpecialCodeIndex::VTIME] = 2;
        termios::tcsetattr(io::stdin(), OptionalActions::Flush, &modes)?;
        Ok(Self(before))
    }

    /// Drops what has been typed, which cannot be an answer to what is shown next.
    pub fn forget(&self) -> io::Result<()> {
        Ok(termios::tcflush(io::stdin(), QueueSelector::IFlush)?)
    }

    /// `None` after a fifth of a second without one. An arrow or a paste is not a key.
    pub fn key(&self) -> io::Result<Option<u8>> {
        Ok(match *self.typed()?.as_slice() {
            [key] | [key, b'\n'] => Some(key),
            _ => None,
        })
    }

    /// Lets the user edit `line` from its end. `None` if they give up with Escape or Ctrl-C.
    pub fn edit(&self, prompt: &str, line: &str) -> io::Result<Option<String>> {
        let (mut line, mut out) = (line.as_bytes().to_vec(), io::stdout());
        // The cursor's place is saved, so that a line which wraps is redrawn whole.
        write!(out, "{prompt}\x1b7")?;
        loop {
            write!(out, "\x1b8\x1b[J{}", paraph::Printable(String::from_utf8_lossy(&line)))?;
            out.flush()?;
            let typed = std::iter::repeat_with(|| self.typed())
                .find(|it| !it.as_ref().is_ok_and(Vec::is_empty));
            let typed = typed.transpose()?.unwrap_or_default();
            for key in typed.iter().filter(|_| !matches!(typed.as_slice(), [ESCAPE, _, ..])) {
                match *key {
                    b'\n' | b'\r' => {
                        return writeln!(out)
                            .map(|()| Some(String::from_utf8_lossy(&line).trim().to_owned()));
                    }
                    ESCAPE | INTERRUPT | END_OF_INPUT => return writeln!(out).map(|()| None),
                    // A character may be several bytes, of which all but the first start with 10.
                    0x08 | 0x7f => while line.pop().is_some_and(|byte| byte >> 6 == 0b10) {},
                    ERASE_WORD => line.truncate(
                        line.trim_ascii_end()
                            .iter()
                            .rposition(|it| b" /:".contains(it))
                            .unwrap_or(0),
                    ),
                    ERASE_LINE => line.clear(),
                    byte if !byte.is_ascii_control() => line.push(byte),
                    _ => {}
                }
            }
        }
    }

    fn typed(&self) -> io::Result<Vec<u8>> {
        // A terminal that has hung up reads as silence, and only this tells the two apart.
        termios::tcgetattr(io::stdin())?;
        let mut bytes = vec![0; 1024];
        let size = rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes))?;
        bytes.truncate(size);
        Ok(bytes)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // If this fails, the terminal has gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
    }
}
