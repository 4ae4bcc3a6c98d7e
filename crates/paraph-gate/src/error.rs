//! What can go wrong in a gate. Each message names the cause and the way out.

use std::io;
use std::path::{Path, PathBuf};

use paraph_core::{JsonError, Printable};
use paraph_effects::ContextError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] paraph_client::Error),
    #[error(transparent)]
    Context(#[from] ContextError),
    #[error("cannot read the input: {0}")]
    Input(io::Error),
    #[error("the input is larger than the limit of {} MiB", crate::input::BYTES >> 20)]
    TooLarge,
    #[error("the arguments have more than the limit of {} keys and values", crate::input::VALUES)]
    TooManyValues,
    #[error("the input cannot be used: {}", Printable(.0))]
    Payload(#[from] JsonError),
    #[error("the input has no `{0}`")]
    Missing(&'static str),
    #[error("paraph does not know the event `{}`", Printable(.0))]
    UnknownEvent(String),
    #[error("{}: {cause}", Printable(.path.display()))]
    File { path: PathBuf, cause: io::Error },
    #[error("{} was left as it is, since {}; mend it and try again", Printable(.path.display()), Printable(.cause))]
    Settings { path: PathBuf, cause: String },
    #[error("there is no `~` to find the host's settings in; set HOME")]
    NoUserHome,
    #[error("a hook's command must be UTF-8, and {} is not", Printable(.0.display()))]
    NotText(PathBuf),
    #[error("cannot start the MCP server `{}`: {cause}", Printable(.program))]
    ServerStart { program: String, cause: io::Error },
    #[error("cannot use the upstream server: {}", Printable(.0))]
    Upstream(String),
    #[error("`{}` cannot name a server: use letters, digits, `-`, `_` and `.`, and not `host`", Printable(.0))]
    ServerName(String),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Payload(error.into())
    }
}
