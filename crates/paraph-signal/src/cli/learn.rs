//! The `learn` commands.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::inbox::InboxFlag;
use super::{Home, output};
use crate::Missing;
use crate::error::Result;
use crate::inbox::Inbox;
use crate::learn::{CommandExtractor, LearnStore, Observation, Scope};

#[derive(Subcommand)]
pub enum Learn {
    /// Note what a signal in the inbox asserts
    Observe {
        /// The signal, as `inbox` lists it
        #[arg(long, value_name = "ID")]
        envelope_id: String,
        #[command(flatten)]
        extractor: ExtractorFlags,
        #[command(flatten)]
        place: Place,
    },
    /// List the observations that stand, oldest first
    List {
        /// Also those disputed, withdrawn or superseded
        #[arg(long)]
        history: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Put your own words in place of an observation
    Correct {
        #[command(flatten)]
        review: Review,
        /// What is right
        #[arg(long, value_name = "TEXT")]
        claim: String,
    },
    /// Mark an observation as disputed
    Dispute(Review),
    /// Mark an observation as withdrawn
    Withdraw(Review),
    /// Condense observations into new ones, credited to all their senders
    Summarize {
        /// Their ids, as `learn list` shows them
        #[arg(required = true)]
        observation: Vec<String>,
        #[command(flatten)]
        extractor: ExtractorFlags,
        #[command(flatten)]
        place: Place,
    },
    /// Always refused: an observation never becomes a fact
    Promote(Review),
}

#[derive(Args)]
pub struct ExtractorFlags {
    /// A command that reads the text and prints a list such as [{"claim": "..."}]
    #[arg(long, value_name = "COMMAND")]
    extractor: String,
    /// Change this to have objects read again [default: the command]
    #[arg(long, value_name = "TEXT")]
    extractor_version: Option<String>,
}

#[derive(Args)]
pub struct Review {
    /// Its id, as `learn list` shows it
    observation: String,
    /// Who says so [default: the recipient]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Place {
    /// The project that the observations belong to
    #[arg(long, value_name = "ID", default_value = "default")]
    project: String,
    /// The sidecar's own database [default: yours in the home]
    #[arg(long, value_name = "FILE", requires_all = ["recipient", "inbox"])]
    store: Option<PathBuf>,
    /// Whose observations they are [default: yours]
    #[arg(long, value_name = "NAME")]
    recipient: Option<String>,
    #[command(flatten)]
    inbox: InboxFlag,
}

impl Learn {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        match self {
            Self::Observe { envelope_id, extractor, place } => {
                place.work(home, Missing::Create, |store, scope, inbox| {
                    store.observe(scope, inbox, &envelope_id, &extractor.open()?)
                })
            }
            Self::List { history, place } => {
                place.work(home, Missing::Refuse, |store, scope, _| {
                    if history { store.history(scope) } else { store.current(scope) }
                })
            }
            Self::Correct { review, claim } => {
                review.work(home, |store, scope, id, by| store.correct(scope, id, &claim, by))
            }
            Self::Dispute(review) => review.work(home, LearnStore::dispute),
            Self::Withdraw(review) => review.work(home, LearnStore::withdraw),
            Self::Summarize { observation, extractor, place } => {
                place.work(home, Missing::Refuse, |store, scope, _| {
                    store.summarize(scope, &observation, &extractor.open()?, false)
                })
            }
            Self::Promote(review) => LearnStore::promote(&review.observation).map(drop),
        }
    }
}

impl ExtractorFlags {
    fn open(&self) -> Result<CommandExtractor> {
        CommandExtractor::new(
            &self.extractor,
            self.extractor_version.as_ref().unwrap_or(&self.extractor),
        )
    }
}

impl Review {
    fn work(
        self,
        home: &dyn Home,
        review: impl FnOnce(&mut LearnStore, &Scope, &str, &str) -> Result<Observation>,
    ) -> Result<()> {
        self.place.work(home, Missing::Refuse, |store, scope, _| {
            let by = self.by.as_ref().unwrap_or(&scope.recipient);
            Ok(vec![review(store, scope, &self.observation, by)?])
        })
    }
}

impl Place {
    /// Opens the stores, and prints the observations that the work returns.
    fn work(
        self,
        home: &dyn Home,
        missing: Missing,
        work: impl FnOnce(&mut LearnStore, &Scope, &Inbox) -> Result<Vec<Observation>>,
    ) -> Result<()> {
        let recipient = self.recipient.map_or_else(|| home.name(), Ok)?;
        let inbox = self.inbox.open(home)?;
        let mut store = match self.store {
            Some(path) => LearnStore::open(&path, missing)?,
            None => {
                LearnStore::open(&home.folder(&home.name()?)?.join("learn.db"), Missing::Create)?
            }
        };
        let observations =
            work(&mut store, &Scope { recipient, project_id: self.project }, &inbox)?;
        let kept = inbox.digests()?;
        output::sorted(Vec::from_iter(
            observations.iter().map(|observation| observation.report(&kept)),
        ))
    }
}
