//! Real processes that are killed, paused and cut off. Each is a run of the test that starts it.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use greenwave::Cluster;
use greenwave::prelude::*;

use crate::addresses::addresses;
use crate::support::*;

const RECORDS: u64 = 60_000;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Role {
    /// Empty for a lone process.
    addresses: Vec<String>,
    process: usize,
    /// Of its state directory and its output.
    prefix: PathBuf,
    parallelism: usize,
    rate: f64,
    from_savepoint: Option<PathBuf>,
    /// After how many records it stops the job, and where the savepoint goes.
    stop: Option<(u64, PathBuf)>,
}

/// Windows, sessions, a join and running totals, none of which depends on the order between partitions.
fn play(role: Role) -> greenwave::Result<()> {
    let mut job =
        Job::new("cluster").parallelism(role.parallelism).state_dir(role.prefix.with_extension("state"));
    job = job.checkpoint_interval(ms(30)).restart(Restart::fixed_delay(1000, ms(10)));
    job = role.from_savepoint.into_iter().fold(job, Job::start_from_savepoint);
    if !role.addresses.is_empty() {
        job = job.cluster(Cluster::new(role.addresses, role.process, "secret").peer_timeout(ms(1500)));
    }
    let reading = |n: u64| (format!("k{}", n * 7919 % 97), n as i64 * 10, n as i64 % 5);
    let readings = job.generate(RECORDS, reading).max_rate(role.rate).event_time(|it| it.1, MaxDelay(ms(0)));
    let keyed = |least| readings.clone().filter(move |it| it.2 >= least).key_by_ref(|it| &it.0);
    let sums =
        keyed(0).window(Sliding::of(ms(20_000), ms(10_000))).sum(|it| it.2).map(|it| format!("{it:?}"));
    let sessions = keyed(3).window(Session::with_gap(ms(2000))).count().map(|it| format!("session {it:?}"));
    let pairs = keyed(4).interval_join(keyed(3), ms(0)..=ms(2000)).inner().map(|it| format!("{it:?}"));
    let counts = keyed(4).count().map(|it| format!("{it:?}"));
    sums.union(sessions).union(pairs).union(counts).write_text(role.prefix.with_extension("out"));
    let running = job.start()?;
    let Some((records, path)) = role.stop else { return running.wait().map(drop) };
    wait_until(|| running.counts().records_in >= records);
    running.stop_with_savepoint(path).wait().map(drop)
}

struct Stage {
    folder: Folder,
    /// What goes before the program, for each process.
    wrappers: Vec<Vec<String>>,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _has_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Process {
    #[track_caller]
    fn succeeds(mut self) {
        // This is a whole job in several unoptimised processes, which takes minutes on a busy machine.
        let started = std::time::Instant::now();
        while self.0.try_wait().unwrap().is_none() {
            assert!(started.elapsed() < Duration::from_secs(600), "the process never ended");
            std::thread::sleep(ms(10));
        }
        assert!(self.0.wait().unwrap().success());
    }

    fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.0.id())])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Stage {
    /// In a process that a test has started, this plays its role and exits.
    fn new() -> Self {
        if let Ok(role) = std::env::var("ROLE") {
            play(serde_json::from_str(&role).unwrap()).unwrap();
            std::process::exit(0);
        }
        Self { folder: Folder::new(), wrappers: Vec::new() }
    }

    fn roles(&self, name: &str, addresses: Vec<String>, rate: f64) -> Vec<Role> {
        let role = |process| {
            let prefix = self.folder.path(&format!("{name}-{process}"));
            Role { addresses: addresses.clone(), process, prefix, parallelism: 2, rate, ..Role::default() }
        };
        (0..addresses.len().max(1)).map(role).collect()
    }

    fn spawn(&self, role: &Role) -> Process {
        let mut command = Command::new("env");
        command
            .args(self.wrappers.get(role.process).into_iter().flatten())
            .arg(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture", "--include-ignored"]);
        Process(
            command.env("ROLE", serde_json::to_string(role).unwrap()).stdout(Stdio::null()).spawn().unwrap(),
        )
    }

    fn spawn_all(&self, roles: &[Role]) -> Vec<Process> {
        roles.iter().map(|role| self.spawn(role)).collect()
    }

    fn assert_like_an_unbroken_run(&self, roles: &[Role]) {
        let lone = self.roles("lone", Vec::new(), 1e9);
        play(lone[0].clone()).unwrap();
        let [expected, found] = [&lone[..], roles].map(|roles| {
            let mut rows =
                Vec::from_iter(String::from_iter(roles.iter().map(output)).lines().map(str::to_owned));
            rows.sort();
            rows
        });
        assert!(expected.len() > 20_000 && roles.iter().all(|role| !output(role).is_empty()));
        assert!(expected == found, "{} rows, where an unbroken run has {}", found.len(), expected.len());
    }
}

fn output(role: &Role) -> String {
    std::fs::read_to_string(role.prefix.with_extension("out")).unwrap_or_default()
}

fn written(roles: &[Role]) -> u64 {
    roles
        .iter()
        .filter_map(|role| role.prefix.with_extension("out").metadata().ok())
        .map(|file| file.len())
        .sum()
}

fn await_output(roles: &[Role]) {
    let before = written(roles);
    wait_until(|| written(roles) > before);
}

/// `KILLS=300` makes this the long run.
#[test]
fn kill_9_of_a_random_member_at_random_moments_loses_and_doubles_nothing() {
    let (stage, mut random) = (Stage::new(), fastrand::Rng::with_seed(9));
    let kills: u32 = std::env::var("KILLS").map_or(15, |count| count.parse().unwrap());
    let mut roles = stage.roles("killed", addresses(3), 30_000.0 / f64::from(kills));
    let mut processes = stage.spawn_all(&roles);
    for _ in 0..kills {
        // One kill in three comes while the cluster is still coming together.
        (random.u8(..3) > 0).then(|| await_output(&roles));
        std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
        let victim = random.usize(..3);
        assert!(processes[victim].0.try_wait().unwrap().is_none());
        drop(processes.remove(victim));
        processes.insert(victim, stage.spawn(&roles[victim]));
    }
    await_output(&roles);
    drop(processes);
    roles.iter_mut().for_each(|role| role.rate = 1e9);
    stage.spawn_all(&roles).into_iter().for_each(Process::succeeds);
    stage.assert_like_an_unbroken_run(&roles);
}

#[test]
fn a_member_that_is_paused_is_given_up_and_taken_back() {
    let stage = Stage::new();
    let roles = stage.roles("paused", addresses(3), 15_000.0);
    let processes = stage.spawn_all(&roles);
    for victim in [2, 0] {
        await_output(&roles);
        processes[victim].signal("STOP");
        // Longer than the peer timeout.
        std::thread::sleep(ms(2200));
        processes[victim].signal("CONT");
    }
    processes.into_iter().for_each(Process::succeeds);
    stage.assert_like_an_unbroken_run(&roles);
}

#[test]
fn a_savepoint_moves_a_job_from_one_process_to_two_to_three_and_back_to_one() {
    let (stage, mut all, mut from_savepoint) = (Stage::new(), Vec::new(), None);
    for (step, size) in [0, 2, 3, 0].into_iter().enumerate() {
        let mut roles =
            stage.roles(&format!("step{step}"), addresses(size), if step < 3 { 8_000.0 } else { 1e9 });
        let path = stage.folder.path(&format!("savepoint{step}"));
        for role in &mut roles {
            (role.from_savepoint, role.parallelism) = (from_savepoint.clone(), 1 + step % 2);
        }
        roles.last_mut().unwrap().stop = (step < 3).then(|| (8_000 * (step as u64 + 1), path.clone()));
        stage.spawn_all(&roles).into_iter().for_each(Process::succeeds);
        all.extend(roles);
        from_savepoint = Some(path);
    }
    stage.assert_like_an_unbroken_run(&all);
}

#[test]
#[ignore = "makes network namespaces, which needs root and iproute2"]
fn a_link_that_is_cut_and_mended_loses_and_doubles_nothing() {
    struct Namespaces([String; 2]);

    impl Drop for Namespaces {
        fn drop(&mut self) {
            self.0.iter().for_each(|name| drop(Command::new("ip").args(["netns", "delete", name]).status()));
        }
    }

    let mut stage = Stage::new();
    let ip = |line: String| {
        assert!(Command::new("ip").args(line.split(' ')).status().unwrap().success(), "{line}")
    };
    let namespaces = Namespaces([0, 1].map(|number| format!("greenwave-{}-{number}", std::process::id())));
    let [first, second] = &namespaces.0;
    namespaces.0.iter().for_each(|name| ip(format!("netns add {name}")));
    ip(format!("link add wire netns {first} type veth peer name wire netns {second}"));
    for (number, name) in (1..).zip(&namespaces.0) {
        ip(format!("-n {name} address add 192.0.2.{number}/24 dev wire"));
        ["wire", "lo"].iter().for_each(|link| ip(format!("-n {name} link set {link} up")));
        stage.wrappers.push(["ip", "netns", "exec", name].map(str::to_owned).into());
    }
    let roles = stage.roles("cut", vec!["192.0.2.1:7000".into(), "192.0.2.2:7000".into()], 15_000.0);
    let processes = stage.spawn_all(&roles);
    await_output(&roles);
    ip(format!("-n {first} link set wire down"));
    std::thread::sleep(ms(5000));
    ip(format!("-n {first} link set wire up"));
    processes.into_iter().for_each(Process::succeeds);
    stage.assert_like_an_unbroken_run(&roles);
}

#[test]
fn traffic_lights_on_three_processes_writes_what_one_does() {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts would run again for the variables that cargo has set for this test.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    // With other features than this test's, the dependencies would be built again.
    let features = if cfg!(feature = "kafka") { "--all-features" } else { "--features=cluster" };
    cargo.args(["build", "--quiet", "--example", "traffic_lights", features]);
    assert!(cargo.args((!cfg!(debug_assertions)).then_some("--release")).status().unwrap().success());
    let program =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/traffic_lights");
    let (folder, list) = (Folder::new(), addresses(3).join(","));
    for file in 0..4 {
        let rows = (0..5000).map(|n| format!("{},s{},{}\n", n * 100 + file, n % 11, n % 3));
        folder
            .write(&format!("in/{file}.csv"), format!("timestamp,sensor,cars\n{}", String::from_iter(rows)));
    }
    let start = |options: String| {
        let mut command = Command::new(&program);
        command.args(["in", "--max-delay", "1s"]).args(options.split(' ')).current_dir(folder.path(""));
        Process(command.env("GREENWAVE_CLUSTER_SECRET", "secret").stderr(Stdio::null()).spawn().unwrap())
    };
    start("--output lone.csv".into()).succeeds();
    let member = |n| start(format!("--cluster {list} --process {n} --output {n}.csv --state-dir state{n}"));
    [2, 0, 1].map(member).into_iter().for_each(Process::succeeds);
    let rows =
        |name: &str| Vec::from_iter(folder.read(&format!("{name}.csv")).lines().skip(1).map(str::to_owned));
    assert!(rows("lone").len() > 1000 && rows("lone") == ["0", "1", "2"].map(rows).concat());
}
