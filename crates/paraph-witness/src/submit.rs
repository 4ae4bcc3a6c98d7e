//! The log's side of `add-checkpoint`.

use std::time::Duration;

use paraph_core::describe::clip;
use paraph_tlog::{Checkpoint, ConsistencyProof};

use crate::{Log, Remote};

/// A kernel that is starting waits this long for a witness, and a hook waits for that kernel.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A witness has seen something of this log that the log does not have.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Alarm(pub(crate) String);

pub(crate) enum Failure {
    Alarm(Alarm),
    /// The witness has a newer checkpoint of this log already.
    Overtaken,
    /// It says nothing of the log, and may pass.
    Other(String),
}

/// Gives the witness's cosignature line. `known` is the size that it last cosigned, as far as we
/// know; it tells us if that is wrong.
pub(crate) fn submit(
    witness: &Remote,
    log: &dyn Log,
    checkpoint: &Checkpoint,
    mut known: u64,
) -> Result<String, Failure> {
    let (name, size) = (witness.key.name(), checkpoint.size());
    let alarm = |what: String| Err(Failure::Alarm(Alarm(format!("the witness {name} {what}"))));
    for _ in 0..3 {
        let hashes = if known == 0 { Some(vec![]) } else { log.prove(known, size) };
        let hashes =
            hashes.ok_or_else(|| Failure::Other(format!("there is no proof from size {known}")))?;
        let body =
            ConsistencyProof { old: known, hashes, checkpoint: checkpoint.note().to_owned() }
                .to_string();
        let url = format!("{}/add-checkpoint", witness.url.trim_end_matches('/'));
        let (status, reply) =
            paraph_outbound::post(&url, "text/plain; charset=utf-8", body.as_bytes(), TIMEOUT)
                .map_err(Failure::Other)?;
        let reply = String::from_utf8_lossy(&reply);
        match (status, reply.trim().parse::<u64>()) {
            (200, _) => {
                let found = witness.key.cosignature(checkpoint, &reply);
                return found.map(|(line, _)| format!("{line}\n")).map_err(|_| {
                    Failure::Other(
                        "its reply is not cosigned by the key that is listed for it".to_owned(),
                    )
                });
            }
            (409, Ok(theirs)) if theirs > size => {
                // Another kernel of this log may have been there since the checkpoint was taken.
                let newest = log.checkpoint().map(|newest| newest.size());
                let size = newest.filter(|newest| *newest < theirs).ok_or(Failure::Overtaken)?;
                return alarm(format!(
                    "has cosigned {theirs} entries of this log, which now has {size}: the home was rolled back"
                ));
            }
            (409, Ok(theirs)) if theirs != known => known = theirs,
            (409 | 422, _) if known > 0 => {
                return alarm(format!(
                    "has cosigned {known} entries that are not this log's first {known}: the log has forked"
                ));
            }
            (404, _) => return Err(Failure::Other(
                "it does not know this log; its operator needs the key that `paraph status` prints"
                    .to_owned(),
            )),
            _ => {
                return Err(Failure::Other(format!(
                    "it answered {status}: {}",
                    clip(reply.trim(), 200)
                )));
            }
        }
    }
    Err(Failure::Other("it keeps giving another size".to_owned()))
}
