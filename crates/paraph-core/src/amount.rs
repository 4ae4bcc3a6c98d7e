//! Exact amounts of a unit.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use rust_decimal::Decimal;

use crate::{Invalid, Name, serde_as_text};

pub(crate) const AN_AMOUNT: &str =
    "an amount such as 9.99, from 0 to 10^18 and with at most 18 decimals";
const DECIMALS: u32 = 18;
const ONE: u128 = 10u128.pow(DECIMALS);
const LARGEST: u128 = ONE * ONE;

/// From 0 to 10^18, to 18 decimal places. Nothing is ever rounded away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u128);

/// What an action costs, by unit.
pub type Cost = BTreeMap<Name, Amount>;

impl Amount {
    pub const ZERO: Self = Self(0);

    pub const fn whole(units: u64) -> Self {
        Self(units as u128 * ONE)
    }

    /// A fifth, rounded up to a whole unit: what a rejected or expired hold costs.
    pub fn fee(self) -> Self {
        Self(self.0.div_ceil(5 * ONE) * ONE).min(self)
    }

    pub(crate) fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    pub(crate) fn is_too_large(self) -> bool {
        self.0 > LARGEST
    }
}

/// Reads a JSON or TOML number without rounding it.
pub(crate) fn exact_decimal(text: &str) -> Option<Decimal> {
    let (digits, _) = text.split_once(['e', 'E']).unwrap_or((text, ""));
    let plain = Decimal::from_str_exact(digits).ok()?;
    if digits.len() == text.len() { Some(plain) } else { Decimal::from_scientific(text).ok() }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Stops at zero.
impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Sums are printed with more digits than a `Decimal` holds, so the parts are read apart.
        let parse = || {
            let expanded;
            let plain = if text.contains(['e', 'E']) {
                expanded = exact_decimal(text)?.to_string();
                &expanded
            } else {
                text
            };
            let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
            let fraction = fraction.trim_end_matches('0');
            if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
                return None;
            }
            let scale = 10u128.pow(DECIMALS.checked_sub(fraction.len().try_into().ok()?)?);
            let fraction =
                if fraction.is_empty() { 0 } else { fraction.parse::<u128>().ok()? * scale };
            whole.parse::<u128>().ok()?.checked_mul(ONE)?.checked_add(fraction)
        };
        parse().map(Self).ok_or_else(|| Invalid::new(text, AN_AMOUNT))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.0 / ONE)?;
        match self.0 % ONE {
            0 => Ok(()),
            fraction => write!(f, ".{}", format!("{fraction:018}").trim_end_matches('0')),
        }
    }
}

serde_as_text!(Amount);

#[cfg(test)]
mod tests {
    use super::*;

    fn amount(text: &str) -> Amount {
        text.parse().unwrap()
    }

    #[test]
    fn decimals_add_exactly() {
        assert_eq!((amount("0.1") + amount("0.2")).to_string(), "0.3");
        assert_eq!(amount("1.5e2").to_string(), "150");
        let long = "999999999999999999.000000000000000001";
        assert_eq!(amount(long).to_string(), long);
        for text in ["-1", "-1e2", "", ".5", "1e-19", "1e99", "0.0000000000000000001", "+1", "1,5"]
        {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_fee_is_a_fifth_rounded_up() {
        for (cost, fee) in [(1, 1), (11, 3), (15, 3), (16, 4), (25, 5), (26, 6)] {
            assert_eq!(Amount::whole(cost).fee(), Amount::whole(fee));
        }
    }
}
