//! Tells a token by its shape.

use std::ops::Range;

/// How issuers start their tokens, each with the fewest characters that follow.
const TOKEN_SHAPES: &[(&str, usize)] = &[
    ("ghp_", 20),
    ("gho_", 20),
    ("ghu_", 20),
    ("ghs_", 20),
    ("ghr_", 20),
    ("github_pat_", 20),
    ("glpat-", 16),
    ("glrt-", 16),
    ("dckr_pat_", 20),
    ("sb_secret_", 20),
    ("sbp_", 30),
    ("sntrys_", 30),
    ("ATATT3x", 40),
    ("sk-", 20),
    ("sk_live_", 10),
    ("sk_test_", 10),
    ("rk_live_", 10),
    ("whsec_", 16),
    ("xoxb-", 10),
    ("xoxp-", 10),
    ("xoxa-", 10),
    ("xoxs-", 10),
    ("xapp-", 10),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 30),
    ("ya29.", 20),
    ("GOCSPX-", 20),
    ("npm_", 30),
    ("pypi-", 40),
    ("cio", 32),
    ("hf_", 30),
    ("gsk_", 30),
    ("xai-", 40),
    ("dop_v1_", 40),
    ("shpat_", 30),
    ("SG.", 40),
    ("hvs.", 20),
    ("lin_api_", 30),
    ("AGE-SECRET-KEY-", 40),
    ("eyJ", 30),
];

/// The token that a word is, or that follows its first `skip` bytes or a flag's letter.
pub(super) fn token(word: &str, skip: usize) -> Option<Range<usize>> {
    let start = if word.starts_with('-') { 2 } else { skip };
    let token = word.get(start..).filter(|token| token.len() >= 15)?.trim_end_matches('.');
    let (shape, least) = TOKEN_SHAPES.iter().find(|(shape, _)| token.starts_with(shape))?;
    // Only these have dots in them. For the rest, a dot starts a file's extension.
    let token = if shape.ends_with(['.', 'J']) { token } else { token.split('.').next()? };
    let body = token.get(shape.len()..).filter(|body| body.len() >= *least)?;
    // A name such as `sk-learn-notes-from-2027` is made of short words.
    let is_random = body.split(['-', '_', '.']).any(|run| run.len() >= 12.min(*least));
    is_random.then_some(start..start + token.len())
}
