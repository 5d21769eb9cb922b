//! The `smart_intersection` example, as a real process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use serde_json::{Value, json};

use crate::http::{get, request, wait_until};

/// Is killed when it is dropped.
struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start(state: &Path) -> Self {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--quiet", "--features", "dashboard", "--example", "smart_intersection"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release")).args([
            "--",
            "--port",
            "0",
            "--window",
            "50ms",
            "--state-dir",
        ]);
        let mut process = cargo.arg(state).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address: line.rsplit('/').next().unwrap().to_owned() }
    }

    fn ask(&self, path: &str) -> Value {
        serde_json::from_str(&get(&self.address, path)).unwrap_or_default()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

const ROADS: [&str; 4] = ["north", "east", "south", "west"];

/// `KILLS=200` makes this a long run.
#[test]
fn each_acknowledged_post_counts_once_although_the_service_is_killed() {
    let kills: u32 = std::env::var("KILLS").map_or(12, |count| count.parse().unwrap());
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut service = Service::start(folder.path());
    let (address, is_done) = (RwLock::new(service.address.clone()), AtomicBool::new(false));
    let (acknowledged, duplicates) = (ROADS.map(|_| AtomicU64::new(0)), AtomicU64::new(0));
    let total = || acknowledged.iter().map(|count| count.load(Ordering::SeqCst)).sum::<u64>();

    std::thread::scope(|scope| {
        for (road, acknowledged) in ROADS.iter().zip(&acknowledged) {
            scope.spawn(|| {
                // A sensor repeats a post until it has an answer.
                for sequence in (0..).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                    let post = json!({ "sensor": *road, "sequence": sequence, "road": *road, "cars": 1 })
                        .to_string();
                    wait_until(|| {
                        let address = address.read().unwrap().clone();
                        let answer = request(&address, &address, "POST /cars", &post)
                            .ok()
                            .filter(|(status, _)| *status == 200);
                        answer
                            .map(|(_, body)| {
                                duplicates.fetch_add(body.contains("true").into(), Ordering::SeqCst)
                            })
                            .is_some()
                    });
                    acknowledged.fetch_add(1, Ordering::SeqCst);
                }
            });
        }
        for _ in 0..kills {
            let enough = total() + random.u64(1..300);
            wait_until(|| total() >= enough);
            let mut address = address.write().unwrap();
            service.process.kill().and_then(|()| service.process.wait()).unwrap();
            service = Service::start(folder.path());
            address.clone_from(&service.address);
        }
        is_done.store(true, Ordering::SeqCst);
    });

    println!(
        "{} posts through {kills} kills; {duplicates:?} were stored before a kill and answered after it",
        total()
    );
    // One more post to each road comes after all that the log replays.
    for (road, acknowledged) in ROADS.iter().zip(&acknowledged) {
        let last =
            json!({ "sensor": *road, "sequence": u64::MAX, "road": *road, "cars": 60_000 }).to_string();
        assert_eq!(request(&service.address, &service.address, "POST /cars", &last).unwrap().0, 200);
        let counted = || service.ask(&format!("/roads/{road}"))["total"].as_u64().unwrap_or(0);
        wait_until(|| counted() >= 60_000);
        assert_eq!(counted() - 60_000, acknowledged.load(Ordering::SeqCst), "{road}");
    }
}

#[test]
fn counts_drive_the_signal_and_the_dashboard_is_mounted() {
    let folder = tempfile::tempdir().unwrap();
    let (service, mut sequence) = (Service::start(folder.path()), 0);
    let post = |body: String| request(&service.address, &service.address, "POST /cars", &body).unwrap().0;
    wait_until(|| {
        sequence += 1;
        assert_eq!(
            post(json!({ "sensor": "e", "sequence": sequence, "road": "east", "cars": 9 }).to_string()),
            200
        );
        service.ask("/signal")["green_seconds"] == json!({ "north": 5, "east": 45, "south": 5, "west": 5 })
    });
    assert_eq!(post(json!({ "sensor": "e", "sequence": 0, "road": "up", "cars": 1 }).to_string()), 400);
    assert_eq!(service.ask("/dashboard/status.json")["status"]["phase"], "running");
    assert!(get(&service.address, "/dashboard").contains("<title>"));
}
