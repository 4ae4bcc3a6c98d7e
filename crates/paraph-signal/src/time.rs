//! Instants, in the protocol's strict profile of RFC 3339.

use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Code, Error};

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const SECOND: i64 = 1_000_000;
const FIRST: i64 = -62_135_596_800 * SECOND;
const LAST: i64 = 253_402_300_800 * SECOND - 1;

/// An instant in the years 1 to 9999, to the microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(i64);

impl Time {
    pub fn now() -> Self {
        let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::within_range(i64::try_from(since.as_micros()).unwrap_or(LAST))
    }

    /// This much later, stopping at the end of the range.
    pub fn plus(self, seconds: u64) -> Self {
        Self::within_range(self.0.saturating_add(micros(seconds)))
    }

    /// This much earlier, stopping at the start of the range.
    pub fn minus(self, seconds: u64) -> Self {
        Self::within_range(self.0.saturating_sub(micros(seconds)))
    }

    /// Rounded down to the second, as times are written.
    pub fn whole(self) -> Self {
        Self(self.0 - self.0.rem_euclid(SECOND))
    }

    fn within_range(micros: i64) -> Self {
        Self(micros.clamp(FIRST, LAST))
    }

    fn parse(text: &str) -> Option<Self> {
        let (local, offset) = match text.strip_suffix('Z') {
            Some(local) => (local, 0),
            None => {
                let (local, zone) = text.split_at_checked(text.len().checked_sub(6)?)?;
                (local, offset_seconds(zone)?)
            }
        };
        let (whole, fraction) = local.split_once('.').unwrap_or((local, "0"));
        let strict = fits(whole, "0000-00-00T00:00:00")
            && !whole.starts_with("0000")
            && !whole.ends_with("60")
            && fits(fraction, "000000".get(..fraction.len())?);
        let local: DateTime = strict.then(|| local.parse().ok())??;
        let micros = i64::try_from(local.duration_since(EPOCH).as_micros()).ok()? - offset * SECOND;
        (FIRST..=LAST).contains(&micros).then_some(Self(micros))
    }
}

fn micros(seconds: u64) -> i64 {
    i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(SECOND)
}

fn offset_seconds(zone: &str) -> Option<i64> {
    let sign = [("+00:00", 1), ("-00:00", -1)].into_iter().find(|(form, _)| fits(zone, form))?.1;
    let (hours, minutes): (i64, i64) =
        (zone.get(1..3)?.parse().ok()?, zone.get(4..)?.parse().ok()?);
    (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))
}

/// Whether the text has the form, in which `0` stands for any digit.
fn fits(text: &str, form: &str) -> bool {
    text.len() == form.len()
        && text.bytes().zip(form.bytes()).all(|(b, f)| b == f || f == b'0' && b.is_ascii_digit())
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            Code::InvalidTimestamp
                .because(format!("{text:?} is not a time such as 2026-09-08T04:00:00Z"))
        })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}Z", EPOCH.saturating_add(SignedDuration::from_micros(self.0)))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        String::deserialize(reader)?
            .parse()
            .map_err(|error: Error| de::Error::custom(error.message))
    }
}

impl ToSql for Time {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(slot)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_i64().map(Self::within_range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_profile_and_writes_utc() {
        for (text, utc) in [
            ("2026-09-08T04:00:00Z", "2026-09-08T04:00:00Z"),
            ("2026-09-08T04:00:00.250000+05:30", "2026-09-07T22:30:00.25Z"),
            ("2024-02-29T23:59:59-00:01", "2024-03-01T00:00:59Z"),
            ("0001-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
            ("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), utc);
        }
    }

    #[test]
    fn refuses_all_else() {
        for text in [
            "",
            "2026-09-08",
            "2026-09-08T04:00:00",
            "2026-09-08 04:00:00Z",
            "2026-09-08t04:00:00z",
            "2026-09-08T04:00:60Z",
            "2026-09-08T24:00:00Z",
            "2026-02-29T04:00:00Z",
            "2026-09-08T04:00:00.Z",
            "2026-09-08T04:00:00.1234567Z",
            "2026-09-08T04:00:00+00:60",
            "2026-09-08T04:00:00+24:00",
            "2026-09-08T04:00:00+0é:0",
            "0000-12-31T23:30:00-01:00",
            "0001-01-01T00:00:00+01:00",
            "9999-12-31T23:59:59-01:00",
        ] {
            assert_eq!(text.parse::<Time>().unwrap_err().code, Code::InvalidTimestamp, "{text}");
        }
    }
}
