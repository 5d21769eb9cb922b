//! The benchmark's checksum.

use greenwave::{Aggregate, BoxError};

use crate::input::{GOLDEN, mix};

pub fn fnv(text: &str) -> u64 {
    text.bytes()
        .fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
}

/// Counts results, and adds up the digests of the fields that a function picks from each.
pub struct Tally<F>(pub F);

impl<T, F: Fn(&T) -> [u64; N] + Send + Sync + 'static, const N: usize> Aggregate<T> for Tally<F> {
    type Accumulator = (u64, u64);
    type Output = (u64, u64);
    const COMMUTATIVE: bool = true;

    fn create(&self) -> (u64, u64) {
        (0, 0)
    }

    fn add(&self, tally: &mut (u64, u64), result: &T) -> Result<(), BoxError> {
        let folded = (self.0)(result)
            .into_iter()
            .fold(0u64, |hash, field| hash.wrapping_mul(GOLDEN).wrapping_add(field));
        Aggregate::<T>::merge(self, tally, (1, mix(folded)))
    }

    fn merge(&self, tally: &mut (u64, u64), other: (u64, u64)) -> Result<(), BoxError> {
        *tally = (tally.0 + other.0, tally.1.wrapping_add(other.1));
        Ok(())
    }

    fn finish(&self, tally: (u64, u64)) -> Result<(u64, u64), BoxError> {
        Ok(tally)
    }
}
