//! Cars per sensor and minute, from the topic `passages` to the topic `car-counts`.
//!
//! Create both topics, set `KAFKA_URL=kafka://localhost:9092`, and run
//! `cargo run --features kafka --example kafka_traffic -- load`, and then with `count` or `follow`.

use greenwave::Kafka;
use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Passage {
    timestamp: Timestamp,
    sensor: String,
    cars: u64,
}

fn count(job: &Job, kafka: &Kafka, passages: greenwave::KafkaSource<Passage>) {
    let delay = MaxDelay(Duration::from_secs(2)).idle_after(Duration::from_secs(10));
    job.source(passages)
        .event_time(|passage| passage.timestamp, delay)
        .key_by_ref(|passage| &passage.sensor)
        .window(Tumbling::of(Duration::from_secs(60)))
        .sum(|passage| passage.cars)
        .write_to(
            kafka.write_json("car-counts").key(|minute: &WindowResult<String, u64>| minute.key.clone()),
        );
}

fn main() -> Result<(), BoxError> {
    let kafka = Kafka::new(&std::env::var("KAFKA_URL").map_err(|_| "set KAFKA_URL")?)?;
    let mut job = Job::new("traffic");
    match std::env::args().nth(1).as_deref() {
        Some("load") => {
            job.source(Csv::new(Input::text(include_str!("data/passages.csv"))))
                .write_to(kafka.write_json("passages").key(|passage: &Passage| passage.sensor.clone()));
        }
        Some("count") => count(&job, &kafka, kafka.read_json("passages").until_end()),
        Some("follow") => {
            job = job.state_dir("traffic-state");
            count(&job, &kafka, kafka.read_json("passages"));
        }
        _ => {
            return Err(
                "say `load` for the sample, `count` for what is in the topic, or `follow` to go on".into()
            );
        }
    }
    let running = job.start()?;
    let handle = running.handle();
    ctrlc::set_handler(move || handle.request_stop())?;
    println!("{}", running.wait()?);
    Ok(())
}
