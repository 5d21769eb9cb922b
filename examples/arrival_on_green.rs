//! The share of cars that reach a signal while it is green, per phase and quarter of an hour.
//!
//! It reads two hours of a real controller's log (see `data/README.md`). A temporal join gives each
//! arrival the colour that its phase had at that instant.

use std::collections::HashMap;

use greenwave::prelude::*;

const GREEN: u16 = 1;
const YELLOW: u16 = 8;
const RED: u16 = 10;
const DETECTOR_ON: u16 = 82;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    timestamp: Timestamp,
    device_id: u32,
    event_id: u16,
    /// A phase or a detector, depending on the event.
    parameter: i32,
}

#[derive(Clone, Deserialize)]
struct Detector {
    device_id: u32,
    phase: i32,
    parameter: i32,
    function: String,
}

/// Counts arrivals, and those on green.
struct OnGreen;

impl Aggregate<(Event, Option<Event>)> for OnGreen {
    type Accumulator = (u32, u32);
    type Output = (u32, u32);
    const COMMUTATIVE: bool = true;

    fn create(&self) -> (u32, u32) {
        (0, 0)
    }

    fn add(&self, counts: &mut (u32, u32), (_, light): &(Event, Option<Event>)) -> Result<(), BoxError> {
        self.merge(counts, (1, light.as_ref().is_some_and(|light| light.event_id == GREEN).into()))
    }

    fn merge(&self, counts: &mut (u32, u32), other: (u32, u32)) -> Result<(), BoxError> {
        *counts = (counts.0 + other.0, counts.1 + other.1);
        Ok(())
    }

    fn finish(&self, counts: (u32, u32)) -> Result<(u32, u32), BoxError> {
        Ok(counts)
    }
}

/// The phase of each detector that sits ahead of the stop line, by device and detector.
fn advance_detectors() -> Result<HashMap<(u32, i32), i32>, BoxError> {
    let job = Job::new("detectors");
    let phases = job
        .source(Csv::<Detector>::new(Input::text(include_str!("data/detectors.csv"))))
        .filter_map(|it| (it.function == "Advance").then_some(((it.device_id, it.parameter), it.phase)))
        .collect();
    job.run()?;
    Ok(phases.take().into_iter().collect())
}

fn main() -> Result<(), BoxError> {
    env_logger::init();
    let phases = advance_detectors()?;
    let phase_of = |event: &Event| (event.device_id, event.parameter);

    let job = Job::new("arrival on green");
    let (detections, others) = job
        .source(Csv::<Event>::new(Input::text(include_str!("data/events.csv"))))
        .event_time(|event| event.timestamp, MaxDelay(Duration::from_secs(1)))
        .partition(|event| event.event_id == DETECTOR_ON);
    let lights = others.filter(|event| [GREEN, YELLOW, RED].contains(&event.event_id));
    detections
        .filter_map(move |event| {
            Some(Event { parameter: *phases.get(&(event.device_id, event.parameter))?, ..event })
        })
        .key_by(phase_of)
        .temporal_join(lights.key_by(phase_of))
        .left_outer()
        .key_by(move |(arrival, _)| phase_of(arrival))
        .window(Tumbling::of(Duration::from_secs(15 * 60)))
        .aggregate(OnGreen)
        .sorted()
        .map(|WindowResult { start, key: (device, phase), value: (arrivals, on_green), .. }| {
            (start, device, phase, arrivals, on_green as f32 / arrivals as f32)
        })
        .write_csv_with(
            Destination::stdout(),
            CsvStyle::default().header(["start", "device", "phase", "arrivals", "on_green"]),
        );
    eprintln!("{}", job.run()?);
    Ok(())
}
