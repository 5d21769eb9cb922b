//! Reads instants as people and spreadsheets write them.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset};

use super::Timestamp;
use crate::error::{Error, Result};

/// A time zone of the IANA database, such as `America/New_York`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeZone(pub(crate) jiff::tz::TimeZone);

impl TimeZone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self(jiff::tz::TimeZone::UTC);

    /// Looks a zone up in the system's time zone database.
    pub fn named(name: &str) -> Result<Self> {
        jiff::tz::TimeZone::get(name).map(Self).map_err(|_| {
            Error::invalid(format_args!("{name:?} is not a known time zone; use a name like Europe/Paris"))
        })
    }
}

impl Default for TimeZone {
    fn default() -> Self {
        Self::UTC
    }
}

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::named(name)
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

/// How to read a date such as `03/04/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// 3 April.
    DayFirst,
    /// 4 March.
    MonthFirst,
}

/// The rules for reading a time from text.
///
/// | Form | Examples |
/// |---|---|
/// | Epoch milliseconds | `1713182405000`, `-1` |
/// | RFC 3339, ISO 8601, RFC 2822 | `2024-04-15T12:00:05Z`, `2024-04-15 14:00:05.250+02:00` |
/// | No zone | `2024-04-15 12:00:05`, `2024/4/15 12:00`, `2024-04-15` |
/// | Spreadsheet dates | `15.04.2024 12:00:05`, `4/15/2024 12:00:05 PM`, `15 Apr 2024 12:00` |
///
/// Text that could mean two instants is an error: `03/04/2024` without a [`DateOrder`], or a local
/// time that a change of daylight saving time skips or repeats.
#[derive(Clone, Debug, Default)]
pub struct TimeFormat {
    /// The zone of times that name none. UTC by default.
    pub zone: TimeZone,
    /// The order of day and month, where a date does not show it.
    pub date_order: Option<DateOrder>,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Longer than any way to write a time.
const LONGEST: usize = 100;

impl TimeFormat {
    /// Reads one instant. Digits below a millisecond are rounded down.
    pub fn parse(&self, text: &str) -> Result<Timestamp> {
        let text = text.trim();
        if text.len() > LONGEST {
            return Err(Error::data(format_args!("a text of {} bytes is not a time", text.len())));
        }
        self.read(text).map_err(|cause| Error::data(format_args!("{text:?} {cause}")))
    }

    fn read(&self, text: &str) -> Result<Timestamp, String> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if !whole.is_empty()
            && whole.bytes().all(|b| b.is_ascii_digit())
            && fraction.bytes().all(|b| b == b'0')
        {
            let millis = text[..text.len() - digits.len() + whole.len()].parse();
            return millis.map(Timestamp::from_millis).map_err(|_| "is too large for a time".into());
        }
        if let Ok(pieces) = Pieces::parse(text) {
            let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
            return match (pieces.to_numeric_offset(), pieces.to_time_zone()) {
                (Some(offset), _) => at_offset(local, offset),
                (None, Ok(named)) => in_zone(local, named.as_ref().unwrap_or(&self.zone.0)),
                (None, Err(_)) => Err("names an unknown time zone".into()),
            };
        }
        if let Ok(zoned) = jiff::fmt::rfc2822::parse(text) {
            return at_offset(zoned.datetime(), zoned.offset());
        }
        if text.parse::<f64>().is_ok() {
            return Err(
                "is not a whole number of epoch milliseconds; a spreadsheet may have rounded it".into()
            );
        }
        self.read_spreadsheet_form(&text.to_ascii_lowercase())
    }

    fn read_spreadsheet_form(&self, text: &str) -> Result<Timestamp, String> {
        let unknown =
            || "is not a time; write epoch milliseconds or a form like 2024-04-15T12:00:05Z".to_owned();
        let hour_starts = |colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let (date, clock) = text.split_at(text.find(':').map_or(text.len(), hour_starts));
        let (time, offset) = read_clock(clock).ok_or_else(unknown)?;
        let local = self.read_date(date)?.ok_or_else(unknown)?.to_datetime(time);
        offset.map_or_else(|| in_zone(local, &self.zone.0), |offset| at_offset(local, offset))
    }

    fn read_date(&self, text: &str) -> Result<Option<Date>, String> {
        let text = text.trim_end_matches([' ', ',', 't']);
        let parts: Vec<&str> =
            text.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty()).collect();
        let [first, second, third] = parts[..] else { return Ok(None) };
        let named = |part: &str| {
            let index = MONTHS.iter().position(|month| part.len() >= 3 && month.starts_with(part))?;
            Some(index as i8 + 1)
        };
        let number = |part: &str| part.parse::<i8>().ok();
        let (year, month, day) = match (number(first), number(second)) {
            _ if first.len() == 4 && named(first).is_none() => {
                (first, number(second).or(named(second)), third)
            }
            (None, _) => (third, named(first), second),
            (_, None) => (third, named(second), first),
            (Some(a), Some(b)) => {
                let evident = match (a, b) {
                    _ if text.contains('.') || a > 12 || a == b => Some(DateOrder::DayFirst),
                    (_, 13..) => Some(DateOrder::MonthFirst),
                    _ => None,
                };
                match self.date_order.or(evident) {
                    Some(DateOrder::DayFirst) => (third, Some(b), first),
                    Some(DateOrder::MonthFirst) => (third, Some(a), second),
                    None => return Err("could be day-first or month-first; set the date order".into()),
                }
            }
        };
        if year.len() == 2 && number(year).is_some() {
            return Err("has a two-digit year; write the year in full".into());
        }
        let (Ok(year), Some(month), Some(day)) = (year.parse(), month, number(day)) else { return Ok(None) };
        Date::new(year, month, day).map(Some).map_err(|_| "is not a date of the calendar".into())
    }
}

/// Reads `9:05`, `09:05:07.5 pm` or `09:05:07 +02:00`. No text at all is midnight.
fn read_clock(text: &str) -> Option<(Time, Option<Offset>)> {
    if text.is_empty() {
        return Some((Time::midnight(), None));
    }
    let length = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let (digits, rest) = text.split_at(length);
    let padding = if digits.find(':') == Some(1) { "0" } else { "" };
    let mut time: Time = format!("{padding}{digits}").parse().ok()?;
    let mut rest = rest.trim();
    for (half, hours) in [("am", 0), ("pm", 12)] {
        if let Some(after) = rest.strip_prefix(half).filter(|_| (1..=12).contains(&time.hour())) {
            time = time.with().hour(time.hour() % 12 + hours).build().ok()?;
            rest = after.trim();
        }
    }
    let offset = match rest {
        "" => None,
        "z" | "utc" | "gmt" => Some(Offset::UTC),
        _ => Some(Pieces::parse(&format!("2000-01-01T00:00{rest}")).ok()?.to_numeric_offset()?),
    };
    Some((time, offset))
}

fn in_zone(local: DateTime, zone: &jiff::tz::TimeZone) -> Result<Timestamp, String> {
    let name = || zone.iana_name().unwrap_or("its zone");
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => at_offset(local, offset),
        AmbiguousOffset::Gap { .. } => Err(format!("does not exist in {}: the clocks went forward", name())),
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "happened twice in {}, as the clocks went back; add its offset, {before} or {after}",
            name()
        )),
    }
}

fn at_offset(local: DateTime, offset: Offset) -> Result<Timestamp, String> {
    let instant = offset.to_timestamp(local).map_err(|_| "is out of range")?;
    let millis = instant.as_second() * 1000 + i64::from(instant.subsec_nanosecond().div_euclid(1_000_000));
    Ok(Timestamp::from_millis(millis))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for text in [
            "1713186005000",
            "1713186005000.0",
            "2024-04-15T13:00:05Z",
            "2024-04-15t13:00:05.0004z",
            "2024-04-15 15:00:05+02:00",
            "2024-04-15 15:00:05 +0200",
            "2024-04-15 13:00:05 UTC",
            " 2024-04-15 13:00:05.000 ",
            "2024/4/15 13:00:05",
            "15.04.2024 13:00:05",
            "15/04/2024 13:00:05",
            "4/15/2024 1:00:05 PM",
            "15-Apr-2024 13:00:05",
            "April 15, 2024 1:00:05pm",
            "Mon, 15 Apr 2024 13:00:05 GMT",
        ] {
            assert_eq!(
                text.parse::<Timestamp>().map(Timestamp::millis).ok(),
                Some(1_713_186_005_000),
                "{text}"
            );
        }
    }

    #[test]
    fn times_before_1970_round_down() {
        assert_eq!("1969-12-31T23:59:59.9995Z".parse::<Timestamp>().unwrap().millis(), -1);
    }

    #[test]
    fn doubtful_text_is_refused_with_its_cause() {
        let format = TimeFormat { zone: TimeZone::named("America/New_York").unwrap(), date_order: None };
        for (text, cause) in [
            ("03/04/2024 12:00", "day-first or month-first"),
            ("4/15/24 12:00", "two-digit year"),
            ("1.71318E+12", "spreadsheet"),
            ("2024-02-30 12:00", "not a date"),
            ("2026-03-08 02:30", "does not exist"),
            ("2026-11-01 01:30", "happened twice"),
            ("99999999999999999999", "too large"),
            ("", "not a time"),
            ("é:é", "not a time"),
        ] {
            let error = format.parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn every_instant_reads_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for shift in (0..64).cycle().take(2000) {
            let instant = Timestamp::from_millis(random.i64(..) >> shift);
            assert_eq!(instant.to_string().parse::<Timestamp>().unwrap(), instant);
        }
    }
}
