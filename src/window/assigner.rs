//! Which windows a record belongs to.

use std::time::Duration;

use super::Window;
use super::calendar::Calendar;
use super::grid::{Grid, out_of_range};
use crate::config::require;
use crate::error::{BoxError, Error, Result};
use crate::time::{Millis, Offset, Timestamp, describe, whole_millis};

/// Puts records in windows. Implement it for windows that the built-in kinds do not cover.
pub trait WindowAssigner<T>: Send + Sync + 'static {
    /// Appends the windows of a record: none, one or several.
    fn assign(&self, record: &T, time: Timestamp, windows: &mut Vec<Window>) -> Result<(), BoxError>;

    /// Whether a key's windows that overlap or touch become one, as sessions do.
    fn merges(&self) -> bool {
        false
    }

    /// Stored with the state: a snapshot written under another description is refused.
    fn describe(&self) -> String {
        "custom windows".into()
    }

    /// Checks the settings of a built-in kind, and says what the engine may assume about it.
    #[doc(hidden)]
    fn layout(&self) -> Result<Layout> {
        Ok(Layout::Custom)
    }
}

/// The built-in kinds of window, which the engine assigns without a dynamic call.
#[derive(Clone, Debug)]
pub enum Layout {
    Grid(Grid),
    Calendar(Calendar),
    Sessions(Millis),
    Global,
    Custom,
}

impl Layout {
    #[inline]
    pub fn assign(&self, time: Millis, windows: &mut Vec<Window>) -> Result<()> {
        match self {
            Self::Grid(grid) => grid.check(time).map(|()| windows.extend(grid.windows(time)))?,
            Self::Calendar(calendar) => windows.push(calendar.window_at(time)?),
            Self::Sessions(gap) => windows.push(session(time, *gap)?),
            Self::Global => windows.push(Window::GLOBAL),
            Self::Custom => {}
        }
        Ok(())
    }

    /// Whether each instant is in exactly one window, whatever the record.
    pub fn is_tiling(&self) -> bool {
        matches!(self, Self::Calendar(_) | Self::Global)
            || matches!(self, Self::Grid(grid) if grid.size == grid.slide)
    }

    /// The window after one of a regular series.
    pub fn after(&self, window: Window) -> Option<Window> {
        match self {
            Self::Grid(grid) => {
                grid.check(window.end.millis()).ok().map(|()| grid.window(window.start.millis() + grid.slide))
            }
            Self::Calendar(calendar) => calendar.window_at(window.end.millis()).ok(),
            _ => None,
        }
    }
}

#[inline]
pub fn session(time: Millis, gap: Millis) -> Result<Window> {
    time.checked_add(gap).map(|end| Window::between(time, end)).ok_or_else(|| out_of_range(time))
}

/// Implements [`WindowAssigner`] for a built-in kind from its layout.
macro_rules! built_in {
    ($kind:ty, |$this:ident| $layout:expr, $describe:expr) => {
        impl<T> WindowAssigner<T> for $kind {
            fn assign(&self, _: &T, time: Timestamp, windows: &mut Vec<Window>) -> Result<(), BoxError> {
                Ok(WindowAssigner::<T>::layout(self)?.assign(time.millis(), windows)?)
            }

            fn merges(&self) -> bool {
                matches!(WindowAssigner::<T>::layout(self), Ok(Layout::Sessions(_)))
            }

            fn describe(&self) -> String {
                let $this = self;
                $describe
            }

            fn layout(&self) -> Result<Layout> {
                let $this = self;
                $layout
            }
        }
    };
}

/// Windows of one size, back to back, that start at multiples of it from the Unix epoch.
#[derive(Clone, Copy, Debug)]
pub struct Tumbling(Sliding);

impl Tumbling {
    /// Windows of this size.
    pub fn of(size: Duration) -> Self {
        Self(Sliding::of(size, size))
    }

    /// Shifts the starts. The offset must be shorter than the size.
    pub fn offset(self, offset: impl Into<Offset>) -> Self {
        Self(self.0.offset(offset))
    }
}

/// Windows of one size that start at every multiple of a slide.
///
/// A record may be in at most 100,000 windows. If the slide is longer than the size, records between
/// the windows are in none.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    size: Duration,
    slide: Duration,
    offset: Offset,
}

impl Sliding {
    /// Windows of `size`, one starting every `slide`.
    pub fn of(size: Duration, slide: Duration) -> Self {
        Self { size, slide, offset: Offset::default() }
    }

    /// Shifts the starts. The offset must be shorter than the slide.
    pub fn offset(self, offset: impl Into<Offset>) -> Self {
        Self { offset: offset.into(), ..self }
    }

    fn grid(&self) -> Result<Grid> {
        Grid::new(self.size, self.slide, self.offset)
    }

    fn description(&self) -> String {
        self.grid().map(|grid| grid.to_string()).unwrap_or_default()
    }
}

/// Windows that last while a key's records come no more than a gap apart.
#[derive(Clone, Copy, Debug)]
pub struct Session(Duration);

impl Session {
    /// Sessions that end after this long without a record.
    pub fn with_gap(gap: Duration) -> Self {
        Self(gap)
    }

    /// Sessions in which each record says how long it keeps its session open.
    pub fn with_dynamic_gap<T>(
        gap_of: impl Fn(&T) -> Duration + Send + Sync + 'static,
    ) -> impl WindowAssigner<T> {
        DynamicSession(gap_of)
    }

    fn gap(&self) -> Result<Millis> {
        require(!self.0.is_zero(), "the session gap must be more than zero")?;
        whole_millis(self.0, "the session gap")
    }
}

struct DynamicSession<F>(F);

impl<T, F: Fn(&T) -> Duration + Send + Sync + 'static> WindowAssigner<T> for DynamicSession<F> {
    fn assign(&self, record: &T, time: Timestamp, windows: &mut Vec<Window>) -> Result<(), BoxError> {
        let gap = Session((self.0)(record)).gap();
        windows.push(session(
            time.millis(),
            gap.map_err(|cause| Error::data(format_args!("at {time}: {cause}")))?,
        )?);
        Ok(())
    }

    fn merges(&self) -> bool {
        true
    }

    fn describe(&self) -> String {
        "sessions with a gap per record".into()
    }
}

/// One endless window per key. It fires only through a [`Trigger`](crate::Trigger).
#[derive(Clone, Copy, Debug)]
pub struct Global;

built_in!(Tumbling, |this| this.0.grid().map(Layout::Grid), this.0.description());
built_in!(Sliding, |this| this.grid().map(Layout::Grid), this.description());
built_in!(
    Session,
    |this| this.gap().map(Layout::Sessions),
    format!("sessions with a gap of {}", describe(this.gap().unwrap_or(0)))
);
built_in!(Calendar, |this| Ok(Layout::Calendar(this.clone())), this.to_string());
built_in!(Global, |_this| Ok(Layout::Global), "global windows".into());
