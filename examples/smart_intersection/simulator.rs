//! Makes up traffic, with a rush that moves from road to road.

use std::time::{Duration, Instant};

use greenwave::Inlet;

use crate::{Passage, Road};

pub async fn run(inlet: Inlet<Passage>) {
    let started = Instant::now();
    loop {
        actix::clock::sleep(Duration::from_millis(50)).await;
        for (phase, road) in (0..).zip([Road::North, Road::East, Road::South, Road::West]) {
            let rush = (started.elapsed().as_secs_f64() / 6.0 + f64::from(phase)).sin().max(0.0);
            if fastrand::f64() < 0.1 + 0.8 * rush
                && inlet.send(Passage { road, cars: fastrand::u16(1..=3) }).await.is_err()
            {
                return;
            }
        }
    }
}
