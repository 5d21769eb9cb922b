//! Every operator, with 10,000 integer keys and with as many `String` keys.

use greenwave::prelude::*;
use greenwave::{Key, Stream};

use crate::{job, random, throughput};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
struct Event<K> {
    key: K,
    time: i64,
    value: u32,
}

/// Sets a timer a second after each record, in place of the one before.
struct Timeout<K>(std::marker::PhantomData<fn(K)>);

impl<K: Key> ProcessFunction for Timeout<K> {
    type Key = K;
    type In = Event<K>;
    type State = Timer;
    type Out = ();

    fn on_record(
        &self,
        _: Event<K>,
        pending: &mut Option<Timer>,
        context: &mut ProcessContext<'_, K, ()>,
    ) -> Result<(), BoxError> {
        let timer = Timer::event_time(context.timestamp() + SECOND);
        pending.replace(timer).into_iter().for_each(|earlier| context.delete_timer(earlier));
        context.set_timer(timer);
        Ok(())
    }

    fn on_timer(
        &self,
        _: Timer,
        pending: &mut Option<Timer>,
        context: &mut ProcessContext<'_, K, ()>,
    ) -> Result<(), BoxError> {
        *pending = None;
        context.emit(());
        Ok(())
    }
}

pub fn run() {
    with_keys("integer", |number| number);
    with_keys("String", |number| ["sensor-", itoa::Buffer::new().format(number)].concat());
    throughput("map, filter, flat_map", 50_000_000, |count| {
        let job = job();
        job.generate(count, random).map(|n| n / 3).filter(|n| n % 16 > 0).flat_map(|n| [n]).count().collect();
        job
    });
    for (name, hot_share) in [("rolling count, even keys", 0), ("rolling count, one key has 90%", 9)] {
        throughput(name, 20_000_000, |count| {
            let job = job();
            job.generate(count, move |i| if random(i) % 10 < hot_share { 0 } else { random(!i) % 10_000 })
                .key_by(|&n| n)
                .count()
                .count()
                .collect();
            job
        });
    }
}

fn with_keys<K: Key + Ord>(kind: &str, key_of: fn(u64) -> K) {
    type Events<'a, K> = &'a dyn Fn(u64) -> KeyedStream<K, Event<K>>;
    type Build<'a, K> = &'a dyn Fn(Events<'_, K>) -> Stream<u64>;
    let tumbling = || Tumbling::of(5 * SECOND);
    let sliding = || Sliding::of(20 * SECOND, 5 * SECOND);
    let benches: [(&str, Build<'_, K>); 18] = [
        ("rolling sum", &|events| events(0).sum(|it| u64::from(it.value)).count()),
        ("deduplicate with time to live", &|events| {
            events(0).time_to_live(SECOND, TimeDomain::Event).deduplicate().count()
        }),
        ("process with timers", &|events| events(0).process(Timeout(std::marker::PhantomData)).count()),
        ("tumbling sum", &|events| events(0).window(tumbling()).sum(|it| it.value).count()),
        ("tumbling reduce", &|events| events(0).window(tumbling()).reduce(|_, last| last).count()),
        ("tumbling process", &|events| events(0).window(tumbling()).process(|_, _, all| [all.len()]).count()),
        ("tumbling top 10", &|events| events(0).window(tumbling()).count().top_n(10).count()),
        ("sliding sum", &|events| events(0).window(sliding()).sum(|it| it.value).count()),
        ("sliding float sum", &|events| events(0).window(sliding()).sum(|it| f64::from(it.value)).count()),
        ("calendar sum", &|events| events(0).window(Calendar::day(TimeZone::UTC)).sum(|it| it.value).count()),
        ("sessions", &|events| events(0).window(Session::with_gap(SECOND)).count().count()),
        ("sliding count window", &|events| events(0).sliding_count_window(10, 5).sum(|it| it.value).count()),
        ("continuous trigger", &|events| {
            events(0).window(tumbling()).trigger(Continuous::event_time(SECOND)).count().count()
        }),
        ("window of windows", &|events| {
            events(0).window(tumbling()).count().window_all(sliding()).max(|it| it.value).count()
        }),
        ("window join", &|events| events(1).connect(events(2)).window(Tumbling::of(SECOND)).join().count()),
        ("interval join", &|events| {
            events(1).interval_join(events(2), Duration::ZERO..SECOND).inner().count()
        }),
        ("full outer interval join", &|events| {
            events(1).interval_join(events(2), Duration::ZERO..SECOND).full_outer().count()
        }),
        ("temporal join", &|events| events(1).temporal_join(events(2)).inner().count()),
    ];
    for (name, build) in benches {
        throughput(&format!("{name}, {kind} keys"), 5_000_000, |count| {
            let job = job();
            // Streams 1 and 2 are the halves of a join's input.
            let events = |stream: u64| {
                let (count, per_milli) = if stream == 0 { (count, 16) } else { (count / 2, 8) };
                let event = move |index| {
                    let bits = random(index * 3 + stream);
                    Event {
                        key: key_of(bits % 10_000),
                        time: (index / per_milli + (bits >> 56)) as i64,
                        value: (bits >> 32) as u8 as u32,
                    }
                };
                job.generate(count, event).event_time(|it| it.time, MaxDelay(SECOND)).key_by_ref(|it| &it.key)
            };
            build(&events).collect();
            job
        });
    }
}
