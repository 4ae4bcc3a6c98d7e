//! Conditions on an action's arguments: `when = { amount = { max = 100 } }`.

use rust_decimal::Decimal;

use super::glob::Glob;
use crate::amount::exact_decimal;
use crate::{Json, MASK_PREFIX};

#[derive(Debug)]
pub(super) struct Condition {
    pub(super) argument: String,
    pub(super) test: Test,
}

#[derive(Debug)]
pub(super) enum Test {
    Min(Decimal),
    Max(Decimal),
    OneOf(Vec<Scalar>),
    Glob(Vec<Glob>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Scalar {
    Bool(bool),
    Number(Decimal),
    Text(String),
}

/// `None` if an argument is missing, masked or of the wrong type.
pub(super) fn evaluate(conditions: &[Condition], args: &Json) -> Option<bool> {
    conditions.iter().try_fold(true, |so_far, condition| {
        Some(condition.test.passes(argument(args, &condition.argument)?)? && so_far)
    })
}

/// `order.total` is the member `total` of `order`. If a key has that very name as well, no one
/// can tell which the tool reads, so there is no answer.
pub(super) fn argument<'a>(args: &'a Json, name: &str) -> Option<&'a Json> {
    let nested = name.split('.').try_fold(args, Json::get);
    if name.contains('.') { nested.xor(args.get(name)) } else { nested }
}

impl Test {
    fn passes(&self, value: &Json) -> Option<bool> {
        let value = match value {
            Json::Bool(value) => Scalar::Bool(*value),
            Json::Number(digits) => Scalar::Number(exact_decimal(digits)?),
            Json::String(text) if !text.contains(MASK_PREFIX) => Scalar::Text(text.clone()),
            _ => return None,
        };
        match (self, &value) {
            (Self::Min(least), Scalar::Number(number)) => Some(number >= least),
            (Self::Max(most), Scalar::Number(number)) => Some(number <= most),
            (Self::Glob(globs), Scalar::Text(text)) => {
                Some(globs.iter().any(|glob| glob.matches(text)))
            }
            (Self::OneOf(choices), _) => {
                let same_type =
                    |choice| std::mem::discriminant(choice) == std::mem::discriminant(&value);
                choices.iter().any(same_type).then(|| choices.contains(&value))
            }
            _ => None,
        }
    }
}
