//! The command line.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use greenwave::prelude::*;
use greenwave::{DateOrder, WatermarkStrategy, parse_duration};

use crate::membership::Membership;

const DAY: Duration = Duration::from_secs(86_400);

/// Counts cars per sensor per window of time.
///
/// The input is CSV with the columns timestamp, sensor and cars. A time is epoch milliseconds, RFC 3339,
/// or a date and time with no zone. With no input, 90 seconds of a real intersection are used.
///
/// A file or a pipe gets CSV with the columns window_start, window_end, sensor and cars, in UTC.
#[derive(Parser)]
#[command(name = "traffic_lights")]
pub struct Args {
    /// CSV files, folders of them, or - for standard input
    #[arg(conflicts_with = "socket")]
    files: Vec<PathBuf>,
    /// Read rows live from a TCP server. Bare `sensor,cars` lines are timed by the clock
    #[arg(long, value_name = "HOST:PORT")]
    pub socket: Option<String>,
    /// How often to try the socket again, a second apart, when it is down or closes
    #[arg(long, value_name = "N", default_value_t = 0, requires = "socket")]
    retries: u32,

    /// The length of a window, such as 500ms, 5s, 15min, 1h or 1d
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = length)]
    window: Duration,
    /// Start a window this often: a duration, or with --count a number of rows
    #[arg(long, value_name = "STEP")]
    slide: Option<String>,
    /// Windows of N rows per sensor, in the order read, shown from their earliest row to their latest
    #[arg(long, value_name = "N", conflicts_with_all = ["window", "session"], value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Windows that end when a sensor has had no row for this long
    #[arg(long, value_name = "GAP", value_parser = length, conflicts_with_all = ["window", "slide"])]
    session: Option<Duration>,
    /// How far rows may be out of order. Windows then close as rows are read, and later rows are left
    /// out and reported [default: any order; 2s on a socket]
    #[arg(long, value_name = "DURATION", value_parser = delay)]
    max_delay: Option<Duration>,
    /// The zone of times that name none, such as Europe/Paris. Windows of whole days start at its midnight
    #[arg(long, value_name = "NAME")]
    pub time_zone: Option<TimeZone>,
    /// How to read a date such as 03/04/2024
    #[arg(long)]
    date_order: Option<Order>,

    /// Write CSV to this file
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the output file if it exists
    #[arg(long, requires = "output")]
    pub overwrite: bool,
    /// How many shards count at once [default: one per core]
    #[arg(long, value_name = "N")]
    pub parallelism: Option<usize>,
    /// Read no faster than this
    #[arg(long, value_name = "ROWS_PER_SECOND")]
    pub rate: Option<f64>,

    /// Keep checkpoints here. The same command then resumes after Ctrl-C or a crash
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The longest time between checkpoints [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = length)]
    pub checkpoint_interval: Option<Duration>,
    /// Take the restart strategy and other defaults from a Flink configuration file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// When resuming, whether standard input is the same rows again or only new ones
    #[arg(long, value_name = "ROWS")]
    resume_stdin: Option<Rows>,

    #[command(flatten)]
    pub membership: Membership,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rows {
    Same,
    New,
}

/// Flink takes a bare number for milliseconds, but someone who types `--window 5` does not mean that.
fn delay(text: &str) -> Result<Duration, BoxError> {
    match text.trim().parse::<u64>() {
        Ok(1..) => Err(format!("add a unit, as in {text}s or {text}ms").into()),
        _ => Ok(parse_duration(text)?),
    }
}

fn length(text: &str) -> Result<Duration, BoxError> {
    Some(delay(text)?).filter(|length| !length.is_zero()).ok_or("it must be more than zero".into())
}

pub enum Windows {
    Tumbling(Duration),
    Sliding(Duration, Duration),
    Days(Calendar),
    Session(Duration),
    Count(u64, Option<u64>),
}

impl Args {
    pub fn uses_sample(&self) -> bool {
        self.files.is_empty() && self.socket.is_none()
    }

    fn reads_stdin(&self) -> bool {
        self.files.iter().any(|file| file.as_os_str() == "-")
    }

    pub fn waits_for_end_of_stdin(&self) -> bool {
        self.reads_stdin() && self.max_delay.is_none() && self.count.is_none()
    }

    pub fn input(&self) -> Result<Input, BoxError> {
        let input = match &self.socket {
            Some(address) => return Ok(Input::socket(address).retries(self.retries, Duration::from_secs(1))),
            None if self.uses_sample() => return Ok(Input::text(include_str!("../data/passages.csv"))),
            None if !self.reads_stdin() => Input::files(&self.files),
            None if self.files.len() == 1 => Input::stdin(),
            None => return Err("standard input (-) cannot be read together with files".into()),
        };
        let input = if self.max_delay.is_none() { input.bounded() } else { input };
        Ok(match self.resume_stdin {
            Some(Rows::Same) => input.on_resume(Resume::SameInput),
            Some(Rows::New) => input.on_resume(Resume::NewInput),
            None => input,
        })
    }

    pub fn watermarks(&self) -> WatermarkStrategy {
        let delay = self.max_delay.or(self.socket.as_ref().map(|_| Duration::from_secs(2)));
        delay.map_or(AnyOrder.into(), |delay| MaxDelay(delay).into())
    }

    pub fn date_order(&self) -> Option<DateOrder> {
        self.date_order.map(|order| match order {
            Order::DayFirst => DateOrder::DayFirst,
            Order::MonthFirst => DateOrder::MonthFirst,
        })
    }

    pub fn windows(&self) -> Result<Windows, BoxError> {
        if let Some(size) = self.count {
            let rows = |text: &String| {
                text.parse().map_err(|_| format!("with --count, --slide is a number of rows, not {text:?}"))
            };
            return Ok(Windows::Count(size, self.slide.as_ref().map(rows).transpose()?));
        }
        let slide =
            self.slide.as_deref().map(length).transpose().map_err(|error| format!("--slide: {error}"))?;
        let is_days = self.window.as_nanos().is_multiple_of(DAY.as_nanos());
        let days = u16::try_from(self.window.as_secs() / DAY.as_secs())
            .ok()
            .and_then(NonZeroU16::new)
            .filter(|_| is_days);
        Ok(
            match (
                self.session,
                slide.filter(|&slide| slide != self.window),
                days.zip(self.time_zone.clone()),
            ) {
                (Some(gap), ..) => Windows::Session(gap),
                (_, Some(_), Some(_)) => {
                    return Err("windows of local days cannot slide; leave out --slide or --time-zone".into());
                }
                (_, Some(slide), None) => Windows::Sliding(self.window, slide),
                (_, None, Some((days, zone))) => Windows::Days(Calendar::days(days, zone)),
                (_, None, None) => Windows::Tumbling(self.window),
            },
        )
    }
}
