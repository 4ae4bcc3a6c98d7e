//! `audit`: decides a whole log again, the home's or an export's.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use paraph::describe::clause;
use paraph::{AuditError, AuditReport, Checkpoint, Export, Home, VerifierKey};
use paraph_audit::Unreadable;
use paraph_witness::{Outsiders, Roots, Timestamps};
use serde::Serialize;
use serde_json::json;

use super::outsiders::await_witnesses;
use super::session::{Format, Session, local_home};
use super::trust::{Attested, Trust};
use super::{Exit, FAILED, output, progress};

/// Decide every request in the log again, and compare
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph audit
  paraph audit public/ --key \"$KEY\" --checkpoint monday.checkpoint")]
pub struct AuditArgs {
    /// An export [default: this home's own log]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct AuditView<'a> {
    passed: bool,
    #[serde(flatten)]
    report: &'a AuditReport,
    #[serde(flatten)]
    attested: &'a Attested,
}

pub fn run(AuditArgs { folder, trust, format }: AuditArgs) -> Exit {
    let key = trust.key()?;
    let (mut kept, mut attested) = (trust.kept(&key)?, Attested::default());
    let export = folder.as_deref().map(|folder| Export::open(folder, &key)).transpose()?;
    if trust.wants_witnesses() {
        let cosigned = match &export {
            Some(export) => export.checkpoint().clone(),
            None => await_witnesses(&Session::default(), &key)?
                .context("the audit failed: no witness has cosigned the newest entries")?,
        };
        attested.witnesses = trust.witnesses(&cosigned).context("the audit failed")?;
        kept.push(cosigned);
    }
    if let Some(roots) = trust.roots()? {
        let timestamps = folder.as_deref().map_or_else(
            || Home::locate().map(|home| Outsiders::of(&home).timestamps()),
            |folder| Ok(Timestamps::within(folder)),
        )?;
        kept.extend(stamped(&timestamps, &roots, &key, &mut attested).context("the audit failed")?);
    }

    let audited = match &export {
        Some(export) => export.audit(&kept, progress::bar()),
        None => paraph::audit_home(&local_home()?, &key, &kept, progress::bar()),
    };
    let (report, headline) = match audited {
        Ok(report) => {
            let which = match report.erased {
                0 => format!("all {} entries were", report.entries),
                _ => "every entry that the owner has not erased was".to_owned(),
            };
            (report, format!("The audit passed: {which} decided again, with the same result."))
        }
        Err(paraph::Error::Audit(error)) => match &error {
            AuditError::Incomplete { report, .. } => {
                (*report.clone(), format!("The audit is NOT a full pass: {error}."))
            }
            AuditError::Entry { entry, .. } | AuditError::Unreadable(Unreadable { entry, .. }) => {
                note!("the audit failed: {error}");
                let error = error.to_string();
                output::json_error(&json!({"passed": false, "entry": entry, "error": error}));
                return Ok(FAILED);
            }
            _ => return Err(paraph::Error::Audit(error).into()),
        },
        Err(error) => return Err(error.into()),
    };
    let passed = report.withheld == 0;
    format.done(
        &AuditView { passed, report: &report, attested: &attested },
        format!("{headline}{}\n{}", attested.words(), counts(&report)),
    )?;
    Ok(if passed { 0 } else { FAILED })
}

fn counts(report: &AuditReport) -> String {
    let some = |count: u64| Some(count).filter(|count| *count > 0);
    let AuditReport { first, last, allowed, held, denied, approvals, waivers, .. } = report;
    [
        format!("  period     {first} to {last}"),
        format!(
            "  entries    {} decided again, {} erased{}",
            report.decided_again,
            report.erased,
            clause(", and missing or withheld: ", some(report.withheld))
        ),
        format!(
            "  decisions  {allowed} allowed, {held} held, {denied} denied{}",
            clause(
                ", and more denials that were only counted: ",
                some(report.denials_only_counted)
            )
        ),
        format!(
            "  approvals  {approvals}, of which {} by passkey and {waivers} with a waiver",
            report.approvals_by_passkey
        ),
        format!(
            "  outcomes   {} signed by a hub, {} self-reported, {} unknown",
            report.outcomes_by_hub, report.outcomes_self_reported, report.outcomes_unknown
        ),
    ]
    .join("\n")
}

/// Checks every timestamp, and gives their checkpoints for the log to be held to.
fn stamped(
    timestamps: &Timestamps,
    roots: &Roots,
    key: &VerifierKey,
    attested: &mut Attested,
) -> Result<Vec<Checkpoint>> {
    let check = |size| {
        let (note, reply) = timestamps.read(size)?;
        let bad =
            |why: &dyn std::fmt::Display| anyhow!("the timestamp of {size} entries is bad: {why}");
        let checkpoint = Checkpoint::open(&note, key).map_err(|why| bad(&why))?;
        attested
            .stamped(&checkpoint, roots.verify(&reply, note.as_bytes()).map_err(|why| bad(&why))?);
        Ok(checkpoint)
    };
    let checkpoints = timestamps.sizes().into_iter().map(check).collect::<Result<Vec<_>>>()?;
    Some(checkpoints)
        .filter(|checkpoints| !checkpoints.is_empty())
        .context("the log has no timestamp")
}
