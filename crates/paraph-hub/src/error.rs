//! Why a command did not run, or could not be seen through.

use std::io;
use std::path::PathBuf;

use paraph_core::{Decision, EntryId, Invalid, Name, Printable};
use paraph_effects::ContextError;

pub(crate) type Refusal = (Decision, Option<EntryId>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel said no. The reason is safe to print.
    #[error("{reason}{}", .entry.map(|entry| format!(" (entry {entry})")).unwrap_or_default())]
    Denied { entry: Option<EntryId>, reason: String },
    #[error(
        "still held as entry {entry}; after `paraph approve {entry}`, run the same command again"
    )]
    StillHeld { entry: EntryId },
    #[error("still held as entry {entry}; {hub} runs it as soon as it is approved")]
    HeldForHub { hub: Name, entry: EntryId },
    #[error("{0} cannot be a workspace; start the hub in a project's folder")]
    NoWorkspace(paraph_core::AbsPath),
    #[error(
        "{hub} has not been heard from; run `paraph hub serve` there, and see `paraph hub list`"
    )]
    HubAbsent { hub: Name },
    #[error(
        "{hub} fell silent; the outcome of entry {entry} is unknown, and it will not run again"
    )]
    HubLost { hub: Name, entry: EntryId },
    #[error("cannot follow entry {entry}, which may have run: {cause}")]
    CutOff { entry: EntryId, cause: Box<paraph_client::Error> },
    #[error("the output that arrived is not what the hub signed for entry {entry}")]
    OutputAltered { entry: EntryId },
    #[error("entry {entry} has run, but its output could not be written: {cause}")]
    OutputLost { entry: EntryId, cause: io::Error },
    #[error("the command {ending}, but that could not be recorded for entry {entry}: {cause}")]
    Unreported { entry: EntryId, ending: String, cause: Box<paraph_client::Error> },
    /// From the hub outside this sandbox. It is safe to print.
    #[error("{message}")]
    Outside { message: String, refusal: Option<Refusal> },
    #[error(transparent)]
    Kernel(#[from] paraph_client::Error),
    #[error("cannot confine the command here: {what}. {way_out}")]
    Unenforceable { what: String, way_out: &'static str },
    #[error("could not confine the command: {}", Printable(.0))]
    Confine(String),
    #[error("there is no command to run; write it after `--`")]
    NoCommand,
    #[error("there is no toolchain named {name}; see `paraph hub toolchains`, or write {}", .path.display())]
    NoToolchain { name: Name, path: PathBuf },
    #[error("{} is not a toolchain manifest: {reason}", .path.display())]
    Manifest { path: PathBuf, reason: String },
    #[error("the {toolchain} toolchain cannot run this: {}", Printable(.reason))]
    Misfit { toolchain: Name, reason: String },
    #[error("cannot read the secret {name} from {path}: {cause}")]
    Secret { name: String, path: String, cause: io::Error },
    #[error("cannot publish port {port}: {cause}; choose another with --publish OUTSIDE:INSIDE")]
    Publish { port: u16, cause: io::Error },
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Context(#[from] ContextError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// `None` if something failed. Otherwise the answer was no, or not yet, in this entry.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Denied { entry, .. } => Some((Decision::Deny, *entry)),
            Self::StillHeld { entry } | Self::HeldForHub { entry, .. } => {
                Some((Decision::Hold, Some(*entry)))
            }
            Self::Outside { refusal, .. } => *refusal,
            Self::Kernel(error) if error.is_denial() => Some((Decision::Deny, None)),
            _ => None,
        }
    }
}
