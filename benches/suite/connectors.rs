//! Every source and sink.

use std::io::Write;
use std::net::TcpListener;

use greenwave::Stream;
use greenwave::prelude::*;

use crate::{job, random, throughput};

#[derive(Clone, Serialize, Deserialize)]
struct Row<T> {
    timestamp: T,
    sensor: String,
    cars: u32,
}

fn rows<T: Send + 'static>(job: &Job, count: u64, time: fn(i64) -> T) -> Stream<Row<T>> {
    job.generate(count, move |index| Row {
        timestamp: time(1_700_000_000_000 + index as i64 / 16),
        sensor: ["sensor-", itoa::Buffer::new().format(random(index) % 1000)].concat(),
        cars: (random(!index) % 10) as u32,
    })
}

struct Counter(u64);

impl Source for Counter {
    type Record = u64;

    fn read(&mut self) -> Result<Next<u64>, BoxError> {
        self.0 -= 1;
        Ok(if self.0 == 0 { Next::End } else { Next::Record(self.0) })
    }
}

pub fn run() {
    const LARGE: u64 = 3_000_000;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let file = || Destination::file(&path).overwrite();
    let with = |build: &dyn Fn(&Job)| {
        let job = job();
        build(&job);
        job
    };
    let prepare = |build: &dyn Fn(&Job)| _ = with(build).run().unwrap();

    throughput("write CSV", LARGE, |count| {
        with(&|job| drop(rows(job, count, |millis| millis).write_csv(file())))
    });
    throughput("write CSV with date-times", LARGE, |count| {
        with(&|job| drop(rows(job, count, Timestamp::from_millis).write_csv(file())))
    });
    throughput("write CSV exactly once", LARGE, |count| {
        with(&|job| drop(rows(job, count, |millis| millis).write_csv(file())))
            .checkpoint_interval(Duration::from_secs(1))
    });
    throughput("write JSON Lines", LARGE, |count| {
        with(&|job| drop(rows(job, count, |millis| millis).write_json_lines(file())))
    });
    throughput("read CSV", LARGE, |count| {
        prepare(&|job| drop(rows(job, count, |millis| millis).write_csv(file())));
        with(&|job| drop(job.source(Csv::<Row<Timestamp>>::file(&path)).count().collect()))
    });
    throughput("read CSV with date-times", LARGE, |count| {
        prepare(&|job| drop(rows(job, count, Timestamp::from_millis).write_csv(file())));
        with(&|job| drop(job.source(Csv::<Row<Timestamp>>::file(&path)).count().collect()))
    });
    throughput("read CSV with quotes", LARGE, |count| {
        prepare(&|job| {
            drop(
                rows(job, count, |millis| millis)
                    .map(|row| Row { sensor: row.sensor + ",", ..row })
                    .write_csv(file()),
            )
        });
        with(&|job| drop(job.source(Csv::<Row<Timestamp>>::file(&path)).count().collect()))
    });
    throughput("read JSON Lines", LARGE, |count| {
        prepare(&|job| drop(rows(job, count, |millis| millis).write_json_lines(file())));
        with(&|job| drop(job.source(JsonLines::<Row<Timestamp>>::file(&path)).count().collect()))
    });
    throughput("read lines from a socket", LARGE, |count| {
        let (server, lines) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            "1700000000000,sensor-123,7\n".repeat(count as usize),
        );
        let input = Input::socket(server.local_addr().unwrap().to_string());
        std::thread::spawn(move || server.accept().unwrap().0.write_all(lines.as_bytes()));
        with(&|job| drop(job.source(Text::new(input.clone())).count().collect()))
    });
    throughput("read an iterator", LARGE, |count| {
        with(&|job| drop(job.source(Iter::new(0..count)).count().collect()))
    });
    throughput("read a custom source", LARGE, |count| {
        with(&|job| drop(job.source(Counter(count + 1)).count().collect()))
    });
    throughput("write to a closure exactly once", LARGE, |count| {
        with(&|job| drop(job.generate(count, random).for_each(drop)))
            .checkpoint_interval(Duration::from_secs(1))
    });
}
