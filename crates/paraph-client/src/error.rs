//! What can go wrong on the caller's side. Each message names the cause and the way out.

use std::io;
use std::path::{Path, PathBuf};

use paraph_audit::ReceiptError;
use paraph_core::{Answer, EntryError, EntryId, Fault, Name, Printable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request other than an action was denied. An action's denial is an [`Answer`].
    #[error("{}", .0.reason)]
    Denied(Box<Answer>),
    #[error(transparent)]
    Fault(Fault),
    #[error(
        "the kernel does not accept the key of {0}: it was rotated, never enrolled, or is for another log"
    )]
    UnknownKey(Name),
    #[error(
        "the answer was lost, and the request is in the log as entry {0}; see `paraph show {0}`"
    )]
    Duplicate(EntryId),
    #[error("there is no entry {0} that you may read; `paraph log` lists them")]
    NoEntry(EntryId),
    #[error("cannot reach the kernel at {address}: {}", Printable(.cause))]
    Unreachable { address: String, cause: io::Error },
    #[error("the kernel's reply cannot be trusted: {}", Printable(.0))]
    BadReply(String),
    #[error("this kernel has been closed; open it again")]
    Closed,
    #[error(
        "a forked process shares its parent's kernel only through a home, and only while the parent has that open"
    )]
    Forked,
    #[error("there is a key at {} already; choose another name", Printable(.0.display()))]
    KeyExists(PathBuf),
    #[error("the kernel did not start: {0}")]
    NotStarted(String),
    #[error("`{}` cannot be a kernel's address: {why}", Printable(.url))]
    BadUrl { url: String, why: &'static str },
    #[error(transparent)]
    Trust(#[from] paraph_outbound::TrustError),
    #[error("{}: {cause}", Printable(.path.display()))]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not {what}: {}", Printable(.path.display()), Printable(.cause))]
    BadFile { path: PathBuf, what: &'static str, cause: String },
    #[error("there is no key for {name} in {}; `paraph id add` makes one, and `paraph id join` gets one for a kernel elsewhere", Printable(.home.display()))]
    NoKey { name: Name, home: PathBuf },
    #[error("there is no folder for paraph's home; set PARAPH_HOME")]
    NoHome,
    #[error("{} cannot be paraph's home: {why}; set PARAPH_HOME to a new folder", Printable(.path.display()))]
    BadHome { path: PathBuf, why: String },
    #[error(
        "the key of {0} has a passphrase; run this on a terminal, or set PARAPH_PASSPHRASE_FILE"
    )]
    NoPassphrase(Name),
    #[error("no passphrase was entered, so nothing was done")]
    PassphraseRefused,
    #[error("that is not the passphrase of {0}")]
    WrongPassphrase(Name),
}

impl Error {
    /// For `map_err`.
    pub fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }

    /// Whether a request that ended so may yet have taken effect.
    pub fn may_have_been_logged(&self) -> bool {
        use io::ErrorKind::{ConnectionRefused, NotConnected, NotFound};
        match self {
            Self::Unreachable { cause, .. } => {
                !matches!(cause.kind(), ConnectionRefused | NotConnected | NotFound)
            }
            other => matches!(
                other,
                Self::Duplicate(_) | Self::BadReply(_) | Self::Fault(Fault::Unavailable(_))
            ),
        }
    }

    /// Whether the kernel may well answer if it is asked again later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Fault(Fault::Unavailable(_)))
    }

    /// Whether the kernel said no, rather than something having failed.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Fault(Fault::Denied(_)))
    }
}

impl From<ReceiptError> for Error {
    fn from(error: ReceiptError) -> Self {
        Self::BadReply(format!("its receipt fails: {error}"))
    }
}

impl From<EntryError> for Error {
    fn from(error: EntryError) -> Self {
        Self::BadReply(format!("an entry fails: {error}"))
    }
}
