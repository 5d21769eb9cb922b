//! Counts cars per sensor per window. Run it with no arguments for a demonstration, or with `--help`.

mod args;
mod job;
mod membership;
mod screen;

use std::error::Error as _;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use clap::Parser;
use greenwave::prelude::*;
use greenwave::{Ending, Error, FlinkConfig, JobHandle, Stream};

use crate::args::Args;
use crate::job::Count;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The library's messages name its own calls. These are the options that make them.
const HINTS: [(&str, &str); 3] = [
    ("be overwritten", "--overwrite"),
    ("`on_resume`", "--resume-stdin"),
    ("the date order", "--date-order"),
];

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("greenwave=warn")).init();
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    let cause = error.downcast_ref::<Error>().and_then(|error| error.source()?.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        // The reader, such as `head`, has all it wants.
        return ExitCode::SUCCESS;
    }
    let message = error.to_string();
    // There is no option that gives up part of the state.
    let message = message
        .split(", or give up its state")
        .next()
        .unwrap_or_default()
        .replace("back, use", "back, or use")
        .replace(" with `Destination::overwrite`", "");
    let hint = HINTS.iter().find(|(words, _)| message.contains(words));
    eprintln!("error: {message}{}", hint.map_or(String::new(), |(_, option)| format!(" ({option})")));
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<(), BoxError> {
    let job = args.membership.apply(Job::new("traffic"))?;
    let job = args.parallelism.into_iter().fold(job, Job::parallelism);
    let job = args.state_dir.iter().fold(job, Job::state_dir);
    let job = args.checkpoint_interval.into_iter().fold(job, Job::checkpoint_interval);
    let job = args
        .config
        .iter()
        .map(FlinkConfig::load)
        .try_fold(job, |job, config| config.map(|it| job.config(it)))?;

    let input = args.input()?;
    let progress = input.progress();
    let warning = Once::new();
    let counts = job::cars_per_window(&job, input, args)?.inspect(move |count| {
        if (1_000_000_000..2_200_000_000).contains(&count.start.millis()) {
            warning.call_once(|| {
                eprintln!(
                    "warning: times fall in January 1970; numbers are read as milliseconds, not seconds"
                )
            });
        }
    });
    let (grid_rows, grid) = std::sync::mpsc::channel();
    write(
        if args.uses_sample() {
            counts.inspect(move |count| _ = grid_rows.send(count.clone()))
        } else {
            counts
        },
        args,
    );

    // The handler is in place first, so that no signal finds the job running without it.
    let (interrupted, handle) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::<JobHandle>::new()));
    let (first_signal, job_handle) = (Arc::clone(&interrupted), Arc::clone(&handle));
    // A second Ctrl-C ends it at once. One signal may arrive twice, from a terminal and from a wrapper.
    ctrlc::set_handler(move || match first_signal.get_or_init(Instant::now).elapsed() {
        since if since < Duration::from_millis(300) => job_handle.wait().request_stop(),
        _ => job_handle.wait().request_cancel(),
    })?;
    let running = job.start()?;
    handle.get_or_init(|| running.handle());
    let report = screen::while_waiting(progress, args.waits_for_end_of_stdin(), || running.wait())?;

    // The results are put in order, which the first process does.
    if args.uses_sample() && args.membership.process == 0 {
        screen::show_grid(&Vec::from_iter(grid.try_iter()))?;
    }
    if interrupted.get().is_some() && report.ending == Ending::Finished {
        eprintln!("interrupted: the counts cover only the rows read so far");
    }
    eprintln!("{report}");
    Ok(())
}

fn write(counts: Stream<Count>, args: &Args) {
    let output = args.output.as_ref().filter(|path| path.as_os_str() != "-");
    let destination = match output {
        Some(path) if args.overwrite => Destination::file(path).overwrite(),
        Some(path) => Destination::file(path),
        None => Destination::stdout(),
    };
    let sink = if args.output.is_some() || !io::stdout().is_terminal() {
        counts.write_csv_with(
            destination,
            CsvStyle::default().header(["window_start", "window_end", "sensor", "cars"]),
        )
    } else if args.uses_sample() {
        counts.for_each(drop)
    } else {
        counts.map(|count| screen::line(&count)).write_text(destination)
    };
    sink.name("output");
}
