//! A witness for any C2SP log: it cosigns a checkpoint only if that extends the last one it did.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use paraph_client::{Error, Version, write_private};
use paraph_core::{Digest, SecretKey, Time};
use paraph_tlog::{
    Checkpoint, ConsistencyProof, Cosigner, NoteError, Tree, VerifierKey, WitnessKey,
    check_consistency,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Of one log. One is proof enough, and its key can make any number.
const MOST_FORKS: usize = 100;

pub struct Witness {
    folder: PathBuf,
    cosigner: Cosigner,
    /// By origin, a log's keys, and a lock that is held from reading its newest checkpoint to
    /// storing the next.
    logs: BTreeMap<String, (Vec<VerifierKey>, Mutex<()>)>,
    _lock: File,
}

/// Why a checkpoint is not cosigned.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the body is not an old size, a proof and a checkpoint")]
    Malformed,
    #[error("this witness does not know that log")]
    UnknownLog,
    #[error("the checkpoint is not signed by that log's key")]
    NotSigned,
    /// The size that it has. The protocol makes this the whole reply.
    #[error("{0}")]
    OtherSize(u64),
    #[error("the checkpoint does not extend the one that this witness has cosigned")]
    Inconsistent,
    #[error("this witness cannot keep its record: {0}")]
    Store(#[from] Error),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    version: Version,
    name: String,
    secret: String,
}

impl Witness {
    /// Makes the folder and a key named `name` on first use.
    pub fn open(folder: &Path, name: &str, keys: Vec<VerifierKey>) -> Result<Self, Error> {
        let path = folder.join("witness.key");
        let bad = |cause: &dyn std::fmt::Display| Error::BadFile {
            path: path.clone(),
            what: "a witness's key",
            cause: cause.to_string(),
        };
        if !path.exists() {
            Cosigner::new(name, [1; 32])
                .verifier()
                .to_string()
                .parse::<WitnessKey>()
                .map_err(|_| bad(&"a name has no space or `+`"))?;
            let file = KeyFile {
                version: Version,
                name: name.to_owned(),
                secret: SecretKey::random().reveal(),
            };
            write_private(&path, &serde_json::to_vec_pretty(&file).unwrap_or_default(), false)?;
        }
        let lock = File::open(&path).map_err(Error::file(&path))?;
        lock.try_lock().map_err(|_| {
            Error::file(folder)(std::io::Error::other("another witness is using this folder"))
        })?;
        let file: KeyFile =
            serde_json::from_reader(std::io::BufReader::new(&lock)).map_err(|error| bad(&error))?;
        let secret: SecretKey = file.secret.parse().map_err(|error| bad(&error))?;
        let mut logs = BTreeMap::<_, (Vec<_>, _)>::new();
        for key in keys {
            logs.entry(key.name().to_owned()).or_default().0.push(key);
        }
        Ok(Self {
            folder: folder.to_owned(),
            cosigner: Cosigner::new(&file.name, *secret.seed()),
            logs,
            _lock: lock,
        })
    }

    pub fn key(&self) -> &WitnessKey {
        self.cosigner.verifier()
    }

    /// Gives a cosignature line, once the checkpoint is on disk.
    pub fn add_checkpoint(&self, body: &str) -> Result<String, Refusal> {
        let request: ConsistencyProof = body.parse().map_err(|_| Refusal::Malformed)?;
        let origin = request.checkpoint.split('\n').next().unwrap_or_default();
        let (keys, turn) = self.logs.get(origin).ok_or(Refusal::UnknownLog)?;
        let checkpoint = open_with_any(&request.checkpoint, keys).map_err(|error| {
            if error == NoteError::Malformed { Refusal::Malformed } else { Refusal::NotSigned }
        })?;
        if request.old > checkpoint.size() {
            return Err(Refusal::Malformed);
        }

        let _turn = turn.lock();
        let folder = self.folder.join("logs").join(Digest::of(origin).to_string());
        let newest = self.newest(&folder.join("checkpoint"), keys)?;
        let (size, root) = newest.as_ref().map_or((0, Tree::default().root()), Checkpoint::tree);
        // Two signed roots for one size prove a fork by themselves, whatever else was sent.
        let is_twin = checkpoint.size() == size && checkpoint.root() != root;
        let extends = if is_twin {
            false
        } else if size == 0 {
            request.hashes.is_empty()
        } else {
            check_consistency((size, root), checkpoint.tree(), &request.hashes).is_ok()
        };
        if let Some(newest) = newest.filter(|_| is_twin || (request.old == size && !extends)) {
            keep_fork(&folder.join("forks"), &newest, &checkpoint, body)?;
        }
        if request.old != size {
            return Err(Refusal::OtherSize(size));
        }
        if !extends {
            return Err(Refusal::Inconsistent);
        }
        if checkpoint.size() > size {
            write_private(&folder.join("checkpoint"), checkpoint.note().as_bytes(), true)?;
        }
        Ok(self.cosigner.cosign(&checkpoint, Time::from(SystemTime::now()).0 / 1000))
    }

    /// A record that cannot be read is never taken for none.
    fn newest(&self, path: &Path, keys: &[VerifierKey]) -> Result<Option<Checkpoint>, Error> {
        let note = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::file(path))?,
        };
        open_with_any(&note, keys).map(Some).map_err(|cause| Error::BadFile {
            path: path.to_owned(),
            what: "this log's checkpoint",
            cause: cause.to_string(),
        })
    }
}

/// A log that changes its key has several for a while. A bad signature by any spoils the note.
fn open_with_any(note: &str, keys: &[VerifierKey]) -> Result<Checkpoint, NoteError> {
    let mut opened = Err(NoteError::OtherKey);
    for key in keys {
        match Checkpoint::open(note, key) {
            Err(NoteError::OtherKey) => {}
            signed => opened = Ok(signed?),
        }
    }
    opened
}

/// A bad proof shows less than a twin, and anyone can send one; so twins are counted apart.
fn keep_fork(
    forks: &Path,
    cosigned: &Checkpoint,
    offered: &Checkpoint,
    request: &str,
) -> Result<(), Error> {
    let kind = if offered.size() == cosigned.size() { "twin" } else { "unproven" };
    let kept = fs::read_dir(forks)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|fork| fork.file_name().to_string_lossy().starts_with(kind));
    if kept.count() < MOST_FORKS {
        let folder =
            forks.join(format!("{kind}-{}-{}", offered.size(), Digest(offered.root().0).short()));
        write_private(&folder.join("cosigned"), cosigned.note().as_bytes(), true)?;
        write_private(&folder.join("offered"), request.as_bytes(), true)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use paraph_tlog::{NoteSigner, leaf_hash};

    use super::*;

    #[test]
    fn it_cosigns_what_extends_and_keeps_proof_of_what_does_not() {
        let (folder, log) =
            (tempfile::TempDir::new().unwrap(), NoteSigner::new("example.org/log", [1; 32]));
        let open = || Witness::open(folder.path(), "witness", vec![log.verifier().clone()]);
        let request = |signer: &NoteSigner, old: u64, leaves: &str| {
            let (hashes, mut tree): (Vec<_>, _) =
                (leaves.bytes().map(|leaf| leaf_hash(&[leaf])).collect(), Tree::default());
            hashes.iter().for_each(|hash| tree.push(*hash));
            let proof = tree
                .prove_consistency(old, tree.size(), &|_| Some(hashes.clone()))
                .unwrap_or_default();
            ConsistencyProof {
                old,
                hashes: proof,
                checkpoint: Checkpoint::sign(&tree, signer).note().to_owned(),
            }
            .to_string()
        };
        let witness = open().unwrap();
        assert!(open().is_err());
        witness.add_checkpoint(&request(&log, 0, "abc")).unwrap();
        let key = witness.key().clone();
        drop(witness);

        let witness = open().unwrap();
        let refusal = |body: &str| format!("{:?}", witness.add_checkpoint(body).unwrap_err());
        assert_eq!(refusal(&request(&log, 0, "abcd")), "OtherSize(3)");
        assert_eq!(refusal(&request(&log, 0, "ab")), "OtherSize(3)");
        assert_eq!(refusal(&request(&log, 3, "ab")), "Malformed");
        assert_eq!(refusal(&request(&log, 3, "abX")), "Inconsistent");
        assert_eq!(refusal(&request(&log, 0, "abX")), "OtherSize(3)");
        assert_eq!(refusal(&request(&log, 3, "abXd")), "Inconsistent");
        assert_eq!(
            refusal(&request(&NoteSigner::new("example.org/log", [2; 32]), 3, "abcd")),
            "NotSigned"
        );
        assert_eq!(refusal(&request(&NoteSigner::new("other", [1; 32]), 0, "a")), "UnknownLog");
        let forks = folder
            .path()
            .join("logs")
            .join(Digest::of("example.org/log").to_string())
            .join("forks");
        assert_eq!(fs::read_dir(forks).unwrap().count(), 2);

        let grown = request(&log, 3, "abcde");
        let checkpoint = Checkpoint::open(
            &grown.parse::<ConsistencyProof>().unwrap().checkpoint,
            log.verifier(),
        )
        .unwrap();
        key.cosignature(&checkpoint, &witness.add_checkpoint(&grown).unwrap()).unwrap();
        drop(witness);

        let next = NoteSigner::new("example.org/log", [2; 32]);
        let keys = vec![log.verifier().clone(), next.verifier().clone()];
        let witness = Witness::open(folder.path(), "witness", keys).unwrap();
        let add = |body: String| witness.add_checkpoint(&body);
        assert!(matches!(add(request(&next, 5, "abcdXf")), Err(Refusal::Inconsistent)));
        let stray = log.sign("another text\n").replace("another text\n\n", "");
        assert!(matches!(add(request(&next, 5, "abcdef") + &stray), Err(Refusal::NotSigned)));
        add(request(&next, 5, "abcdef")).unwrap();
        assert!(matches!(add(request(&log, 5, "abcdef")), Err(Refusal::OtherSize(6))));
    }
}
