//! Flattens a configuration file into dotted keys and their text.

use std::collections::{BTreeMap, HashMap};

use yaml_rust2::parser::{Event, Parser};

use crate::error::{Error, Result};

const MAX_KEY_BYTES: usize = 1000;

/// A later value of a key replaces an earlier one, as in Flink's `flink-conf.yaml`.
pub(super) fn flatten(text: &str) -> Result<BTreeMap<String, String>> {
    let text = text.trim_start_matches('\u{feff}');
    from_yaml(text).or_else(|error| from_lines(text).ok_or(error))
}

/// Works on the parser's events, so that nested aliases are never expanded.
fn from_yaml(text: &str) -> Result<BTreeMap<String, String>> {
    let mut entries = BTreeMap::new();
    let mut anchors = HashMap::new();
    // For each open mapping, the key whose value comes next.
    let mut path: Vec<Option<String>> = Vec::new();
    let mut open_lists = 0;
    let mut parser = Parser::new_from_str(text);
    loop {
        let (event, place) = parser.next_token().map_err(Error::invalid)?;
        let value = match event {
            Event::StreamEnd => return Ok(entries),
            Event::SequenceStart(..) => {
                open_lists += 1;
                continue;
            }
            Event::SequenceEnd => {
                open_lists -= 1;
                "[a list]".to_owned()
            }
            _ if open_lists > 0 => continue,
            Event::MappingStart(..) => {
                path.push(None);
                continue;
            }
            Event::MappingEnd => {
                path.pop();
                path.last_mut().map(Option::take);
                continue;
            }
            Event::Scalar(text, _, anchor, _) => {
                anchors.insert(anchor, text.chars().take(MAX_KEY_BYTES).collect::<String>());
                text
            }
            Event::Alias(anchor) => anchors.get(&anchor).cloned().unwrap_or_else(|| "[an alias]".into()),
            _ => continue,
        };
        let refuse = |cause| Err(Error::invalid(format_args!("line {}: {cause}", place.line())));
        match path.last_mut() {
            _ if open_lists > 0 => {}
            None if value.is_empty() => {}
            None => return refuse("expected `key: value`"),
            Some(key @ None) => *key = Some(value),
            Some(_) => {
                let key = path.iter().flatten().map(String::as_str).collect::<Vec<_>>().join(".");
                if key.len() > MAX_KEY_BYTES {
                    return refuse("the key is longer than 1,000 bytes");
                }
                entries.insert(key, value);
                path.last_mut().map(Option::take);
            }
        }
    }
}

/// Before version 1.19, Flink read plain `key: value` lines, whose values need not be valid YAML.
fn from_lines(text: &str) -> Option<BTreeMap<String, String>> {
    let entry = |line: &str| {
        let (key, value) = line.split_once(": ")?;
        (!key.trim().contains(' ')).then(|| (key.trim().to_owned(), value.trim().to_owned()))
    };
    let uncommented = text.lines().filter_map(|line| line.split('#').next());
    uncommented.map(str::trim_end).filter(|line| !line.is_empty()).map(entry).collect()
}
