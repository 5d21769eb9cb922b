//! A batch as bytes, for a channel that leaves the process.

use std::sync::atomic::{AtomicBool, Ordering};

use super::packed::{Unfit, Unpacker, pack};
use crate::error::{Error, Result};
use crate::record::{AnyBatch, Batch, Data, Items, Mark};
use crate::state::codec::{self, Reader};
use crate::time::Millis;

/// How the records of one type cross between processes.
#[derive(Clone, Copy)]
pub struct Wire {
    /// The flag is set once the type has turned out to need its field names.
    pub encode: fn(&AnyBatch, &AtomicBool, &mut Vec<u8>) -> Result<()>,
    pub decode: fn(&[u8]) -> Result<AnyBatch>,
    pub type_name: &'static str,
}

impl Wire {
    pub fn of<T: Data>() -> Self {
        Self { encode: encode::<T>, decode: decode::<T>, type_name: std::any::type_name::<T>() }
    }
}

impl From<Unfit> for Error {
    fn from(unfit: Unfit) -> Self {
        Self::invalid(unfit).advice("every process must run the same build of the program")
    }
}

/// The watermarks, the timestamps, the records, and last their trace if they are packed, or else 0.
fn encode<T: Data>(batch: &AnyBatch, needs_names: &AtomicBool, bytes: &mut Vec<u8>) -> Result<()> {
    let records = batch.records::<T>();
    bytes.reserve(
        size_of_val(records) + 2 * records.len() + 8 * batch.times.len() + 16 * batch.marks.len() + 32,
    );
    let marks = Vec::from_iter(batch.marks.iter().map(|mark| (mark.position as u32, mark.watermark)));
    pack(bytes, &(marks, batch.times.len() as u32, records.len() as u32))?;
    bytes.extend(batch.times.iter().flat_map(|time| time.to_le_bytes()));
    let start = bytes.len();
    // Only reading them back shows whether the type can do without names. One record speaks for
    // all if they are laid out alike.
    let try_packing = |bytes: &mut Vec<u8>| {
        records.iter().try_for_each(|record| pack(bytes, record))?;
        let (mut first, packed) = (Unpacker::new(&bytes[start..]), &bytes[start..]);
        let width =
            first.next::<T>().map(|_| packed.len() - first.rest.len()).ok().filter(|_| first.is_rigid);
        match width.filter(|width| width * records.len() == packed.len() && !records.is_empty()) {
            Some(width) => unpack::<T>(&packed[..width], 1, drop),
            None => unpack::<T>(packed, records.len(), drop),
        }
    };
    let trace = (!needs_names.load(Ordering::Relaxed)).then(|| try_packing(bytes).ok()).flatten();
    if trace.is_none() {
        needs_names.store(true, Ordering::Relaxed);
        bytes.truncate(start);
        records.iter().try_for_each(|record| codec::append(bytes, record))?;
    }
    Ok(pack(bytes, &trace.unwrap_or(0))?)
}

/// Returns the trace of the first record, which is never 0.
#[inline]
fn unpack<T: Data>(bytes: &[u8], count: usize, mut take: impl FnMut(T)) -> Result<u32, Unfit> {
    let mut first = Unpacker { trace: Some(0), ..Unpacker::new(bytes) };
    (0..count.min(1)).try_for_each(|_| first.next().map(&mut take))?;
    let mut others = Unpacker::new(first.rest);
    (1..count).try_for_each(|_| others.next().map(&mut take))?;
    first.trace.filter(|_| others.rest.is_empty()).map(|trace| trace | 1).ok_or(Unfit)
}

fn decode<T: Data>(bytes: &[u8]) -> Result<AnyBatch> {
    let (bytes, trace) = bytes.split_last_chunk().ok_or(Unfit)?;
    let mut head = Unpacker::new(bytes);
    let (marks, timed, count): (Vec<(u32, Millis)>, u32, u32) = head.next()?;
    let (times, bytes) = head.rest.split_at_checked(8 * timed as usize).ok_or(Unfit)?;
    let mut records = Items::from(Vec::with_capacity(count as usize));
    match u32::from_le_bytes(*trace) {
        0 => {
            let mut reader = Reader::new(bytes);
            (0..count)
                .try_for_each(|_| T::deserialize(&mut reader).map(|it| records.push(it)))
                .map_err(codec::unreadable)?;
        }
        trace if unpack::<T>(bytes, count as usize, |record| records.push(record))? == trace => {}
        _ => return Err(Unfit.into()),
    }
    Ok(Batch {
        records,
        times: times.as_chunks().0.iter().map(|time| Millis::from_le_bytes(*time)).collect(),
        marks: marks
            .into_iter()
            .map(|(position, watermark)| Mark { position: position as usize, watermark })
            .collect(),
        ..Batch::default()
    }
    .erase())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::time::Timestamp;

    fn encoded<T: Data>(records: &[T]) -> (Vec<u8>, bool) {
        let batch = Batch {
            records: Items::from(records.to_vec()),
            times: vec![7; records.len()],
            ..Batch::default()
        };
        let (mut bytes, needs_names) = (Vec::new(), AtomicBool::new(false));
        encode::<T>(&batch.erase(), &needs_names, &mut bytes).unwrap();
        (bytes, needs_names.into_inner())
    }

    /// Returns whether it took names.
    fn round_trip<T: Data + PartialEq + Debug>(records: &[T]) -> bool {
        let (bytes, needs_names) = encoded(records);
        let batch = decode::<T>(&bytes).unwrap();
        assert_eq!((batch.records::<T>(), &batch.times[..]), (records, &vec![7; records.len()][..]));
        needs_names
    }

    macro_rules! types {
        ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)* };
    }

    types! {
        enum Shape { Unit, One(char), Two(i128, f32), Named { at: Timestamp, parts: BTreeMap<String, Option<()>> } }
        struct Sparse { #[serde(default, skip_serializing_if = "is_zero")] first: u8, rest: [u8; 1] }
        #[serde(untagged)]
        enum Loose { Number(u8), Text(String) }
        enum Gapped { #[serde(skip)] _Never, First, Second }
        struct Before { low: u32, high: u32 }
        struct After { high: u32, low: u32 }
    }

    fn is_zero(number: &u8) -> bool {
        *number == 0
    }

    #[test]
    fn plain_types_go_without_names() {
        let named = Shape::Named { at: Timestamp::from_millis(-1), parts: [("é".into(), Some(()))].into() };
        assert!(!round_trip(&[Shape::Unit, Shape::One('🚦'), Shape::Two(i128::MIN, 0.5), named]));
        assert!(!round_trip(&[(); 3]) && !round_trip::<u8>(&[]));
    }

    #[test]
    fn types_that_need_names_get_them() {
        assert!(round_trip(&[Sparse { first: 1, rest: [1] }, Sparse { first: 0, rest: [2] }]));
        assert!(round_trip(&[None, Some(Loose::Number(1)), Some(Loose::Text("a".into()))]));
        assert!(round_trip(&[serde_json::json!({"a": [1, null]})]));
        assert!(round_trip(&[Gapped::First]));
    }

    #[test]
    fn a_type_that_another_build_has_changed_is_refused() {
        let (bytes, _) = encoded(&[Before { low: 1, high: 2 }]);
        assert!(decode::<After>(&bytes).is_err_and(|error| error.to_string().contains("same build")));
        assert_eq!(bytes.len(), 12 + 8 + 9 + 4);
    }
}
