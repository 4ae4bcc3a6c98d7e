//! Takes many signals through one step together, each keeping its own outcome.

use crate::error::{Code, Result};

/// Gives `step` the items that have not failed, and puts its outcomes in their places.
pub(crate) fn advance<T, U>(
    items: impl IntoIterator<Item = Result<T>>,
    step: impl FnOnce(Vec<T>) -> Vec<Result<U>>,
) -> Vec<Result<U>> {
    let mut going = Vec::new();
    let places: Vec<_> = items.into_iter().map(|item| item.map(|item| going.push(item))).collect();
    let mut outcomes = step(going).into_iter();
    places.into_iter().map(|place| place.and_then(|()| next(&mut outcomes))).collect()
}

/// The next of the outcomes, of which a step owes one for each item.
pub(crate) fn next<T>(outcomes: impl IntoIterator<Item = Result<T>>) -> Result<T> {
    outcomes
        .into_iter()
        .next()
        .unwrap_or_else(|| Err(Code::Internal.because("a step gave no answer")))
}
