//! A flaky step under each restart strategy. The totals are those of a run that never fails.

use std::sync::Mutex;
use std::time::Instant;

use greenwave::prelude::*;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Counts the cars at three crossings. The step `sensor` fails once for each entry of `faults`.
fn totals(restart: Restart, faults: &[u64]) -> greenwave::Result<Vec<(String, u64)>> {
    let (started, faults) = (Instant::now(), Mutex::new(faults.to_vec()));
    let job =
        Job::new("crossings").restart(restart).checkpoint_interval(millis(150)).on_event(move |event| {
            println!(
                "  {:>5} ms  {}",
                started.elapsed().as_millis(),
                event.to_string().replace('\n', "\n            ")
            );
        });
    let totals = job
        .collection(1..=1000u64)
        .max_rate(2500.0)
        .try_map(move |reading| {
            let mut faults = faults.lock().map_err(|_| "poisoned")?;
            match faults.iter().position(|&fault| fault == reading) {
                Some(place) => Err(format!("no answer for reading {}", faults.remove(place))),
                None => Ok((["north", "east", "south"][reading as usize % 3].to_owned(), reading % 7)),
            }
        })
        .name("sensor")
        .key_by_ref(|(crossing, _)| crossing)
        .window(Global)
        .trigger(OnTime)
        .sum(|&(_, cars)| cars)
        .sorted()
        .map(|total| (total.key, total.value))
        .collect();
    job.run().map(|_| totals.take())
}

fn main() -> Result<(), BoxError> {
    println!("No failure");
    let unbroken = totals(Restart::Never, &[])?;
    for (title, restart) in [
        ("Fixed delay: 3 attempts, 100 ms apart", Restart::fixed_delay(3, millis(100))),
        (
            "Failure rate: 2 failures a minute, 50 ms delay",
            Restart::failure_rate(2, millis(60_000), millis(50)),
        ),
        ("Exponential delay: from 80 ms", Restart::exponential_delay(millis(80), millis(1000))),
    ] {
        println!("\n{title}");
        let totals = totals(restart, &[500, 900])?;
        println!("  totals    {totals:?}\n  unbroken  {unbroken:?}");
        if totals != unbroken {
            return Err("the totals differ".into());
        }
    }
    println!("\nFixed delay: 2 attempts, and a fault that stays");
    match totals(Restart::fixed_delay(2, millis(50)), &[500; 3]) {
        Err(_) => Ok(()),
        Ok(_) => Err("the job should have given up".into()),
    }
}
