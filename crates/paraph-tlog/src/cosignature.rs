//! Cosignatures (c2sp.org/tlog-cosignature, Ed25519): a witness's word that, at some time, a
//! checkpoint was the newest that it had seen of a log, and extended all before it.

use crate::note::{NoteKey, NoteSecret};
use crate::{Checkpoint, NoteError, split_note};

const COSIGNATURE: u8 = 4;

pub type WitnessKey = NoteKey<COSIGNATURE>;
pub type Cosigner = NoteSecret<COSIGNATURE>;

impl WitnessKey {
    /// This witness's line among `lines`, and its time in seconds since 1970.
    pub fn cosignature<'a>(
        &self,
        checkpoint: &Checkpoint,
        lines: &'a str,
    ) -> Result<(&'a str, u64), NoteError> {
        self.find(lines, |bytes| {
            let (time, signature) = bytes.split_first_chunk()?;
            let time = u64::try_from(i64::from_be_bytes(*time)).ok()?;
            self.verify(&message(checkpoint, time), signature).map(|()| time)
        })
    }

    /// When this witness cosigned the checkpoint, by the checkpoint's own signature lines.
    pub fn cosigned(&self, checkpoint: &Checkpoint) -> Result<u64, NoteError> {
        Ok(self.cosignature(checkpoint, split_note(checkpoint.note())?.1)?.1)
    }
}

impl Cosigner {
    /// A line to add to the checkpoint.
    pub fn cosign(&self, checkpoint: &Checkpoint, seconds: u64) -> String {
        self.line(&seconds.to_be_bytes(), &message(checkpoint, seconds))
    }
}

fn message(checkpoint: &Checkpoint, seconds: u64) -> String {
    format!(
        "cosignature/v1\ntime {seconds}\n{}",
        split_note(checkpoint.note()).unwrap_or_default().0
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{NoteSigner, Tree, leaf_hash};

    #[test]
    fn a_cosignature_holds_for_its_own_checkpoint_and_witness() {
        let (log, witness, mut tree) =
            (NoteSigner::new("log", [1; 32]), Cosigner::new("witness", [2; 32]), Tree::default());
        let first = Checkpoint::sign(&tree, &log);
        tree.push(leaf_hash(b""));
        let with_line = |checkpoint: &Checkpoint| {
            Checkpoint::open(
                &format!("{}{}", checkpoint.note(), witness.cosign(&first, 77)),
                log.verifier(),
            )
            .unwrap()
        };
        let key: WitnessKey = witness.verifier().to_string().parse().unwrap();
        assert_eq!(key.cosigned(&with_line(&first)), Ok(77));
        assert_eq!(
            key.cosigned(&with_line(&Checkpoint::sign(&tree, &log))),
            Err(NoteError::BadSignature)
        );
        let too_late = witness.cosign(&first, 1 << 63);
        assert_eq!(key.cosignature(&first, &too_late), Err(NoteError::BadSignature));
        assert_eq!(key.cosigned(&first), Err(NoteError::OtherKey));
        assert_eq!(log.verifier().to_string().parse::<WitnessKey>(), Err(NoteError::BadWitnessKey));
    }
}
