//! The recorded cases, and how results are compared with them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Event {
    pub key: String,
    pub value: i64,
    pub time: i64,
    /// `L` or `R` in a case with two inputs.
    #[serde(default)]
    pub side: String,
}

/// A key, its values, the timestamp, and the window.
pub type Row = (String, Vec<i64>, i64, Option<(i64, i64)>);

#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    pub rows: Vec<Row>,
    pub late: Vec<Event>,
}

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub bound: u64,
    pub stages: Vec<Value>,
    pub events: Vec<Event>,
    #[serde(default)]
    pub rejected: bool,
    #[serde(default)]
    compare: String,
    #[serde(default)]
    expected: Vec<Row>,
    #[serde(default)]
    late: Vec<Event>,
}

impl Case {
    pub fn is_join(&self) -> bool {
        self.events.iter().any(|event| !event.side.is_empty())
    }

    pub fn difference(&self, mut output: Output) -> Option<String> {
        let mut expected = Output { rows: self.expected.clone(), late: self.late.clone() };
        for side in [&mut expected, &mut output] {
            side.rows.sort_by(|a, b| if self.compare == "per_key" { a.0.cmp(&b.0) } else { a.cmp(b) });
            side.late.sort();
        }
        first_difference("row", &expected.rows, &output.rows).or(first_difference(
            "late record",
            &expected.late,
            &output.late,
        ))
    }
}

fn first_difference<T: PartialEq + std::fmt::Debug>(
    what: &str,
    expected: &[T],
    found: &[T],
) -> Option<String> {
    let at = (0..expected.len().max(found.len())).find(|&at| expected.get(at) != found.get(at))?;
    Some(format!("{what} {at} is {:?}, and Flink has {:?}", found.get(at), expected.get(at)))
}

pub fn load<C: serde::de::DeserializeOwned>(api: &str) -> Vec<C> {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/conformance");
    let folder = std::env::var_os("CONFORMANCE_DIR").map_or_else(own, PathBuf::from).join(api);
    let mut files: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "jsonl"));
    files.sort();
    let text: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap() + "\n").collect();
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}
