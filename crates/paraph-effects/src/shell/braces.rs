//! Brace expansion: `a{b,c}` and `{1..3}`.

use super::syntax::Part;

/// Past these, a word is unknown.
const MOST_WORDS: usize = 4096;
const MOST_PIECES: usize = 1024;

/// Braces count only in bare text, so that is cut at each of `{`, `,` and `}`.
#[derive(Clone)]
pub(super) enum Piece<'a> {
    Bare(String),
    Other(&'a Part),
}

/// The words that one word stands for, in order. `None` if they are too many.
pub(super) fn expand(word: &[Part]) -> Option<Vec<Vec<Piece<'_>>>> {
    let mut pieces = vec![];
    for part in word {
        let Part::Bare(text) = part else {
            pieces.push(Piece::Other(part));
            continue;
        };
        for run in text.split_inclusive(['{', ',', '}']) {
            let (text, mark) = run.split_at(run.strip_suffix(['{', ',', '}']).unwrap_or(run).len());
            let both = [text, mark].into_iter().filter(|text| !text.is_empty());
            pieces.extend(both.map(|text| Piece::Bare(text.to_owned())));
        }
    }
    let (mut done, mut ahead) = (vec![], vec![pieces]);
    while let Some(pieces) = ahead.pop() {
        let Some((open, close, choices)) = first_group(&pieces) else {
            done.push(pieces);
            continue;
        };
        let size: usize = pieces.iter().map(|piece| bare(piece).len()).sum();
        let words = done.len() + ahead.len() + choices.len();
        if words > MOST_WORDS || pieces.len() > MOST_PIECES || size > 1 << 14 {
            return None;
        }
        let (before, after) = (pieces.get(..open)?, pieces.get(close + 1..)?);
        ahead.extend(choices.iter().rev().map(|choice| [before, choice, after].concat()));
    }
    Some(done)
}

fn bare<'a>(piece: &'a Piece) -> &'a str {
    match piece {
        Piece::Bare(text) => text,
        Piece::Other(_) => "",
    }
}

/// The places of the leftmost braces that expand, and their choices.
fn first_group<'a>(pieces: &[Piece<'a>]) -> Option<(usize, usize, Vec<Vec<Piece<'a>>>)> {
    let (mut open, mut best) = (Vec::<Vec<usize>>::new(), None::<Vec<usize>>);
    for (place, piece) in pieces.iter().enumerate() {
        match (bare(piece), open.last_mut()) {
            ("{", _) => open.push(vec![place]),
            (",", Some(cuts)) => cuts.push(place),
            ("}", Some(_)) => {
                let mut cuts = open.pop()?;
                cuts.push(place);
                let is_range = || {
                    cuts.first() == Some(&(place.wrapping_sub(2)))
                        && pieces.get(place - 1).is_some_and(|piece| range(bare(piece)).is_some())
                };
                if (cuts.len() > 2 || is_range()) && best.as_ref().is_none_or(|best| cuts < *best) {
                    best = Some(cuts);
                }
            }
            _ => {}
        }
    }
    let cuts = best?;
    let choices = match *cuts.as_slice() {
        [open, _] => range(bare(pieces.get(open + 1)?))?.map(|it| vec![Piece::Bare(it)]).collect(),
        _ => {
            let between = |(from, to): (&usize, &usize)| Some(pieces.get(from + 1..*to)?.to_vec());
            cuts.iter().zip(cuts.iter().skip(1)).map(between).collect::<Option<_>>()?
        }
    };
    Some((*cuts.first()?, *cuts.last()?, choices))
}

/// `1..10`, `01..10..2` or `a..e`. It stops just past the limit.
fn range(text: &str) -> Option<impl Iterator<Item = String>> {
    let (from, rest) = text.split_once("..")?;
    let (to, step) = rest.split_once("..").unwrap_or((rest, "1"));
    let step = i64::from(step.parse::<i32>().ok()?).abs().max(1);
    let letter = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_alphabetic);
    let letters = letter(from).zip(letter(to)).map(|(from, to)| (from as i32, to as i32));
    let (first, last) = letters.or(from.parse().ok().zip(to.parse().ok()))?;
    let is_padded = [from, to].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { from.len().max(to.len()).min(32) } else { 0 };
    let (first, span) = (i64::from(first), i64::from(last) - i64::from(first));
    let values = (0..=span.abs() / step).map(move |n| first + n * step * span.signum());
    Some(values.take(MOST_WORDS + 1).map(move |value| match letters {
        Some(_) => char::from(value as u8).to_string(),
        None => format!("{value:0width$}"),
    }))
}
