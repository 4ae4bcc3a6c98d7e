//! What a running kernel tells whoever operates it, as one JSON object a line.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Printable, Time, words};

/// None has an agent's text in it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice {
    time: String,
    level: Level,
    /// A fixed word, to filter by.
    event: String,
    pub message: String,
}

words! {
    pub enum Level("info, warning or error") {
        Info = "info",
        Warning = "warning",
        Error = "error",
    }
}

impl Notice {
    pub fn new(time: Time, level: Level, event: &str, message: impl Display) -> Self {
        let message = Printable(message).to_string();
        Self { time: time.to_string(), level, event: event.to_owned(), message }
    }

    /// In one write, so that two threads' lines never mix. If it fails, there is no one to tell.
    pub fn write(&self, mut to: impl std::io::Write) {
        let _ = to.write_all((serde_json::to_string(self).unwrap_or_default() + "\n").as_bytes());
    }
}
