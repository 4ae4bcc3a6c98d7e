//! A bar on the terminal that follows a long audit, and is gone when it ends.

use std::io::{self, IsTerminal, Write};

/// Call it with how many entries are done, and how many there are.
pub fn bar() -> impl FnMut(u64, u64) {
    let mut bar = Bar { is_wanted: io::stderr().is_terminal(), is_shown: false, step: 0 };
    move |done, all| bar.show(done, all)
}

struct Bar {
    is_wanted: bool,
    is_shown: bool,
    step: u64,
}

// The audit goes on if the terminal has gone, so no write here is checked.
impl Bar {
    fn show(&mut self, done: u64, all: u64) {
        let step = std::mem::replace(&mut self.step, done >> 14);
        if self.is_wanted && step != self.step {
            self.is_shown = true;
            let filled = "#".repeat((done as f64 / all as f64 * 30.0) as usize);
            let _ = write!(io::stderr(), "\r[{filled:<30}] {done} of {all} entries ");
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
