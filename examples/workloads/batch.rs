//! The batch jobs.

use greenwave::prelude::*;

use crate::input::{Event, Generator};
use crate::tally::{Tally, fnv};

/// The number of results, and their checksum.
type Total = DataSet<(u64, u64)>;

pub fn word_count(job: &BatchJob, count: u64, generator: Generator) -> Total {
    job.generate(count, generator.lines())
        .flat_map_into(|line, words| words.extend(line.split_ascii_whitespace().map(str::to_owned)))
        .group_by_ref(|word| word)
        .count()
        .aggregate(Tally(|(word, count): &(String, u64)| [fnv(word), *count]))
}

pub fn events(job: &BatchJob, count: u64, generator: Generator) -> DataSet<Event> {
    job.generate(count, move |i| generator.event(i, i / 16))
}

pub fn group_by(events: &DataSet<Event>) -> Total {
    let sums = events.group_by(|event| event.key).sum(|event| u64::from(event.value));
    sums.aggregate(Tally(|&(key, sum): &(u32, u64)| [key.into(), sum]))
}

pub fn distinct(events: &DataSet<Event>) -> Total {
    events.map(|event| event.key).distinct().aggregate(Tally(|&key: &u32| [key.into()]))
}

pub fn join(job: &BatchJob, count: u64, generator: Generator) -> Total {
    let orders = job.generate(count / 2, move |n| generator.order(n)).group_by(|order| order.key);
    let payments = job.generate(count / 2, move |n| generator.payment(n)).group_by(|payment| payment.key);
    orders.join(payments).inner().aggregate(Tally(crate::joined))
}

pub fn sort(events: &DataSet<Event>) -> Total {
    let ranked = events.sort_by_key(|event| event.key).zip_with_index();
    ranked.aggregate(Tally(|(rank, event): &(u64, Event)| [*rank, event.key.into()]))
}
