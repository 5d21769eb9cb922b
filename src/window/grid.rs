//! The arithmetic of tumbling and sliding windows.

use std::fmt;
use std::time::Duration;

use super::Window;
use crate::config::require;
use crate::error::{Error, Result};
use crate::time::{Millis, Offset, Timestamp, describe, whole_millis};

/// A day-long window may slide by a second, and no finer.
const MOST_WINDOWS_PER_RECORD: Millis = 100_000;
/// About 36 million years, which leaves room to compute without overflow.
const LONGEST: Millis = 1 << 60;

/// Windows of one size that start at every `offset + n * slide`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub size: Millis,
    pub slide: Millis,
    offset: Millis,
}

impl Grid {
    pub fn new(size: Duration, slide: Duration, offset: Offset) -> Result<Self> {
        let (size, slide) = (whole_millis(size, "the window size")?, whole_millis(slide, "the slide")?);
        let offset = offset.millis("the window offset")?;
        require(size > 0, "the window size must be more than zero")?;
        require(slide > 0, "the slide must be more than zero")?;
        require(size.max(slide) <= LONGEST, "the window is too long")?;
        let step = if size == slide { "window size" } else { "slide" };
        require(offset.abs() < slide, format_args!("the window offset must be shorter than the {step}"))?;
        let (length, stride, count) = (describe(size), describe(slide), size / slide);
        require(
            count <= MOST_WINDOWS_PER_RECORD,
            format_args!(
                "a window of {length} sliding by {stride} puts each record in {count} windows, \
                 and the limit is {MOST_WINDOWS_PER_RECORD}; slide further"
            ),
        )?;
        Ok(Self { size, slide, offset: offset.rem_euclid(slide) })
    }

    /// Refuses a time so near the limits of `i64` that its windows cannot be written down.
    #[inline]
    pub fn check(&self, time: Millis) -> Result<()> {
        let margin = self.size + 2 * self.slide;
        if (Millis::MIN + margin..=Millis::MAX - margin).contains(&time) {
            Ok(())
        } else {
            Err(out_of_range(time))
        }
    }

    /// The latest start of a window at or before `time`.
    #[inline]
    pub fn last_start(&self, time: Millis) -> Millis {
        time - (time - self.offset).rem_euclid(self.slide)
    }

    /// The start of the earliest window that ends after `time`.
    #[inline]
    pub fn first_start(&self, time: Millis) -> Millis {
        self.last_start(time - self.size) + self.slide
    }

    #[inline]
    pub fn window(&self, start: Millis) -> Window {
        Window::between(start, start + self.size)
    }

    /// The windows that hold `time`, newest first as in Flink.
    pub fn windows(&self, time: Millis) -> impl Iterator<Item = Window> {
        let starts = std::iter::successors(Some(self.last_start(time)), |start| Some(start - self.slide));
        starts.take_while(move |start| start + self.size > time).map(|start| self.window(start))
    }

    /// The longest step on which every window starts and ends.
    pub fn unit(&self) -> Millis {
        let (mut a, mut b) = (self.size, self.slide);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    }

    /// The latest multiple of [`Grid::unit`], from the offset, at or before `time`.
    pub fn unit_start(&self, time: Millis, unit: Millis) -> Millis {
        time.saturating_sub((time.rem_euclid(unit) - self.offset).rem_euclid(unit))
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "windows of {}", describe(self.size))?;
        if self.slide != self.size {
            write!(f, " every {}", describe(self.slide))?;
        }
        if self.offset != 0 {
            write!(f, " offset by {}", describe(self.offset))?;
        }
        Ok(())
    }
}

#[cold]
pub fn out_of_range(time: Millis) -> Error {
    Error::data(format_args!(
        "the timestamp {} is too far from 1970 to have a window",
        Timestamp::from_millis(time)
    ))
}
