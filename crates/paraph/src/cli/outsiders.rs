//! What the home's witnesses and timestamp authority have signed, for the commands that tell of it.

use std::time::Instant;

use anyhow::Result;
use paraph::{Checkpoint, Home, Name, Printable, VerifierKey};
use paraph_witness::{Listed, Outsiders, Remote};

use super::doctor::{Finding, Level};
use super::session::{Session, local_home, set_up};

/// A round of the kernel's, and a witness that is slow to answer it.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// Gives the home's witnesses a moment to cosign all that the log now has. `None` if it has no
/// witnesses, or none has.
pub fn await_witnesses(session: &Session, key: &VerifierKey) -> Result<Option<Checkpoint>> {
    let home = Home::locate()?;
    let outsiders = Outsiders::of(&home);
    let witnesses = outsiders.listed()?.witnesses;
    if witnesses.is_empty() || paraph::log_key(&home).ok().as_ref() != Some(key) {
        return Ok(None);
    }
    let (size, started) = (paraph::published(&home, key)?.size(), Instant::now());
    let mut can_come = None;
    loop {
        let newest = cosigned(&outsiders, key).filter(|newest| newest.size() >= size);
        let absent: Vec<_> = witnesses
            .iter()
            .filter(|witness| {
                newest.as_ref().is_none_or(|newest| witness.key.cosigned(newest).is_err())
            })
            .collect();
        // It is the kernel that asks them, so there is no waiting for one that cannot start.
        if absent.is_empty()
            || started.elapsed() > PATIENCE
            || !*can_come.get_or_insert_with(|| {
                session.client(&Name::OWNER).is_ok_and(|client| client.status().is_ok())
            })
        {
            for witness in absent {
                note!(
                    "the witness {} has not cosigned the newest entries; `paraph doctor` tells more",
                    Printable(witness.key.name())
                );
            }
            return Ok(newest);
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// For `doctor`.
pub fn findings(home: &Home, key: &VerifierKey) -> Vec<Finding> {
    let outsiders = Outsiders::of(home);
    let listed = match outsiders.listed() {
        Ok(listed) => listed,
        Err(error) => return vec![Level::Fail.says(error)],
    };
    let newest = await_witnesses(&Session::default(), key).ok().flatten();
    let said = std::fs::read_to_string(home.kernel_output()).unwrap_or_default();
    let last_word = |about: &str| {
        said.lines()
            .filter_map(|line| serde_json::from_str::<paraph::Notice>(line).ok())
            .rfind(|notice| notice.message.contains(about))
            .map(|notice| Printable(notice.message).to_string())
    };
    let of_witness = |Remote { key, .. }: &Remote| match newest
        .as_ref()
        .filter(|newest| key.cosigned(newest).is_ok())
    {
        Some(newest) => Level::Ok.says(format!(
            "the witness {} has cosigned all {} entries",
            Printable(key.name()),
            newest.size()
        )),
        None => Level::Warn.says(
            last_word(&format!("witness {} ", key.name()))
                .unwrap_or_else(|| format!("the witness {} is behind", Printable(key.name()))),
        ),
    };
    let of_authority = |_| {
        let size = outsiders.timestamps().sizes().pop().unwrap_or(0);
        Level::Ok.says(format!(
            "the first {size} entries are timestamped{}",
            paraph::describe::clause(
                "; at some time since the start, ",
                last_word("not timestamped")
            )
        ))
    };
    listed
        .witnesses
        .iter()
        .map(of_witness)
        .chain(listed.authority.iter().map(of_authority))
        .collect()
}

pub fn listed() -> Result<(Outsiders, Listed)> {
    let home = local_home()?;
    set_up(&home)?;
    let outsiders = Outsiders::of(&home);
    let listed = outsiders.listed()?;
    Ok((outsiders, listed))
}

pub fn cosigned(outsiders: &Outsiders, key: &VerifierKey) -> Option<Checkpoint> {
    Checkpoint::open(&outsiders.cosigned()?, key).ok()
}
