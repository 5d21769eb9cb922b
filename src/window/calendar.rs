//! Windows that follow a local calendar.

use std::fmt;

use jiff::ToSpan;
use jiff::civil::Date;

use super::Window;
use super::grid::out_of_range;
use crate::error::Result;
use crate::time::{Millis, TimeZone};

/// Days, weeks or months that start at local midnight.
///
/// A day on which the clocks change lasts 23 or 25 hours.
#[derive(Clone, Debug)]
pub struct Calendar {
    unit: Unit,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug)]
enum Unit {
    /// This many days, counted from a day that is given as days since 1970-01-01.
    Days(i64, i64),
    Month,
}

const EPOCH: Date = Date::constant(1970, 1, 1);

impl Calendar {
    /// One window per day.
    pub fn day(zone: TimeZone) -> Self {
        Self::days(std::num::NonZeroU16::MIN, zone)
    }

    /// One window per so many days, counted from 1 January 1970.
    pub fn days(count: std::num::NonZeroU16, zone: TimeZone) -> Self {
        Self { unit: Unit::Days(count.get().into(), 0), zone }
    }

    /// One window per week, from Monday.
    pub fn week(zone: TimeZone) -> Self {
        Self { unit: Unit::Days(7, 4), zone }
    }

    /// One window per month.
    pub fn month(zone: TimeZone) -> Self {
        Self { unit: Unit::Month, zone }
    }

    pub(crate) fn window_at(&self, time: Millis) -> Result<Window> {
        self.find(time).map_err(|_| out_of_range(time))
    }

    fn find(&self, time: Millis) -> Result<Window, jiff::Error> {
        let date = self.zone.0.to_datetime(jiff::Timestamp::from_millisecond(time)?).date();
        let (mut first, length) = match self.unit {
            Unit::Days(count, origin) => {
                let days_in = (i64::from((date - EPOCH).get_days()) - origin).rem_euclid(count);
                (date.checked_sub(days_in.days())?, count.days())
            }
            Unit::Month => (date.first_of_month(), 1.month()),
        };
        let midnight =
            |date: Date| date.to_zoned(self.zone.0.clone()).map(|it| it.timestamp().as_millisecond());
        loop {
            let next = first.checked_add(length)?;
            // Where the clocks go back across midnight, the old date returns after the new day has begun.
            if time < midnight(next)? {
                return Ok(Window::between(midnight(first)?.min(time), midnight(next)?));
            }
            first = next;
        }
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            Unit::Days(count, 0) => write!(f, "windows of {count} calendar day(s) in {}", self.zone),
            Unit::Days(..) => write!(f, "weeks in {}", self.zone),
            Unit::Month => write!(f, "months in {}", self.zone),
        }
    }
}
