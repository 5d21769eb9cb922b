//! What a person at a terminal sees.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use greenwave::Progress;
use indicatif::{ProgressBar, ProgressStyle};

use crate::job::Count;

/// A job that takes less than this needs no sign of life.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn line(count: &Count) -> String {
    format!(
        "{} to {}   sensor {:<12} {:>6} cars",
        count.start,
        count.end,
        count.key.escape_debug().to_string(),
        count.value
    )
}

/// A row per window and a column per sensor. It gives way to CSV on standard output.
pub fn show_grid(counts: &[Count]) -> io::Result<()> {
    let sensors: BTreeSet<(usize, &str)> =
        counts.iter().map(|count| (count.key.len(), &*count.key)).collect();
    let mut windows = BTreeMap::<_, BTreeMap<&str, u64>>::new();
    counts
        .iter()
        .for_each(|count| _ = windows.entry(count.window()).or_default().insert(&count.key, count.value));
    let row = |label: &str, cell: &dyn Fn(&str) -> String, total: String| {
        let cells: String = sensors.iter().map(|(_, sensor)| format!("{:>3}", cell(sensor))).collect();
        format!("{label:<8}{cells}{total:>6}\n")
    };
    let mut grid = "Cars per sensor and window at one intersection, 15 April 2024\n".to_owned();
    grid += "(data: atspm, by Shawn Strasser, Oregon Department of Transportation)\n\n";
    grid += &row("sensor", &str::to_owned, "all".into());
    for (window, cars) in &windows {
        let cell = |sensor: &str| cars.get(sensor).map_or("·".into(), u64::to_string);
        grid += &row(&window.start.to_string()[11..19], &cell, cars.values().sum::<u64>().to_string());
    }
    if io::stdout().is_terminal() {
        io::stdout().write_all(grid.as_bytes())
    } else {
        io::stderr().write_all(grid.as_bytes())
    }
}

/// Shows a progress bar for long files, or says why standard input gives no results yet.
pub fn while_waiting<T>(progress: Option<Progress>, waits_for_end: bool, wait: impl FnOnce() -> T) -> T {
    let (working, done) = mpsc::channel::<()>();
    let is_working = move |pause| done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        scope.spawn(move || match progress {
            _ if !is_working(PATIENCE) => {}
            Some(progress) if io::stderr().is_terminal() => {
                let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
                let bar = ProgressBar::new(progress.bytes().1)
                    .with_style(style.unwrap_or(ProgressStyle::default_bar()));
                while is_working(Duration::from_millis(100)) {
                    bar.set_position(progress.bytes().0);
                }
                bar.finish_and_clear();
            }
            _ if waits_for_end => {
                eprintln!("results follow when standard input ends; with --max-delay they come live")
            }
            _ => {}
        });
        let outcome = wait();
        drop(working);
        outcome
    })
}
