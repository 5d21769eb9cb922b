use std::time::Duration;

use super::Millis;
use crate::error::{Error, Result};

/// Each unit's length in nanoseconds, its symbol, and the words that may also take a plural `s`.
const UNITS: [(u64, &[&str], &[&str]); 7] = [
    (86_400_000_000_000, &["d"], &["day"]),
    (3_600_000_000_000, &["h"], &["hour"]),
    (60_000_000_000, &["min", "m"], &["minute"]),
    (1_000_000_000, &["s"], &["sec", "second"]),
    (1_000_000, &["ms", ""], &["milli", "millisecond"]),
    (1_000, &["µs"], &["micro", "microsecond"]),
    (1, &["ns"], &["nano", "nanosecond"]),
];

/// Reads a duration as Flink does: a whole number and a unit, or an ISO 8601 form.
///
/// The units are `ns`, `µs`, `ms`, `s`, `m` or `min`, `h` and `d`, or their names. A bare number is
/// milliseconds.
///
/// ```
/// use std::time::Duration;
///
/// assert_eq!(greenwave::parse_duration("15 min")?, Duration::from_secs(900));
/// assert_eq!(greenwave::parse_duration("PT0.5S")?, Duration::from_millis(500));
/// # Ok::<(), greenwave::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration> {
    let lower = text.trim().to_lowercase();
    let duration = if lower.starts_with('p') { iso_8601(&lower) } else { number_and_unit(&lower) };
    duration.ok_or_else(|| {
        Error::invalid(format_args!(
            "{text:?} is not a duration; write a whole number and a unit, like 500ms, 5s, 15min, 2h or 1d"
        ))
    })
}

fn number_and_unit(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start();
    let singular = unit.strip_suffix('s').unwrap_or(unit);
    let (nanos, ..) =
        UNITS.iter().find(|(_, symbols, words)| symbols.contains(&unit) || words.contains(&singular))?;
    let total = number.parse::<u128>().ok()?.checked_mul(u128::from(*nanos))?;
    Some(Duration::new(u64::try_from(total / 1_000_000_000).ok()?, (total % 1_000_000_000) as u32))
}

fn iso_8601(text: &str) -> Option<Duration> {
    let span = jiff::fmt::temporal::SpanParser::new().parse_span(text).ok()?;
    let exact = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(exact).ok().filter(|_| span.get_weeks() == 0)
}

/// A duration as the engine counts it. `what` names it in the error.
pub(crate) fn whole_millis(duration: Duration, what: &str) -> Result<Millis> {
    if !duration.subsec_nanos().is_multiple_of(1_000_000) {
        return Err(Error::invalid(format_args!(
            "{what} is {duration:?}, but time is counted in whole milliseconds"
        )));
    }
    Millis::try_from(duration.as_millis()).map_err(|_| Error::invalid(format_args!("{what} is too long")))
}

/// Writes a length in the largest unit that keeps it whole, such as `15min`.
pub(crate) fn describe(millis: Millis) -> String {
    let in_unit = |(nanos, symbols, _): &(u64, &[&str], &[&str])| {
        let length = (nanos / 1_000_000) as Millis;
        (millis != 0 && millis.checked_rem(length) == Some(0))
            .then(|| format!("{}{}", millis / length, symbols[0]))
    };
    UNITS.iter().find_map(in_unit).unwrap_or_else(|| "0s".into())
}
