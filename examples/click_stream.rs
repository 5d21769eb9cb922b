//! A custom source of clicks, and the visits of each user in each window of 10 s.

use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    user: String,
    url: String,
    time: Timestamp,
}

/// Makes up half a minute of clicks that arrive up to a second out of order.
struct Clicks {
    random: fastrand::Rng,
    clock: Timestamp,
    left: u32,
}

impl Source for Clicks {
    type Record = Click;

    fn read(&mut self) -> Result<Next<Click>, BoxError> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(Next::End) };
        (self.left, self.clock) = (left, self.clock + Duration::from_millis(250));
        Ok(Next::Record(Click {
            user: ["alice", "bob", "cary", "mary"][self.random.usize(..4)].into(),
            url: ["/home", "/cart", "/search", "/product/7"][self.random.usize(..4)].into(),
            time: self.clock - Duration::from_millis(self.random.u64(..1000)),
        }))
    }
}

fn main() -> Result<(), BoxError> {
    env_logger::init();
    let job = Job::new("click stream");
    job.source(Clicks {
        random: fastrand::Rng::with_seed(1),
        clock: "2024-04-15 12:00:01".parse()?,
        left: 115,
    })
    .event_time(|click| click.time, MaxDelay(Duration::from_secs(1)))
    .key_by_ref(|click| &click.user)
    .window(Tumbling::of(Duration::from_secs(10)))
    .count()
    .sorted()
    .map(|visits| format!("{} to {}  {:<6} {:>3} visits", visits.start, visits.end, visits.key, visits.value))
    .write_text(Destination::stdout());
    eprintln!("{}", job.run()?);
    Ok(())
}
