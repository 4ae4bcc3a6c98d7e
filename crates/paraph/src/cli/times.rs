//! Times and durations, as options take them.

use std::time::SystemTime;

use jiff::tz::TimeZone;
use paraph::{Duration, Time};

/// A time, or how long ago it was.
pub fn moment(text: &str) -> Result<Time, &'static str> {
    let ago = |ago: Duration| Time(Time::from(SystemTime::now()).0.saturating_sub(ago.0));
    let why = "write a duration such as 2h, a date such as 2027-01-31, or a time such as 2027-01-31T09:00Z";
    text.parse().map(ago).or_else(|_| instant(text)).map_err(|_| why)
}

/// A time with no zone is this machine's.
pub fn instant(text: &str) -> Result<Time, &'static str> {
    let local = |_| TimeZone::system().to_timestamp(text.parse()?);
    let why = "write a date such as 2027-01-31, or a time such as 2027-01-31T09:00Z";
    text.parse().or_else(local).map(Time::from).map_err(|_| why)
}

/// How long authority lasts. Elsewhere 0 often means for ever. Here it would put a delegation that
/// has ended in place of its holder's newest.
pub fn lifetime(text: &str) -> Result<Duration, String> {
    match text.parse::<Duration>().map_err(|why| why.to_string())? {
        Duration(0) => {
            Err("it would end at once; for no end of its own, leave this out".to_owned())
        }
        lifetime => Ok(lifetime),
    }
}
