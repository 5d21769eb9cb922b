//! Counts cars per sensor per window. Run it with no arguments for a demonstration, or with `--help`.

mod args;
mod job;
mod screen;

use std::error::Error as _;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;
use greenwave::prelude::*;
use greenwave::{Ending, Error, FlinkConfig, Stream};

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
    let hint = HINTS.iter().find(|(words, _)| message.contains(words));
    eprintln!("error: {message}{}", hint.map_or(String::new(), |(_, option)| format!(" ({option})")));
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<(), BoxError> {
    let job = Job::new("traffic");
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
    let counts = job::cars_per_window(&job, input, args)?;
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
    let (was_interrupted, handle) = (Arc::new(AtomicBool::new(false)), Arc::new(std::sync::OnceLock::new()));
    let (flag, job_handle) = (Arc::clone(&was_interrupted), Arc::clone(&handle));
    ctrlc::set_handler(move || {
        let job: &greenwave::JobHandle = job_handle.wait();
        if flag.swap(true, Ordering::Relaxed) { job.request_cancel() } else { job.request_stop() }
    })?;
    let running = job.start()?;
    handle.get_or_init(|| running.handle());
    let report = screen::while_waiting(progress, args.waits_for_end_of_stdin(), || running.wait())?;

    if args.uses_sample() {
        screen::show_grid(&Vec::from_iter(grid.try_iter()))?;
    }
    if was_interrupted.load(Ordering::Relaxed) && report.ending == Ending::Finished {
        eprintln!("interrupted: the counts cover only the rows read so far");
    }
    eprintln!("{report}");
    Ok(())
}

fn write(counts: Stream<Count>, args: &Args) {
    let destination = match &args.output {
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
