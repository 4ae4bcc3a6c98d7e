//! Budgets: limits in named units, and one link's account of them.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Amount, Cost, Invalid, Name, Time, serde_as_text, words};

/// `usd=500` in all, `usd=500/day`, or `energy=1000+50/second`: up to 1000, refilled by 50.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub unit: Name,
    pub amount: Amount,
    pub renewal: Renewal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    Never,
    Window(Period),
    Refill(Amount, Period),
}

words! {
    /// By the calendar, in UTC. A week starts on Monday.
    pub enum Period("second, minute, hour, day, week or month") {
        Second = "second",
        Minute = "minute",
        Hour = "hour",
        Day = "day",
        Week = "week",
        Month = "month",
    }
}

/// Where one link stands in one unit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balance {
    /// Under the link's own limit, or else the tightest above it. `None` if nothing limits it.
    pub available: Option<Amount>,
    pub reserved: Amount,
    /// In the current window, where the limit has one.
    pub spent: Amount,
    /// What the whole chain would let through now.
    pub spendable: Option<Amount>,
    pub limits: Vec<Limit>,
}

/// One link's limits, and what has been drawn through it.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    meters: Vec<Meter>,
    accounts: Vec<Account>,
}

#[derive(Debug)]
struct Meter {
    limit: Limit,
    /// What counted against the limit at the time `at`.
    used: Amount,
    at: Time,
}

#[derive(Debug)]
struct Account {
    unit: Name,
    reserved: Amount,
    spent: Amount,
}

impl Ledger {
    pub(crate) fn new(limits: &[Limit]) -> Self {
        let mut ledger = Self::default();
        ledger.set(limits, &[]);
        ledger
    }

    /// A changed limit keeps what was used under the old one of its kind.
    pub(crate) fn set(&mut self, limits: &[Limit], unlimited: &[Name]) {
        let is_named = |meter: &mut Meter| {
            unlimited.contains(&meter.limit.unit)
                || limits.iter().any(|limit| limit.unit == meter.limit.unit)
        };
        let old: Vec<_> = self.meters.extract_if(.., is_named).collect();
        for limit in limits {
            let before = old.iter().find(|old| {
                old.limit.unit == limit.unit && old.limit.renewal.is_like(limit.renewal)
            });
            let (used, at) = before.map(|meter| (meter.used, meter.at)).unwrap_or_default();
            self.meters.push(Meter { limit: limit.clone(), used, at });
        }
    }

    pub(crate) fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.meters.iter().map(|meter| &meter.limit)
    }

    pub(crate) fn units(&self) -> impl Iterator<Item = &Name> {
        self.limits()
            .map(|limit| &limit.unit)
            .chain(self.accounts.iter().map(|account| &account.unit))
    }

    /// `None` if this link sets no limit on the unit.
    pub(crate) fn available(&self, unit: &Name, now: Time) -> Option<Amount> {
        let meter = self.tightest(unit, now)?;
        Some(meter.left(now) - self.account(unit).map_or(Amount::ZERO, |account| account.reserved))
    }

    pub(crate) fn balance(&self, unit: &Name, spendable: Option<Amount>, now: Time) -> Balance {
        let (reserved, ever) =
            self.account(unit).map(|account| (account.reserved, account.spent)).unwrap_or_default();
        let metered = self
            .tightest(unit, now)
            .filter(|meter| !matches!(meter.limit.renewal, Renewal::Refill(..)));
        Balance {
            available: self.available(unit, now).or(spendable),
            reserved,
            spent: metered.map_or(ever, |meter| meter.used(now)),
            spendable,
            limits: self.limits().filter(|limit| limit.unit == *unit).cloned().collect(),
        }
    }

    /// What counts against each total.
    pub(crate) fn totals_used(&self) -> Cost {
        let totals = self.meters.iter().filter(|meter| meter.limit.renewal == Renewal::Never);
        totals.map(|meter| (meter.limit.unit.clone(), meter.used)).collect()
    }

    pub(crate) fn reserve(&mut self, cost: &Cost) {
        cost.iter().for_each(|(unit, amount)| {
            self.change(unit, |account| account.reserved = account.reserved + *amount)
        });
    }

    pub(crate) fn release(&mut self, cost: &Cost) {
        cost.iter().for_each(|(unit, amount)| {
            self.change(unit, |account| account.reserved = account.reserved - *amount)
        });
    }

    pub(crate) fn spend(&mut self, cost: &Cost, now: Time) {
        for (unit, amount) in cost {
            self.change(unit, |account| account.spent = account.spent + *amount);
            for meter in self.meters.iter_mut().filter(|meter| meter.limit.unit == *unit) {
                (meter.used, meter.at) = (meter.used(now) + *amount, now);
            }
        }
    }

    fn tightest(&self, unit: &Name, now: Time) -> Option<&Meter> {
        self.meters
            .iter()
            .filter(|meter| meter.limit.unit == *unit)
            .min_by_key(|meter| meter.left(now))
    }

    fn account(&self, unit: &Name) -> Option<&Account> {
        self.accounts.iter().find(|account| account.unit == *unit)
    }

    fn change(&mut self, unit: &Name, change: impl FnOnce(&mut Account)) {
        match self.accounts.iter_mut().find(|account| account.unit == *unit) {
            Some(account) => change(account),
            None => change(self.accounts.push_mut(Account {
                unit: unit.clone(),
                reserved: Amount::ZERO,
                spent: Amount::ZERO,
            })),
        }
    }
}

impl Meter {
    fn used(&self, now: Time) -> Amount {
        match self.limit.renewal {
            Renewal::Window(period) if period.number(now) > period.number(self.at) => Amount::ZERO,
            Renewal::Refill(step, period) => {
                self.used - step.times(period.number(now).saturating_sub(period.number(self.at)))
            }
            Renewal::Never | Renewal::Window(_) => self.used,
        }
    }

    fn left(&self, now: Time) -> Amount {
        self.limit.amount - self.used(now)
    }
}

impl Renewal {
    fn is_like(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Refill(..), Self::Refill(..)))
    }
}

impl Period {
    /// How many such periods began between 1970 and `time`.
    pub fn number(self, time: Time) -> u64 {
        let seconds = time.0 / 1000;
        match self {
            Self::Second => seconds,
            Self::Minute => seconds / 60,
            Self::Hour => seconds / 3600,
            Self::Day => seconds / 86_400,
            // 1970 began on a Thursday.
            Self::Week => (seconds / 86_400 + 3) / 7,
            Self::Month => {
                let date = TimeZone::UTC.to_datetime(time.timestamp());
                u64::from(date.year().unsigned_abs()) * 12 + u64::from(date.month().unsigned_abs())
            }
        }
    }
}

impl FromStr for Limit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid =
            || Invalid::new(text, "a limit such as usd=500, usd=500/day or energy=1000+50/second");
        let amount = |text: &str| {
            let amount = text.parse::<Amount>().ok().filter(|amount| !amount.is_too_large());
            amount.ok_or_else(|| Invalid::new(text, crate::amount::AN_AMOUNT))
        };
        let (unit, rest) = text.split_once('=').ok_or_else(invalid)?;
        let (most, renewal) = match rest.split_once('/') {
            None => (rest, Renewal::Never),
            Some((amounts, period)) => match amounts.split_once('+') {
                Some((most, step)) => (most, Renewal::Refill(amount(step)?, period.parse()?)),
                None => (amounts, Renewal::Window(period.parse()?)),
            },
        };
        Ok(Self { unit: unit.parse()?, amount: amount(most)?, renewal })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.unit, self.amount)?;
        match self.renewal {
            Renewal::Never => Ok(()),
            Renewal::Window(period) => write!(f, "/{period}"),
            Renewal::Refill(step, period) => write!(f, "+{step}/{period}"),
        }
    }
}

serde_as_text!(Limit);

#[cfg(test)]
mod tests {
    use super::*;

    fn left_after_spending_all(limit: &str, spent_at: &str, asked_at: &str) -> String {
        let time = |text: &str| Time::from(text.parse::<jiff::Timestamp>().unwrap());
        let limit: Limit = limit.parse().unwrap();
        let mut ledger = Ledger::new(std::slice::from_ref(&limit));
        ledger.spend(&[(limit.unit.clone(), limit.amount)].into(), time(spent_at));
        ledger.available(&limit.unit, time(asked_at)).unwrap().to_string()
    }

    #[test]
    fn limits_renew_by_the_calendar() {
        for (limit, spent_at, asked_at, left) in [
            ("usd=5", "2027-01-01T00:00Z", "2099-01-01T00:00Z", "0"),
            ("usd=5/minute", "2027-01-01T00:00Z", "2027-01-01T00:00:59Z", "0"),
            ("usd=5/hour", "2027-01-01T00:00Z", "2027-01-01T00:59Z", "0"),
            ("usd=5/hour", "2027-01-01T00:59Z", "2027-01-01T01:00Z", "5"),
            ("usd=5/month", "2027-01-31T00:00Z", "2027-02-01T00:00Z", "5"),
            ("usd=5/day", "2027-01-01T00:00Z", "2027-01-01T23:59:59Z", "0"),
            ("usd=5/day", "2027-01-01T23:59:59Z", "2027-01-02T00:00Z", "5"),
            ("usd=5/week", "2027-01-04T00:00Z", "2027-01-10T23:59Z", "0"),
            ("usd=5/week", "2027-01-03T23:59Z", "2027-01-04T00:00Z", "5"),
            ("usd=5/month", "2027-01-01T00:00Z", "2027-01-31T23:59Z", "0"),
            ("usd=5/month", "2026-12-31T23:59Z", "2027-01-01T00:00Z", "5"),
            ("usd=5+0.5/second", "2027-01-01T00:00:00Z", "2027-01-01T00:00:03Z", "1.5"),
            ("usd=5+0.5/second", "2027-01-01T00:00Z", "2028-01-01T00:00Z", "5"),
        ] {
            assert_eq!(
                left_after_spending_all(limit, spent_at, asked_at),
                left,
                "{limit} {asked_at}"
            );
        }
    }

    #[test]
    fn a_changed_limit_keeps_what_was_used_under_one_of_its_kind() {
        let limit = |text: &str| text.parse::<Limit>().unwrap();
        let (usd, eur, now) = (limit("usd=3"), limit("eur=9"), Time(0));
        for (old, new, left) in [
            ("usd=5", "usd=9", 6),
            ("usd=5/day", "usd=9/day", 6),
            ("usd=5+1/hour", "usd=9+2/day", 6),
            ("usd=5/day", "usd=9", 9),
        ] {
            let mut ledger = Ledger::new(&[eur.clone(), limit(old)]);
            ledger.spend(&[(usd.unit.clone(), usd.amount)].into(), now);
            ledger.set(&[limit(new), limit("eur=8")], &[]);
            assert_eq!(ledger.available(&usd.unit, now), Some(Amount::whole(left)), "{old} {new}");
            assert_eq!(ledger.balance(&usd.unit, None, now).limits, [limit(new)]);
            ledger.set(&[], std::slice::from_ref(&usd.unit));
            assert!(ledger.limits().eq([&limit("eur=8")]));
            assert_eq!(ledger.totals_used(), [(eur.unit.clone(), Amount::ZERO)].into());
        }
    }
}
