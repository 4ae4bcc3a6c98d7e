//! The console: web pages on which a person reads the log, and answers holds with a passkey.
//!
//! It holds no identity's key. A session only reads, as far as its person may; whatever adds an
//! entry is a request signed by their passkey, which the kernel judges like any other. Nothing
//! here listens or runs until someone asks for it.

mod access;
mod console;
mod enrol;
mod listen;
mod pages;
mod routes;
mod settings;
mod sign;
mod webhook;

pub use console::Console;
pub use settings::{Settings, SettingsError};
pub use webhook::{Form, Webhook, WebhookError};
