//! The host's extractor, and the bounds on what it may propose.

use std::io::{self, Seek, Write};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::Scope;
use crate::error::{Code, Result, ensure};
use crate::json;
use crate::program::Program;
use crate::resolve::Limits;
use crate::time::Time;

const INVALID: Code = Code::LearnExtractorInvalid;
const MAX_PROPOSALS: usize = 32;
const MAX_CLAIM: usize = 8192;
const MAX_LOCATOR: usize = 1024;
const MAX_EVIDENCE_IDS: usize = 64;
const COMMAND_LIMITS: Limits = Limits { timeout: Duration::from_secs(120), max_bytes: 4 << 20 };

/// An extractor does not get to judge its own output.
const DROPPED: [&str; 4] = ["assessment", "confidence", "independence", "supported"];

/// Reads an object and proposes the claims that it makes.
pub trait Extractor {
    /// Results are reused until this changes.
    fn version(&self) -> &str;

    /// A JSON list of objects, each with a `claim` and optionally `source_date`, `review_after`,
    /// `passage_locator`, `original_evidence_ids` and `supersedes`.
    fn extract(&self, source: Source) -> Result<Value>;
}

/// What an extractor is shown. The sender is left out, so that a name cannot sway it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub bytes: &'a [u8],
    pub scope: &'a Scope,
    /// `None` for a summary, whose bytes are its parents' claims, one a line.
    pub envelope_id: Option<&'a str>,
}

/// A command that reads the object on its standard input and prints the proposals.
pub struct CommandExtractor {
    program: Program,
    version: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Proposal {
    pub claim: String,
    #[serde(default, deserialize_with = "date_or_time")]
    pub source_date: Option<Time>,
    #[serde(default, deserialize_with = "date_or_time")]
    pub review_after: Option<Time>,
    pub passage_locator: Option<String>,
    #[serde(default)]
    pub original_evidence_ids: Vec<String>,
    pub supersedes: Option<String>,
}

impl CommandExtractor {
    pub fn new(command_line: &str, version: &str) -> Result<Self> {
        let program = Program::parse(command_line).ok_or_else(|| {
            INVALID.because("the extractor command is empty or has an open quote")
        })?;
        Ok(Self { program, version: version.into() })
    }
}

impl Extractor for CommandExtractor {
    fn version(&self) -> &str {
        &self.version
    }

    fn extract(&self, source: Source) -> Result<Value> {
        // A nameless file, not a pipe, so that a command that does not read cannot block us.
        let stage = || -> io::Result<_> {
            let mut input = tempfile::tempfile()?;
            input.write_all(source.bytes)?;
            input.rewind().map(|()| input)
        };
        let input = stage().map_err(|error| Code::Local.because(error))?;
        let output =
            self.program.output(None, input.into(), COMMAND_LIMITS).map_err(|failure| {
                INVALID.because(format!("the extractor {:?} {failure}", self.program.name()))
            })?;
        json::parse(&output)
    }
}

impl Proposal {
    pub(super) fn check(&self) -> Result<()> {
        let within = |text: &str, max| text.chars().count() <= max;
        ensure!(
            !self.claim.trim().is_empty() && within(&self.claim, MAX_CLAIM),
            INVALID,
            "a claim needs 1 to {MAX_CLAIM} characters"
        );
        let mut references = self.passage_locator.iter().chain(&self.original_evidence_ids);
        ensure!(
            self.original_evidence_ids.len() <= MAX_EVIDENCE_IDS
                && references.all(|reference| within(reference, MAX_LOCATOR)),
            INVALID,
            "a claim may cite {MAX_EVIDENCE_IDS} ids and a passage, of {MAX_LOCATOR} characters each"
        );
        Ok(())
    }
}

pub(super) fn run(extractor: &dyn Extractor, source: Source) -> Result<Vec<Proposal>> {
    let Value::Array(items) = extractor.extract(source).map_err(|error| error.recode(INVALID))?
    else {
        return Err(INVALID.because(r#"an extractor returns a list, such as [{"claim": "..."}]"#));
    };
    ensure!(items.len() <= MAX_PROPOSALS, INVALID, "more than {MAX_PROPOSALS} proposals");
    let parse = |item| {
        let mut members: Map<_, _> = json::shape(item, INVALID)?;
        members.retain(|name, _| !DROPPED.contains(&name.as_str()));
        let proposal: Proposal = json::shape(members.into(), INVALID)?;
        proposal.check().map(|()| proposal)
    };
    items.into_iter().map(parse).collect()
}

/// A date stands for its first moment in UTC.
fn date_or_time<'de, D: Deserializer<'de>>(member: D) -> Result<Option<Time>, D::Error> {
    let parse =
        |text: String| format!("{text}T00:00:00Z").parse().or_else(|_| text.parse::<Time>());
    Option::deserialize(member)?.map(parse).transpose().map_err(de::Error::custom)
}
