//! Proofs as text. Both forms end in hashes, one a line, a blank line and a checkpoint.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use tlog_tiles::Hash;

const MOST_HASHES: usize = 63;

/// c2sp.org/tlog-proof: that one leaf is in a checkpoint's tree.
#[derive(Clone, Debug, PartialEq)]
pub struct InclusionProof {
    /// Not authenticated by the format. paraph puts the leaf here, which the proof then vouches for.
    pub extra: Option<Vec<u8>>,
    pub index: u64,
    pub hashes: Vec<Hash>,
    pub checkpoint: String,
}

/// That a checkpoint extends the tree of size `old`, as c2sp.org/tlog-witness sends it.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsistencyProof {
    pub old: u64,
    pub hashes: Vec<Hash>,
    pub checkpoint: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not a whole proof")]
pub struct BadProofText;

impl InclusionProof {
    pub const FIRST_LINE: &str = "c2sp.org/tlog-proof@v1\n";
}

impl ConsistencyProof {
    pub const START: &str = "old ";
}

impl fmt::Display for InclusionProof {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::FIRST_LINE)?;
        self.extra
            .iter()
            .try_for_each(|extra| writeln!(f, "extra {}", BASE64_STANDARD.encode(extra)))?;
        write_rest(f, "index ", self.index, &self.hashes, &self.checkpoint)
    }
}

impl fmt::Display for ConsistencyProof {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_rest(f, Self::START, self.old, &self.hashes, &self.checkpoint)
    }
}

impl FromStr for InclusionProof {
    type Err = BadProofText;

    fn from_str(text: &str) -> Result<Self, BadProofText> {
        let text = text.strip_prefix(Self::FIRST_LINE).ok_or(BadProofText)?;
        let (extra, text) = match text.strip_prefix("extra ").and_then(|text| text.split_once('\n'))
        {
            Some((extra, text)) => {
                (Some(BASE64_STANDARD.decode(extra).map_err(|_| BadProofText)?), text)
            }
            None => (None, text),
        };
        let (index, hashes, checkpoint) = parse_rest(text, "index ").ok_or(BadProofText)?;
        Ok(Self { extra, index, hashes, checkpoint })
    }
}

impl FromStr for ConsistencyProof {
    type Err = BadProofText;

    fn from_str(text: &str) -> Result<Self, BadProofText> {
        let (old, hashes, checkpoint) = parse_rest(text, Self::START).ok_or(BadProofText)?;
        Ok(Self { old, hashes, checkpoint })
    }
}

fn write_rest(
    f: &mut fmt::Formatter,
    label: &str,
    number: u64,
    hashes: &[Hash],
    checkpoint: &str,
) -> fmt::Result {
    writeln!(f, "{label}{number}")?;
    hashes.iter().try_for_each(|hash| writeln!(f, "{hash}"))?;
    write!(f, "\n{checkpoint}")
}

fn parse_rest(text: &str, label: &str) -> Option<(u64, Vec<Hash>, String)> {
    let (head, checkpoint) = text.strip_prefix(label)?.split_once("\n\n")?;
    let mut lines = head.split('\n');
    let number = crate::checkpoint::parse_decimal(lines.next()?)?;
    let hashes = lines
        .by_ref()
        .take(MOST_HASHES)
        .map(|line| Hash::parse_hash(line).ok())
        .collect::<Option<_>>()?;
    lines.next().is_none().then(|| (number, hashes, checkpoint.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::leaf_hash;

    #[test]
    fn proofs_read_back_and_nothing_looser_does() {
        let (hashes, checkpoint) = (vec![leaf_hash(b"")], "log\n2\nroot\n\n— log x\n".to_owned());
        let inclusion = InclusionProof {
            extra: Some(b"leaf".into()),
            index: 1,
            hashes: hashes.clone(),
            checkpoint: checkpoint.clone(),
        };
        assert_eq!(inclusion.to_string().parse(), Ok(inclusion));
        let text = ConsistencyProof { old: 1, hashes, checkpoint }.to_string();
        assert_eq!(text.parse::<ConsistencyProof>().unwrap().to_string(), text);
        assert!(text.replace("old 1", "old 01").parse::<ConsistencyProof>().is_err());
        assert!(
            format!("old 1\n{}\nx", format!("{}\n", leaf_hash(b"")).repeat(64))
                .parse::<ConsistencyProof>()
                .is_err()
        );
    }
}
