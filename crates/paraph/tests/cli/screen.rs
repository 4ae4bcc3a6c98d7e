//! A person at a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::pty::{self, OpenptFlags};

use crate::world::eventually;

/// A command on a terminal of its own.
pub struct Terminal {
    pub child: Child,
    pub keys: File,
    unread: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub fn new(mut command: Command) -> Self {
        let keys = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&keys, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&keys).and_then(|()| pty::unlockpt(&keys)).unwrap();
        let name = pty::ptsname(&keys, vec![]).unwrap();
        let flags =
            rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let side = || rustix::fs::open(&name, flags, rustix::fs::Mode::empty()).unwrap();
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let (keys, unread) = (File::from(keys), Arc::new(Mutex::new(vec![])));
        let (screen, shown) = (keys.try_clone().unwrap(), unread.clone());
        let bytes = std::io::BufReader::new(screen).bytes().map_while(Result::ok);
        std::thread::spawn(move || bytes.for_each(|byte| shown.lock().unwrap().push(byte)));
        Self { child, keys, unread }
    }

    /// Waits for `text`, and gives all that was shown up to it.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        eventually(|| {
            let mut unread = self.unread.lock().unwrap();
            let end = (0..=unread.len()).find(|end| unread[..*end].ends_with(text.as_bytes()))?;
            String::from_utf8(unread.drain(..end).collect()).ok()
        })
    }

    pub fn answers(&mut self, prompt: &str, keys: &str) -> String {
        let shown = self.shows(prompt);
        self.keys.write_all(keys.as_bytes()).unwrap();
        shown
    }
}
