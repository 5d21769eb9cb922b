//! What the DataSet and DStream cases have in common.

use serde::Deserialize;
use serde_json::Value;

pub type Pair = (String, i64);

#[derive(Deserialize)]
pub struct Case<Input, Expected> {
    pub name: String,
    pub op: String,
    #[serde(default)]
    pub params: Value,
    pub inputs: Vec<Input>,
    pub expected: Expected,
}

/// A row as JSON text, which can be sorted and stored in a snapshot.
pub fn row(fields: impl serde::Serialize) -> String {
    serde_json::to_string(&fields).unwrap()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

pub fn mapped((key, value): Pair) -> Pair {
    (key + "!", 3 * value + 1)
}

pub fn copies(pair: Pair) -> Vec<Pair> {
    vec![pair.clone(); pair.1.rem_euclid(3) as usize]
}
