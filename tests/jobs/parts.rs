//! Part files, compressed input, and following files as they grow.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use greenwave::prelude::*;

use crate::support::*;

/// Every file under a folder, hidden ones too, by its relative path.
fn files(folder: &Path) -> BTreeSet<String> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(|file| file.path().strip_prefix(folder).unwrap().display().to_string()).collect()
}

fn lines(folder: &Path) -> Vec<String> {
    let job = Job::new("read");
    let lines = job.source(Text::file(folder)).collect();
    job.run().unwrap();
    sorted(&lines)
}

#[test]
fn no_key_escapes_the_folder_or_meets_another() {
    let long = "x".repeat(5000);
    let keys =
        ["../x", "/abs", "", ".", "..", "a", "A", "a ", "NUL", "é", "_a", &long, &(long.clone() + "y")]
            .map(str::to_owned);
    let folder = Folder::new();
    let job = Job::new("keys");
    job.collection(keys.clone()).write_parts(Parts::json_lines(folder.path("out")).by_key(String::clone));
    job.run().unwrap();
    let folders = files(&folder.path("")).into_iter().map(|file| {
        let (folder, _) = file.strip_prefix("out/").unwrap().split_once('/').unwrap();
        folder.to_lowercase()
    });
    assert_eq!(BTreeSet::from_iter(folders).len(), keys.len());
    assert_eq!(lines(&folder.path("out")).len(), keys.len());
}

/// `KEYS=100000` makes this a long run.
#[test]
fn many_keys_need_few_descriptors() {
    let keys = std::env::var("KEYS").map_or(2000, |keys| keys.parse().unwrap());
    let folder = Folder::new();
    let job = Job::new("keys");
    job.generate(2 * keys, move |n| n % keys).write_parts(Parts::text(folder.path("out")).by_key(|&n| n));
    job.run().unwrap();
    let files = files(&folder.path("out"));
    assert_eq!(files.len() as u64, keys);
    for file in files {
        let key = file.strip_prefix("key-").unwrap().split_once('/').unwrap().0;
        assert_eq!(folder.read(&format!("out/{file}")), format!("{key}\n{key}\n"));
    }
}

#[test]
fn parts_go_by_key_and_time_as_pairs() {
    let folder = Folder::new();
    let parts =
        Parts::text(folder.path("out")).by_key(|n: &i64| n % 2).by_time(|&n| n, Duration::from_secs(60));
    BatchJob::new("pairs").collection([1, 60_001, 60_002]).write_parts(parts.with_keys()).unwrap();
    let files = files(&folder.path("out"));
    let found = files
        .iter()
        .map(|file| format!("{} {}", file.rsplit_once('/').unwrap().0, folder.read(&format!("out/{file}"))));
    let expected = [
        "key-0/1970-01-01T00-01-00Z 0\t60002\n",
        "key-1/1970-01-01T00-00-00Z 1\t1\n",
        "key-1/1970-01-01T00-01-00Z 1\t60001\n",
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn rolled_and_compressed_parts_hold_each_record_once_despite_failures() {
    let folder = Folder::new();
    let job = folder
        .job()
        .restart(Restart::fixed_delay(9, Duration::ZERO))
        .checkpoint_interval(Duration::from_millis(5));
    let failures = std::sync::Mutex::new(BTreeSet::from([20_000, 90_000, 150_000]));
    job.generate(200_000, |n| n)
        .try_map(
            move |n| {
                if failures.lock().unwrap().remove(&n) { Err("injected") } else { Ok(format!("{n:06}")) }
            },
        )
        .write_parts(Parts::text(folder.path("out")).roll_at(100_000).gzip());
    assert!(job.run().unwrap().restarts > 0);
    let files = files(&folder.path("out"));
    assert!(
        files.len() > 5 && files.iter().all(|it| it.starts_with("part-") && it.ends_with(".txt.gz")),
        "{files:?}"
    );
    assert!(lines(&folder.path("out")).into_iter().eq((0..200_000).map(|n| format!("{n:06}"))));
}

/// The process that is killed is this same test, told by `PARTS_FOLDER` to run the job.
#[test]
fn parts_are_whole_and_appear_once_despite_kill_9() {
    const COUNT: u64 = 30_000;
    if let Some(place) = std::env::var_os("PARTS_FOLDER").map(std::path::PathBuf::from) {
        let job =
            Job::new("parts").state_dir(place.join("state")).checkpoint_interval(Duration::from_millis(5));
        let parts = Parts::text(place.join("out")).by_key(|line: &String| line[5..].to_owned()).roll_at(700);
        job.generate(COUNT, |n| n).max_rate(20_000.0).map(|n| format!("{n:06}")).write_parts(parts.gzip());
        job.run().unwrap();
        return;
    }
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(1));
    let (out, mut command) = (folder.path("out"), Command::new(std::env::current_exe().unwrap()));
    command.arg("parts_are_whole_and_appear_once").env("PARTS_FOLDER", folder.path("")).stdout(Stdio::null());
    let visible = || {
        let entries = walkdir::WalkDir::new(&out).into_iter().flatten();
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("part-")).count()
    };
    for _ in 0..12 {
        let (before, mut child) = (visible(), command.spawn().unwrap());
        wait_until(|| visible() > before || child.try_wait().unwrap().is_some());
        std::thread::sleep(Duration::from_micros(random.u64(..5000)));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(lines(&out).len(), 100 * visible(), "each part has 100 lines");
    }
    assert!(command.status().unwrap().success());
    assert_eq!(files(&out).len(), visible());
    assert!(lines(&out).into_iter().eq((0..COUNT).map(|n| format!("{n:06}"))));
}

#[test]
fn a_part_appears_once_it_is_old_enough() {
    let folder = Folder::new();
    let job = Job::new("age").checkpoint_interval(Duration::from_millis(5));
    let (sender, numbers) = crate::support::fed::<u32>(&job);
    numbers.write_parts(Parts::text(folder.path("out")).roll_after(Duration::from_millis(10)));
    let running = job.start().unwrap();
    crate::support::feed(&sender, [7]);
    let first = folder.path("out/part-00000.txt");
    wait_until(|| first.exists());
    assert_eq!(folder.read("out/part-00000.txt"), "7\n");
    drop(sender);
    running.wait().unwrap();
}

#[test]
fn a_folder_with_files_in_it_is_refused() {
    let folder = Folder::new();
    let write = || BatchJob::new("twice").collection([1]).write_parts(Parts::text(folder.path("out")));
    write().unwrap();
    assert_says(write().unwrap_err(), &["out"]);
    assert_eq!(lines(&folder.path("out")), ["1"]);
}

#[test]
fn a_followed_folder_gives_whole_lines_of_old_and_new_files_once() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("in")).unwrap();
    let follow_until = |count: usize, meanwhile: &dyn Fn()| {
        let job = folder.job();
        let lines = job.source(Text::new(Input::follow(folder.path("in")))).collect();
        let (running, mut seen) = (job.start().unwrap(), Vec::new());
        meanwhile();
        wait_until(|| {
            seen.extend(lines.take());
            seen.len() >= count
        });
        running.stop().wait().unwrap();
        BTreeSet::from_iter(seen.into_iter().chain(lines.take())).into_iter().collect::<Vec<_>>()
    };
    let path = folder.write("in/a.txt", "one\ntw");
    assert_eq!(follow_until(2, &|| drop(folder.write("in/b.txt", "new\n"))), ["new", "one"]);
    let append = || std::fs::File::options().append(true).open(&path).unwrap().write_all(b"o\n").unwrap();
    assert_eq!(follow_until(1, &append), ["two"]);
}

#[test]
fn going_back_past_a_finished_part_is_refused() {
    let folder = Folder::new();
    let start = |job: Job| {
        let (input, numbers) = fed::<u8>(&job);
        numbers.write_parts(Parts::text(folder.path("out")).roll_at(1));
        (job.retained_checkpoints(100).start().unwrap(), input)
    };
    let (running, input) = start(folder.job());
    feed(&input, [1]);
    checkpoint_after(&running, 1);
    let earlier = running.checkpoint().wait().unwrap();
    feed(&input, [2]);
    checkpoint_after(&running, 2);
    running.stop().wait().unwrap();
    let (running, _input) = start(folder.job().start_from_checkpoint(earlier));
    assert_says(running.wait().unwrap_err(), &["part-00001", "newer than the checkpoint"]);
}

#[test]
fn a_followed_file_that_is_renamed_is_not_read_again_and_a_line_that_was_cut_is_an_error() {
    let folder = Folder::new();
    let start = || {
        let job = folder.job();
        let lines = job.source(Text::new(Input::follow(folder.path("in")))).collect();
        (job.start().unwrap(), lines)
    };
    let append = |name, text: &str| {
        std::fs::File::options()
            .append(true)
            .open(folder.path(name))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap()
    };
    folder.write("in/a.tmp", "one\n");
    let (running, lines) = start();
    checkpoint_after(&running, 1);
    std::fs::rename(folder.path("in/a.tmp"), folder.path("in/a.txt")).unwrap();
    append("in/a.txt", "two\n");
    checkpoint_after(&running, 2);
    running.stop().wait().unwrap();
    assert_eq!(lines.take(), ["one", "two"]);

    std::fs::rename(folder.path("in/a.txt"), folder.path("in/b.txt")).unwrap();
    append("in/b.txt", "thr");
    let (running, lines) = start();
    checkpoint_after(&running, 3);
    append("in/b.txt", "ee\n");
    assert_says(running.wait().unwrap_err(), &["b.txt", "line 3", "taken to be complete"]);
    assert_eq!(lines.take(), ["thr"]);
}
