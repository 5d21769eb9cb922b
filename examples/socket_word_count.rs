//! Counts the words typed into a socket, in windows of 5 s that slide by 1 s.
//!
//! Run `nc -l 9999` in one terminal, and `cargo run --example socket_word_count` in another.

use greenwave::prelude::*;

fn main() -> Result<(), BoxError> {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("greenwave=warn")).init();
    let address = std::env::args().nth(1).unwrap_or("localhost:9999".into());

    let job = Job::new("socket word count");
    let lines = job.source(Text::new(Input::socket(address)));
    lines.bad_records().for_each(|bad| eprintln!("skipped {bad}"));
    lines
        .flat_map_into(|line, words| words.extend(line.split_whitespace().map(str::to_lowercase)))
        .processing_time()
        .key_by_ref(|word| word)
        .window(Sliding::of(Duration::from_secs(5), Duration::from_secs(1)))
        .count()
        .sorted()
        .map(|count| format!("{}  {}: {}", count.end, count.key.escape_debug(), count.value))
        .write_text(Destination::stdout());
    eprintln!("{}", job.run()?);
    Ok(())
}
