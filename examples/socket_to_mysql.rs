//! Adds the words that come through a socket to their counts in a table, each once.
//!
//! Start `nc -lk 9999`, set `MYSQL_URL`, and run
//! `cargo run --features mysql --example socket_to_mysql -- [HOST:PORT] [STATE_DIR]`.

use greenwave::MySql;
use greenwave::prelude::*;

const LONGEST_WORD: usize = 190;

fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().unwrap_or("localhost:9999".into());
    let db = MySql::new(&std::env::var("MYSQL_URL").map_err(|_| "set MYSQL_URL")?)?;
    let columns =
        format!("word VARCHAR({LONGEST_WORD}) COLLATE utf8mb4_bin PRIMARY KEY, count BIGINT NOT NULL");
    db.execute(&format!("CREATE TABLE IF NOT EXISTS word_counts ({columns})"), ())?;

    let job = Job::new("words").state_dir(arguments.next().unwrap_or("words-state".into()));
    let job = job.on_event(|event| {
        if let JobEvent::Failed(error) = event {
            eprintln!("{error}")
        }
    });
    job.source(Text::new(Input::socket(address)))
        .flat_map_into(|line: String, words| {
            words.extend(
                line.split_whitespace().map(|word| (String::from_iter(word.chars().take(LONGEST_WORD)), 1)),
            )
        })
        .write_to(db.upsert("word_counts", ["word"]).adding("count"));
    let running = job.start()?;
    let handle = running.handle();
    ctrlc::set_handler(move || handle.request_stop())?;
    println!("{}; see the table word_counts", running.wait()?);
    Ok(())
}
