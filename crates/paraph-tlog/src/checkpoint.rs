//! Checkpoints (c2sp.org/tlog-checkpoint): a signed note of origin, size and root, a line each.

use tlog_tiles::Hash;

use crate::{NoteError, NoteSigner, Tree, VerifierKey};

/// A tree that its log has signed. The key's name is the origin.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    size: u64,
    root: Hash,
    note: String,
}

impl Checkpoint {
    pub fn sign(tree: &Tree, signer: &NoteSigner) -> Self {
        let (size, root) = (tree.size(), tree.root());
        Self {
            size,
            root,
            note: signer.sign(&format!("{}\n{size}\n{root}\n", signer.verifier().name())),
        }
    }

    pub fn open(note: &str, key: &VerifierKey) -> Result<Self, NoteError> {
        let mut lines = key.open(note)?.split_terminator('\n');
        let mut parse = || {
            lines.next().filter(|origin| *origin == key.name())?;
            let size = parse_decimal(lines.next()?)?;
            let root = Hash::parse_hash(lines.next()?).ok()?;
            // Any more are extensions, which mean nothing here.
            lines.all(|line| !line.is_empty()).then(|| Self { size, root, note: note.to_owned() })
        };
        parse().ok_or(NoteError::Malformed)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn root(&self) -> Hash {
        self.root
    }

    /// As the proofs take it.
    pub fn tree(&self) -> (u64, Hash) {
        (self.size, self.root)
    }

    /// The signed text.
    pub fn note(&self) -> &str {
        &self.note
    }
}

/// With no sign and no leading zero.
pub(crate) fn parse_decimal(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|number: &u64| number.to_string() == digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_may_have_extensions_but_no_empty_line() {
        let (log, root) = (NoteSigner::new("log", [1; 32]), Tree::default().root());
        let opens = |text: String| Checkpoint::open(&log.sign(&text), log.verifier()).is_ok();
        assert!(opens(format!("log\n0\n{root}\nmore\n")));
        assert!(!opens(format!("log\n0\n{root}\n\nmore\n")));
        assert!(!opens(format!("other\n0\n{root}\n")));
    }
}
