//! The cases on two processes: this one, and a second run of this test that follows its lead.

#[path = "../cluster/addresses.rs"]
mod addresses;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use greenwave::{Cluster, Job};

use crate::case::{self, Case, Output};
use crate::{replay, stages};

/// The case's name, the addresses, the parallelism and the batch size.
type Order = (String, Vec<String>, usize, usize);

fn run(
    case: &Case,
    (_, addresses, parallelism, batch_size): Order,
    process: usize,
) -> greenwave::Result<Output> {
    let job = Job::new("conformance").parallelism(parallelism).batch_size(batch_size);
    let job = job.cluster(Cluster::new(addresses, process, "secret"));
    let sinks = stages::build(case, job.collection(case.events.clone()))?;
    job.run().map(|_| sinks.take())
}

#[test]
fn on_two_processes() {
    if std::env::var_os("IS_SECOND").is_some() {
        let cases: Vec<Case> = case::load("datastream");
        for order in
            serde_json::Deserializer::from_reader(std::io::stdin()).into_iter::<Order>().map(Result::unwrap)
        {
            let output = run(cases.iter().find(|case| case.name == order.0).unwrap(), order, 1);
            println!("\nOUTPUT {}", serde_json::to_string(&output.ok()).unwrap());
        }
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["cluster::on_two_processes", "--exact", "--nocapture"]).env("IS_SECOND", "1");
    let mut second = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (orders, addresses) = (second.stdin.take().unwrap(), addresses::addresses(2));
    let (lines, rows_there) =
        (RefCell::new(BufReader::new(second.stdout.take().unwrap()).lines()), RefCell::new(0));
    replay(|case, random| {
        let order =
            (case.name.clone(), addresses.clone(), random.usize(1..=2), [1, 7, 4096][random.usize(..3)]);
        writeln!(&orders, "{}", serde_json::to_string(&order).unwrap()).unwrap();
        let own = run(case, order, 0);
        let line =
            lines.borrow_mut().find_map(|line| line.unwrap().strip_prefix("OUTPUT ").map(str::to_owned));
        let (mut output, other) = (own?, serde_json::from_str::<Output>(&line.unwrap()).unwrap());
        *rows_there.borrow_mut() += other.rows.len();
        output.rows.extend(other.rows);
        output.late.extend(other.late);
        Ok(output)
    });
    drop(orders);
    assert!(second.wait().unwrap().success() && rows_there.into_inner() > 100);
}
