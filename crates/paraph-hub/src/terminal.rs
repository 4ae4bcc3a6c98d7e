//! A terminal of the command's own. It never holds the user's, so it cannot type into that.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{
    OptionalActions, OutputModes, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

use crate::streams::is_in_background;

/// Dropping it gives the user's terminal its settings back.
pub(crate) struct Terminal<'a> {
    pub master: OwnedFd,
    users: &'a File,
    settings: Termios,
    /// Whether keys go to the command as they are typed, Ctrl-C and Ctrl-Z too.
    pub is_interactive: bool,
}

impl<'a> Terminal<'a> {
    /// Also returns the command's side.
    pub fn like(
        users: &'a File,
        master: OwnedFd,
        is_interactive: bool,
    ) -> io::Result<(Self, OwnedFd)> {
        unlockpt(&master)?;
        ioctl_fionbio(&master, true)?;
        // Where no key will come, a read fails and does not wait.
        let access = if is_interactive { OFlags::RDWR } else { OFlags::WRONLY };
        let flags = access | OFlags::NOCTTY | OFlags::CLOEXEC;
        let commands = ioctl_tiocgptpeer(&master, OpenptFlags::from_bits_retain(flags.bits()))?;
        let settings = tcgetattr(users)?;
        let mut copy = settings.clone();
        if !is_interactive {
            // The user's terminal still turns each newline into two characters.
            copy.output_modes.remove(OutputModes::OPOST);
        }
        tcsetattr(&commands, OptionalActions::Now, &copy)?;
        let terminal = Self { master, users, settings, is_interactive };
        terminal.take();
        Ok((terminal, commands))
    }

    pub fn take(&self) {
        let mut raw = self.settings.clone();
        raw.make_raw();
        self.set(&raw);
        self.resize();
    }

    pub fn give_back(&self) {
        self.set(&self.settings);
    }

    pub fn resize(&self) {
        let _ = tcgetwinsize(self.users).and_then(|size| tcsetwinsize(&self.master, size));
    }

    fn set(&self, settings: &Termios) {
        if self.is_interactive && !is_in_background(self.users) {
            // It fails only if the terminal has gone, and then there is nothing to set.
            let _ = tcsetattr(self.users, OptionalActions::Now, settings);
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}
