//! Splits a batch by the owner of each record. Every part gets every watermark, in its place.

use super::{AnyBatch, Batch, Items, Mark};

/// Takes a batch, the owner of each record, and the number of owners.
pub type Scatter = fn(AnyBatch, &[u8], usize) -> Vec<AnyBatch>;

/// Up to this many owners, one pass for each is cheaper than one pass with a list for each.
const FEW_OWNERS: usize = 4;

pub fn by_moving<T: Send + 'static>(batch: AnyBatch, owners: &[u8], count: usize) -> Vec<AnyBatch> {
    let mut batch = batch.typed::<T>();
    let shares = shares(owners, count);
    let mut parts = Vec::from_iter(
        shares.iter().map(|share| Items::from(Vec::with_capacity(share.len().next_power_of_two()))),
    );
    for (&owner, record) in owners.iter().zip(std::mem::take(&mut batch.records)) {
        parts[usize::from(owner)].push(record);
    }
    parts.into_iter().zip(&shares).map(|(records, share)| part(&batch, share, records)).collect()
}

/// Plain data is copied out by index, which needs no branch.
pub fn by_cloning<T: Clone + Send + 'static>(batch: AnyBatch, owners: &[u8], count: usize) -> Vec<AnyBatch> {
    if std::mem::needs_drop::<T>() {
        return by_moving::<T>(batch, owners, count);
    }
    let batch = batch.typed::<T>();
    shares(owners, count)
        .iter()
        .map(|share| part(&batch, share, pick(&batch.records, share).into()))
        .collect()
}

/// For each owner, the places of its records.
fn shares(owners: &[u8], count: usize) -> Vec<Vec<u32>> {
    let share_of = |wanted: usize| {
        let (mut share, mut length) = (vec![0; owners.len().next_power_of_two()], 0);
        for (place, &owner) in (0..).zip(owners) {
            share[length] = place;
            length += usize::from(owner == wanted as u8);
        }
        share.truncate(length);
        share
    };
    if count <= FEW_OWNERS {
        return (0..count).map(share_of).collect();
    }
    let mut shares = Vec::from_iter((0..count).map(|_| Vec::with_capacity(2 * owners.len() / count)));
    (0..).zip(owners).for_each(|(place, &owner)| shares[usize::from(owner)].push(place));
    shares
}

fn pick<T: Clone>(values: &[T], share: &[u32]) -> Vec<T> {
    let mut picked = Vec::with_capacity(share.len().next_power_of_two());
    picked.extend(share.iter().map(|&place| values[place as usize].clone()));
    picked
}

fn part<T: Send + 'static>(whole: &Batch<Items<T>>, share: &[u32], records: Items<T>) -> AnyBatch {
    let mut position = 0;
    let moved = |mark: &Mark| {
        let skipped = &share[position..];
        position += match whole.marks.len() {
            ..8 => skipped.partition_point(|&place| (place as usize) < mark.position),
            _ => skipped.iter().take_while(|&&place| (place as usize) < mark.position).count(),
        };
        Mark { position, ..*mark }
    };
    let times = if whole.times.is_empty() { Vec::new() } else { pick(&whole.times, share) };
    Batch {
        records,
        times,
        marks: whole.marks.iter().map(moved).collect(),
        partition: whole.partition,
        home: whole.home.clone(),
    }
    .erase()
}
