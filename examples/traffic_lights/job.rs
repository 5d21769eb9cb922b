//! The job itself.

use greenwave::prelude::*;
use greenwave::{Stream, TimeFormat};

use crate::args::{Args, Windows};

#[derive(Clone, Serialize, Deserialize)]
struct Passage {
    timestamp: Timestamp,
    #[serde(deserialize_with = "sensor_name")]
    sensor: String,
    cars: u64,
}

/// A row from a socket, where a bare `sensor,cars` is allowed too.
#[derive(Clone, Deserialize)]
struct LiveRow {
    timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "sensor_name")]
    sensor: String,
    cars: u64,
}

/// The cars that passed one sensor in one window.
pub type Count = WindowResult<String, u64>;

pub fn cars_per_window(job: &Job, input: Input, args: &Args) -> Result<Stream<Count>, BoxError> {
    let windows = args.windows()?;
    let format =
        TimeFormat { zone: args.time_zone.clone().unwrap_or_default(), date_order: args.date_order() };
    let event_time =
        |passages: Stream<Passage>| passages.event_time(|p| p.timestamp, args.watermarks()).name("time");
    if args.socket.is_none() {
        let passages = paced(job.source(Csv::new(input).time_format(format)), args);
        return Ok(count(event_time(passages), &windows, "cars"));
    }

    let rows = Csv::new(input)
        .time_format(format)
        .or_columns(["timestamp", "sensor", "cars"])
        .or_columns(["sensor", "cars"]);
    let rows: Stream<LiveRow> = paced(job.source(rows), args);
    rows.bad_records().for_each(|bad| eprintln!("skipped {bad}")).name("bad rows").at_least_once();
    let passage = |LiveRow { timestamp, sensor, cars }| Passage {
        timestamp: timestamp.unwrap_or_else(Timestamp::now),
        sensor,
        cars,
    };
    let (stamped, bare) = rows.partition(|row| row.timestamp.is_some());
    let by_the_clock = count(bare.map(passage).processing_time(), &windows, "cars by the clock");
    Ok(count(event_time(stamped.map(passage)), &windows, "cars").union(by_the_clock))
}

fn count(passages: Stream<Passage>, windows: &Windows, name: &str) -> Stream<Count> {
    let by_sensor = passages.key_by_ref(|p| &p.sensor);
    let windows = match *windows {
        Windows::Tumbling(size) => by_sensor.window(Tumbling::of(size)),
        Windows::Sliding(size, slide) => by_sensor.window(Sliding::of(size, slide)),
        Windows::Days(ref calendar) => by_sensor.window(calendar.clone()),
        Windows::Session(gap) => by_sensor.window(Session::with_gap(gap)),
        Windows::Count(size, None) => {
            return by_sensor.count_window(size).process(span_and_sum).name(name).try_map(|it| it);
        }
        Windows::Count(size, Some(slide)) => {
            return by_sensor
                .sliding_count_window(size as usize, slide)
                .process(span_and_sum)
                .name(name)
                .try_map(|it| it);
        }
    };
    windows.sum(|p| p.cars).name(name).sorted().name(format!("{name} in order"))
}

/// A count window has no bounds in time, so it is shown from its earliest row to its latest.
fn span_and_sum(key: String, _: Window, passages: Vec<Passage>) -> Option<Result<Count, greenwave::Error>> {
    let times = || passages.iter().map(|p| p.timestamp);
    let (start, end) = (times().min()?, times().max()?);
    let sum = passages.iter().try_fold(0u64, |sum, p| sum.checked_add(p.cars));
    Some(
        sum.map(|value| Count { start, end, key, value })
            .ok_or_else(|| greenwave::Error::permanent("the sum overflows u64")),
    )
}

fn paced<T: Send + 'static>(rows: Stream<T>, args: &Args) -> Stream<T> {
    args.rate.into_iter().fold(rows.name("input"), |rows, rate| rows.max_rate(rate))
}

fn sensor_name<'de, D: serde::Deserializer<'de>>(cell: D) -> Result<String, D::Error> {
    Some(String::deserialize(cell)?)
        .filter(|name| !name.is_empty())
        .ok_or_else(|| serde::de::Error::custom("it is empty"))
}
