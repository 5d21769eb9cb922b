//! Keeps a running count of each word on standard input, and prints all the counts every second.

use std::io::Write;

use greenwave::prelude::*;

fn main() -> greenwave::Result<()> {
    let job = Job::new("word count").restart(Restart::fixed_delay(3, Duration::from_secs(1)));
    let lines = job.source(Text::new(Input::stdin()));
    lines.bad_records().for_each(|bad| eprintln!("skipped {bad}"));
    lines
        .micro_batches(Duration::from_secs(1))
        .flat_map(|line| Vec::from_iter(line.split_whitespace().map(str::to_lowercase)))
        .count_by_value()
        .update_state_by_key(|counts, total: Option<u64>| Some(counts.into_iter().chain(total).sum::<u64>()))
        .foreach_batch(|end, mut totals| {
            totals.sort();
            Ok(writeln!(std::io::stdout(), "{end}  {totals:?}")?)
        });
    job.run().map(drop)
}
