//! A report on a real intersection, as a batch job: the passages at each kind of detector of each phase.

use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Passage {
    sensor: u32,
    cars: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Detector {
    parameter: u32,
    phase: u8,
    function: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    phase: Option<u8>,
    function: String,
    cars: u64,
}

fn main() -> greenwave::Result<()> {
    let data = |name| format!("{}/examples/data/{name}", env!("CARGO_MANIFEST_DIR"));
    let job = BatchJob::new("report");
    let passages = job.source(move || Csv::<Passage>::file(data("passages.csv")));
    let detectors = job.source(move || Csv::<Detector>::file(data("detectors.csv")));

    let per_sensor = passages.group_by(|passage| passage.sensor).sum(|passage| passage.cars);
    per_sensor
        .group_by(|&(sensor, _)| sensor)
        .join(detectors.group_by(|detector| detector.parameter))
        .hint(JoinHint::BroadcastHashSecond)
        .left_outer()
        .map(|((_, cars), detector)| match detector {
            Some(Detector { phase, function, .. }) => Line { phase: Some(phase), function, cars },
            None => Line { phase: None, function: "Unlisted".into(), cars },
        })
        .group_by(|line| (line.phase, line.function.clone()))
        .reduce(|a, b| Line { cars: a.cars + b.cars, ..a })
        .sort_by_key(|line| (line.phase, line.function.clone()))
        .write_csv_with(Destination::stdout(), CsvStyle::default())?;
    Ok(())
}
