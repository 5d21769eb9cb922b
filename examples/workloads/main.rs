//! The jobs of the side-by-side benchmark, whose contract is in `benches/peers/README.md`.

mod batch;
mod input;
#[path = "../traffic_lights/membership.rs"]
mod membership;
mod tally;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use greenwave::Stream;
use greenwave::prelude::*;

use crate::input::{Event, Generator};
use crate::tally::{Tally, fnv};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DISORDER: MaxDelay = MaxDelay(Duration::from_secs(2));
const FIVE_SECONDS: Duration = Duration::from_secs(5);
const TEN_SECONDS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    TrafficTumbling,
    TrafficSliding,
    Sessions,
    CountWindow,
    IntervalJoin,
    KeyedState,
    TrafficCsv,
    BatchWordCount,
    BatchGroupBy,
    BatchDistinct,
    BatchJoin,
    BatchSort,
}

/// Runs one benchmark job, and prints its number of results, their checksum and its time.
#[derive(Parser)]
struct Args {
    workload: Workload,
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    #[arg(long, default_value_t = 1)]
    parallelism: usize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    keys: Option<u32>,
    #[arg(long, required_if_eq("workload", "traffic-csv"))]
    input: Option<PathBuf>,
    #[arg(long, value_parser = greenwave::parse_duration)]
    checkpoint_interval: Option<Duration>,
    #[arg(long)]
    state_dir: Option<PathBuf>,
    /// For the batch jobs, in MiB.
    #[arg(long, default_value_t = 1024)]
    memory_budget: u32,
    #[command(flatten)]
    membership: membership::Membership,
}

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    timestamp: u64,
    sensor: String,
    cars: u32,
}

fn joined((order, payment): &(Event, Event)) -> [u64; 5] {
    [order.key.into(), order.time, order.value.into(), payment.time, payment.value.into()]
}

/// Runs the workload, and gives the digests of its results, added up.
fn run(args: &Args) -> greenwave::Result<Vec<(u64, u64)>> {
    let job = args.membership.apply(Job::new("workload").parallelism(args.parallelism))?;
    let job = args.checkpoint_interval.into_iter().fold(job, Job::checkpoint_interval);
    let job = args.state_dir.iter().fold(job, Job::state_dir);
    let batch = BatchJob::new("workload")
        .parallelism(args.parallelism)
        .memory_budget((args.memory_budget as usize) << 20);
    let generator = |usual_keys| Generator { seed: args.seed, keys: args.keys.unwrap_or(usual_keys) };
    let by_key =
        |events: Stream<Event>| events.event_time(|event| event.time, DISORDER).key_by(|event| event.key);
    let readings = |generator: Generator| job.generate(args.events, move |i| generator.event(i, i / 16));
    let sum_fields =
        Tally(|it: &WindowResult<u32, u32>| [it.key.into(), it.start.millis() as u64, it.value.into()]);
    let events = || batch::events(&batch, args.events, generator(1_000_000));
    let total = match args.workload {
        Workload::TrafficTumbling => by_key(readings(generator(1_000)))
            .window(Tumbling::of(FIVE_SECONDS))
            .sum(|event| event.value)
            .aggregate(sum_fields),
        Workload::TrafficSliding => by_key(readings(generator(1_000)))
            .window(Sliding::of(Duration::from_secs(60), FIVE_SECONDS))
            .sum(|event| event.value)
            .aggregate(sum_fields),
        Workload::Sessions => {
            let generator = generator(200_000);
            by_key(job.generate(args.events, move |i| generator.event(i, i / 32)))
                .window(Session::with_gap(TEN_SECONDS))
                .count()
                .aggregate(Tally(|it: &WindowResult<u32, u64>| {
                    [it.key.into(), it.start.millis() as u64, it.end.millis() as u64, it.value]
                }))
        }
        Workload::CountWindow => job
            .generate(args.events, generator(10_000).lines())
            .flat_map_into(|line, words| words.extend(line.split_ascii_whitespace().map(str::to_owned)))
            .key_by_ref(|word| word)
            .count_window(10)
            .count()
            .aggregate(Tally(|it: &WindowResult<String, u64>| [fnv(&it.key), it.value])),
        Workload::IntervalJoin => {
            let generator = generator(100_000);
            let orders = by_key(job.generate(args.events / 2, move |n| generator.order(n)));
            let payments = by_key(job.generate(args.events / 2, move |n| generator.payment(n)));
            orders.interval_join(payments, Duration::ZERO..=TEN_SECONDS).inner().aggregate(Tally(joined))
        }
        Workload::KeyedState => readings(generator(2_000_000))
            .key_by(|event| event.key)
            .count()
            .aggregate(Tally(|&(key, count): &(u32, u64)| [key.into(), count])),
        Workload::TrafficCsv => job
            .source(Csv::<Row>::new(Input::files(&args.input)))
            .event_time(|row| row.timestamp, DISORDER)
            .key_by_ref(|row| &row.sensor)
            .window(Tumbling::of(FIVE_SECONDS))
            .sum(|row| row.cars)
            .aggregate(Tally(|it: &WindowResult<String, u32>| {
                [fnv(&it.key), it.start.millis() as u64, it.value.into()]
            })),
        Workload::BatchWordCount => {
            return batch::word_count(&batch, args.events, generator(10_000)).collect();
        }
        Workload::BatchGroupBy => return batch::group_by(&events()).collect(),
        Workload::BatchDistinct => return batch::distinct(&events()).collect(),
        Workload::BatchJoin => return batch::join(&batch, args.events, generator(100_000)).collect(),
        Workload::BatchSort => return batch::sort(&events()).collect(),
    }
    .collect();
    job.run()?;
    Ok(total.take())
}

fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    let started = Instant::now();
    let (results, checksum) = run(&args)?.pop().unwrap_or_default();
    let seconds = started.elapsed().as_secs_f64();
    println!(r#"{{"results": {results}, "checksum": "{checksum}", "seconds": {seconds}}}"#);
    Ok(())
}
