//! What a browser makes of the page.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use greenwave::prelude::*;
use greenwave::{Diagnosis, Phase, dashboard};

use crate::http::{get, request, wait_until};

const MARKUP: &str = "<img src=x onerror=document.body.remove()>";

/// The page's document once its script has run, without the script itself.
fn render(url: &str, name: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut browser = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args([
        "--disable-component-update",
        "--disable-sync",
        "--virtual-time-budget=500",
        "--window-size=1280,1000",
        "--dump-dom",
    ]);
    browser.arg(format!("--user-data-dir={}", profile.path().display()));
    browser.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.args(std::env::var("SCREENSHOTS").map(|folder| format!("--screenshot={folder}/{name}.png")));
    let output = browser.arg(url).output().expect("Chromium must be installed");
    String::from_utf8(output.stdout).unwrap().split("<script>").next().unwrap().to_owned()
}

#[track_caller]
fn assert_shows(page: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(page.contains(part), "{part:?} is not in {page}"));
}

#[test]
fn the_page_shows_a_job_that_is_healthy_then_backed_up_and_then_restarting() {
    let (job, mood) = (
        Job::new("crossings").restart(Restart::fixed_delay(1, Duration::from_secs(3600))),
        Arc::new(AtomicU8::new(0)),
    );
    let (job, sink_mood) = (job.parallelism(2).batch_size(10), Arc::clone(&mood));
    job.generate_endless(|index| index % 100)
        .name("sensors")
        .max_rate(4000.0)
        .processing_time()
        .name("clock")
        .key_by(|&sensor| sensor)
        .window(Tumbling::of(Duration::from_millis(100)))
        .count()
        .name("cars")
        .for_each(move |_| match sink_mood.load(Ordering::Relaxed) {
            0 => {}
            1 => std::thread::sleep(Duration::from_millis(2)),
            _ => panic!("{MARKUP}"),
        })
        .name("signal")
        .at_least_once();
    let running = job.start().unwrap();
    let server = dashboard::listen(running.handle(), 0).unwrap();
    let (address, url) = (server.address().to_string(), format!("http://{}/", server.address()));

    wait_until(|| running.status().trend.len() >= 3);
    let page = render(&url, "healthy");
    assert_shows(
        &page,
        &[
            "class=\"free\">running<",
            "<g class=\"free\"><title>sink \"signal\"",
            "<p>Nothing.</p>",
            " ms</td>",
            "class=\"blue\"></path>",
        ],
    );

    mood.store(1, Ordering::Relaxed);
    let is_blocked = || running.status().operators[0].shards.iter().any(|shard| shard.blocked > 0.8);
    wait_until(|| {
        is_blocked() && running.explain().findings.iter().any(|it| it.diagnosis == Diagnosis::Bottleneck)
    });
    assert_shows(
        &render(&url, "backed-up"),
        &["<g class=\"busy\"><title>sink", "<g class=\"blocked\">", "is the bottleneck"],
    );

    mood.store(2, Ordering::Relaxed);
    wait_until(|| running.status().phase == Phase::Restarting);
    let page = render(&url, "restarting");
    assert_shows(&page, &[">restarting<", "panicked: &lt;img src=x"]);
    assert!(!page.contains("<img"));

    assert!(get(&address, "/metrics").contains("greenwave_restarts_total{dataflow=\"crossings\"} 1\n"));
    assert!(!get(&address, "/").contains("://"), "it loads nothing from elsewhere");
    assert_eq!(request(&address, "elsewhere.example", "GET /status.json", "").unwrap().0, 404);
    assert_eq!(request(&address, &address, "POST /status.json", "").unwrap().0, 405);
    running.cancel().wait().unwrap_err();
    drop(server);
    wait_until(|| std::net::TcpStream::connect(&address).is_err());
}
