//! Builds and runs the examples.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// The folder of the built examples. A run of this test alone would not build them.
fn folder() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--examples"]).args((!cfg!(debug_assertions)).then_some("--release"));
        assert!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples")
    })
}

pub fn program(name: &str) -> PathBuf {
    folder().join(name)
}

/// `line` is the example's name and its arguments, none of which has a space.
pub fn command(place: &Path, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(program(words.next().unwrap()));
    command.args(words).current_dir(place).env_remove("RUST_LOG");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub struct Ran {
    pub succeeded: bool,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { succeeded: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.succeeded, "{}", self.err);
        self
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert!(
            !self.succeeded && self.err.contains(words) && !self.err.contains("panicked"),
            "{}",
            self.err
        );
    }
}

pub fn run(place: &Path, line: &str, input: &str) -> Ran {
    let mut child = command(place, line).spawn().unwrap();
    let _may_not_read = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap().into()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "the condition never came true");
        std::thread::sleep(Duration::from_micros(200));
    }
}
