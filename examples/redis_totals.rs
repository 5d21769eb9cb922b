//! Keeps each sensor's total of cars in the Redis hash `cars`, for other services to read. Kill it and
//! run it again: every car is still added once.
//!
//! `REDIS_URL=redis://localhost cargo run --features redis --example redis_totals -- [STATE_DIR]`

use greenwave::Redis;
use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Passage {
    timestamp: Timestamp,
    sensor: String,
    cars: u64,
}

fn main() -> Result<(), BoxError> {
    let redis = Redis::new(&std::env::var("REDIS_URL").map_err(|_| "set REDIS_URL")?)?;
    let job = Job::new("totals").state_dir(std::env::args().nth(1).unwrap_or("totals-state".into()));
    let job = job.on_event(|event| {
        if let JobEvent::Failed(error) = event {
            eprintln!("{error}")
        }
    });
    job.source(Csv::<Passage>::new(Input::text(include_str!("data/passages.csv"))))
        .event_time(|passage| passage.timestamp, MaxDelay(Duration::from_secs(2)))
        .key_by_ref(|passage| &passage.sensor)
        .window(Tumbling::of(Duration::from_secs(60)))
        .sum(|passage| passage.cars)
        .map(|minute| ("cars", minute.key, minute.value))
        .write_to(redis.increment_hash());
    println!("{}; see `redis-cli HGETALL cars`", job.run()?);
    Ok(())
}
