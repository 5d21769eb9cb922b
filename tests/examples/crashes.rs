//! Kills, signals and a failing disk change nothing in the output.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::support::*;

const JOB: &str = "traffic_lights in.csv --max-delay 2s --window 1s";
const DURABLE: &str = "--output out.csv --state-dir state --checkpoint-interval 20ms";

/// Writes the input, some of it late, and returns the output of an unbroken run.
fn prepare(place: &Path, rows: u64, random: &mut fastrand::Rng) -> String {
    let row = |number: u64| {
        format!("{},s{},{}\n", number * 10 + random.u64(..2600), random.u8(..20), random.u8(..9))
    };
    fs::write(
        place.join("in.csv"),
        format!("timestamp,sensor,cars\n{}", String::from_iter((0..rows).map(row))),
    )
    .unwrap();
    run(place, JOB, "").ok().out
}

fn output(place: &Path) -> String {
    fs::read_to_string(place.join("out.csv")).unwrap_or_default()
}

fn length(place: &Path) -> u64 {
    place.join("out.csv").metadata().map_or(0, |file| file.len())
}

/// `KILLS=1000` makes this the long run.
#[test]
fn kill_9_at_random_moments_loses_and_doubles_nothing() {
    let wanted: u64 = std::env::var("KILLS").map_or(30, |count| count.parse().unwrap());
    let (mut random, mut kills, mut between_commits, mut jobs) = (fastrand::Rng::with_seed(1), 0, 0, 0);
    while kills < wanted {
        let folder = tempfile::tempdir().unwrap();
        let (place, expected) = (folder.path(), prepare(folder.path(), 40_000, &mut random));
        for _ in 0..(wanted - kills).min(20) {
            let line = format!("{JOB} {DURABLE} --rate 10000 --parallelism {}", random.u8(1..=4));
            let (before, mut child) = (length(place), command(place, &line).spawn().unwrap());
            // One kill in four comes early, while the job is starting or restoring.
            let is_early = random.u8(..4) == 0;
            wait_until(|| is_early || length(place) > before || child.try_wait().unwrap().is_some());
            std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
            child.kill().unwrap();
            let ended = child.wait_with_output().unwrap();
            if ended.status.signal().is_none() {
                Ran::from(ended).ok();
                break;
            }
            kills += 1;
            between_commits += u64::from(length(place) > before && length(place) < expected.len() as u64);
            assert!(expected.starts_with(&output(place)), "the output is wrong after kill {kills}");
        }
        run(place, &format!("{JOB} {DURABLE}"), "").ok();
        assert!(output(place) == expected, "the output differs after {kills} kills");
        assert!(run(place, &format!("{JOB} {DURABLE}"), "").ok().err.contains("already finished"));
        jobs += 1;
    }
    println!(
        "{kills} kills over {jobs} jobs; {between_commits} fell after a commit of their run and before the last"
    );
    assert!(between_commits * 2 > kills);
}

#[test]
fn a_signal_stops_it_cleanly_and_a_rerun_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let (place, expected) = (folder.path(), prepare(folder.path(), 50_000, &mut fastrand::Rng::with_seed(2)));
    for signal in ["-INT", "-TERM"] {
        let (before, child) =
            (length(place), command(place, &format!("{JOB} {DURABLE} --rate 2000")).spawn().unwrap());
        wait_until(|| length(place) > before);
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {signal} {}", child.id())])
                .status()
                .unwrap()
                .success()
        );
        assert!(Ran::from(child.wait_with_output().unwrap()).ok().err.contains("ready to resume"));
    }
    run(place, &format!("traffic_lights in.csv --max-delay 2s --window 2s {DURABLE}"), "")
        .fails_with("windows of 1s");
    run(place, &format!("{JOB} {DURABLE}"), "").ok();
    assert!(output(place) == expected);
}

#[test]
fn a_full_disk_is_a_clear_error_and_loses_no_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let (place, expected) = (folder.path(), prepare(folder.path(), 30_000, &mut fastrand::Rng::with_seed(3)));
    fs::write(place.join("config.yaml"), "restart-strategy: none").unwrap();
    // A limit on file size makes writes fail as a full disk does, and needs no privileges.
    for blocks in [0, 1, 16, 64, 256] {
        let script =
            format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" \"$@\" --rate 20000 --config config.yaml");
        let mut limited = Command::new("sh");
        limited
            .args(["-c", &script])
            .arg(program("traffic_lights"))
            .args(format!("{JOB} {DURABLE}").split(' ').skip(1));
        Ran::from(limited.current_dir(place).output().unwrap()).fails_with("File too large");
        assert!(expected.starts_with(&output(place)));
    }
    assert!(
        length(place) > 0
            && run(place, &format!("{JOB} {DURABLE}"), "").ok().err.contains("resumed from checkpoint")
    );
    assert!(output(place) == expected);
}

#[test]
fn a_read_only_state_directory_is_a_clear_error() {
    let folder = tempfile::tempdir().unwrap();
    let place = folder.path();
    fs::create_dir(place.join("state")).unwrap();
    // A copy can be run by another user, and permissions do not bind root.
    assert!(Command::new("cp").arg(program("traffic_lights")).arg(place).status().unwrap().success());
    [place, &place.join("state")]
        .iter()
        .for_each(|it| fs::set_permissions(it, fs::Permissions::from_mode(0o555)).unwrap());
    let mut command = Command::new(place.join("traffic_lights"));
    if place.metadata().unwrap().uid() == 0 {
        command.uid(65534);
    }
    let ran = Ran::from(command.args(["--state-dir", "state"]).current_dir(place).output().unwrap());
    fs::set_permissions(place, fs::Permissions::from_mode(0o755)).unwrap();
    ran.fails_with("cannot use the state directory state: Permission denied");
}
