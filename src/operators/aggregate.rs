//! Incremental aggregation, for windows, rolling results and whole streams.

use std::cmp::Ordering;
use std::time::Duration;

use crate::error::{BoxError, Error};
use crate::record::{Data, Items, Spent};

/// Folds records into an accumulator: Flink's `AggregateFunction`.
///
/// ```
/// use greenwave::{Aggregate, BoxError};
///
/// struct Mean;
///
/// impl Aggregate<u32> for Mean {
///     type Accumulator = (u64, u64);
///     type Output = f64;
///     const COMMUTATIVE: bool = true;
///
///     fn create(&self) -> (u64, u64) {
///         (0, 0)
///     }
///     fn add(&self, total: &mut (u64, u64), speed: &u32) -> Result<(), BoxError> {
///         self.merge(total, (u64::from(*speed), 1))
///     }
///     fn merge(&self, total: &mut (u64, u64), other: (u64, u64)) -> Result<(), BoxError> {
///         *total = (total.0 + other.0, total.1 + other.1);
///         Ok(())
///     }
///     fn finish(&self, (sum, count): (u64, u64)) -> Result<f64, BoxError> {
///         Ok(sum as f64 / count as f64)
///     }
/// }
/// ```
pub trait Aggregate<T>: Send + Sync + 'static {
    /// What is kept between records.
    type Accumulator: Data;
    /// The result.
    type Output: Send + 'static;

    /// Declares that the result is the same however records are ordered and grouped.
    ///
    /// Such an aggregate is combined before the shuffle, and sliding windows share its slices.
    /// Otherwise each window sees each record, in arrival order.
    const COMMUTATIVE: bool = false;

    /// Declares that it keeps records, so that [`add_owned`](Self::add_owned) saves a clone.
    const KEEPS_RECORDS: bool = false;

    /// The accumulator of no records.
    fn create(&self) -> Self::Accumulator;

    /// Adds a record.
    fn add(&self, accumulator: &mut Self::Accumulator, record: &T) -> Result<(), BoxError>;

    /// Adds a record that nothing else needs.
    #[inline]
    fn add_owned(&self, accumulator: &mut Self::Accumulator, record: T) -> Result<(), BoxError> {
        self.add(accumulator, &record)
    }

    /// Adds the records of another accumulator.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator) -> Result<(), BoxError>;

    /// The result for the records added.
    fn finish(&self, accumulator: Self::Accumulator) -> Result<Self::Output, BoxError>;

    /// Stored with the state: a snapshot written under another name is refused.
    fn name(&self) -> String {
        "aggregate".into()
    }
}

/// Merges into an accumulator that may not exist yet.
#[inline]
pub fn absorb<T, A: Aggregate<T>>(
    aggregate: &A,
    into: &mut Option<A::Accumulator>,
    other: A::Accumulator,
) -> Result<(), Error> {
    match into {
        Some(accumulator) => aggregate.merge(accumulator, other).map_err(Error::user)?,
        None => *into = Some(other),
    }
    Ok(())
}

/// Adds a record that nothing else needs.
#[inline(always)]
pub fn add_or_discard<T: Send + 'static, A: Aggregate<T>>(
    aggregate: &A,
    accumulator: &mut A::Accumulator,
    record: T,
    spent: &mut Spent<T>,
) -> Result<(), Error> {
    if A::KEEPS_RECORDS {
        return aggregate.add_owned(accumulator, record).map_err(Error::user);
    }
    aggregate.add(accumulator, &record).map_err(Error::user)?;
    spent.discard(record);
    Ok(())
}

/// A number that `sum` can add up. A total that does not fit the type is an error.
///
/// Floating-point addition depends on its order, so such sums are never combined or sliced.
pub trait Summable: Copy + Send + 'static {
    /// The running total. For a signed type it is wider, so that only the final total must fit.
    type Total: Data + Default;
    /// Whether the order of addition makes no difference.
    const COMMUTATIVE: bool;

    /// This number as a total.
    fn widen(self) -> Self::Total;
    /// The sum of two totals, unless it overflows.
    fn plus(total: &Self::Total, other: Self::Total) -> Option<Self::Total>;
    /// The total as this type, if it fits.
    fn narrow(total: Self::Total) -> Option<Self>;
}

macro_rules! summable {
    ($commutative:literal, $plus:expr; $($number:ty => $total:ty),*) => {$(
        impl Summable for $number {
            type Total = $total;
            const COMMUTATIVE: bool = $commutative;

            #[inline]
            fn widen(self) -> $total {
                self as $total
            }

            #[inline]
            fn plus(total: &$total, other: $total) -> Option<$total> {
                let plus: fn($total, $total) -> Option<$total> = $plus;
                plus(*total, other)
            }

            #[inline]
            fn narrow(total: $total) -> Option<Self> {
                total.try_into().ok()
            }
        }
    )*};
}

summable!(true, |a, b| a.checked_add(b); u8 => u64, u16 => u64, u32 => u64, u64 => u64, usize => u64, u128 => u128);
summable!(true, |a, b| a.checked_add(b); i8 => i64, i16 => i64, i32 => i64, i64 => i128, isize => i128);
summable!(true, |a, b| a.checked_add(b); Duration => Duration);
summable!(false, |a, b| a.checked_add(b); i128 => i128);
summable!(false, |a, b| Some(a + b).filter(|sum| sum.is_finite() || !(a.is_finite() && b.is_finite())); f32 => f32, f64 => f64);

pub struct Sum<F>(pub F);

#[cold]
fn overflow<N>() -> BoxError {
    Error::data(format_args!("the sum overflows {}; add up a wider type", std::any::type_name::<N>())).into()
}

impl<T, N: Summable, F: Fn(&T) -> N + Send + Sync + 'static> Aggregate<T> for Sum<F> {
    type Accumulator = N::Total;
    type Output = N;
    const COMMUTATIVE: bool = N::COMMUTATIVE;

    fn create(&self) -> N::Total {
        N::Total::default()
    }

    #[inline(always)]
    fn add(&self, total: &mut N::Total, record: &T) -> Result<(), BoxError> {
        Aggregate::<T>::merge(self, total, (self.0)(record).widen())
    }

    #[inline(always)]
    fn merge(&self, total: &mut N::Total, other: N::Total) -> Result<(), BoxError> {
        *total = N::plus(total, other).ok_or_else(overflow::<N>)?;
        Ok(())
    }

    #[inline]
    fn finish(&self, total: N::Total) -> Result<N, BoxError> {
        N::narrow(total).ok_or_else(overflow::<N>)
    }

    fn name(&self) -> String {
        "sum".into()
    }
}

pub struct Count;

impl<T> Aggregate<T> for Count {
    type Accumulator = u64;
    type Output = u64;
    const COMMUTATIVE: bool = true;

    fn create(&self) -> u64 {
        0
    }

    #[inline]
    fn add(&self, count: &mut u64, _: &T) -> Result<(), BoxError> {
        Aggregate::<T>::merge(self, count, 1)
    }

    #[inline]
    fn merge(&self, count: &mut u64, other: u64) -> Result<(), BoxError> {
        *count += other;
        Ok(())
    }

    fn finish(&self, count: u64) -> Result<u64, BoxError> {
        Ok(count)
    }

    fn name(&self) -> String {
        "count".into()
    }
}

/// Whether `new` is further in the direction `wanted`. NaN beats everything, whatever the order.
#[inline]
fn beats<V: PartialOrd>(new: &V, old: &V, wanted: Ordering) -> bool {
    new.partial_cmp(old).map_or_else(|| old.partial_cmp(old).is_some(), |order| order == wanted)
}

fn extreme_name(wanted: Ordering) -> &'static str {
    if wanted == Ordering::Less { "min" } else { "max" }
}

/// Reduces a value taken from each record. `FREE` declares the function associative and commutative.
pub struct Reduce<V, F, const FREE: bool> {
    pub name: &'static str,
    pub value_of: V,
    pub reduce: F,
}

impl<T, U: Data, V, F, const FREE: bool> Aggregate<T> for Reduce<V, F, FREE>
where
    V: Fn(&T) -> U + Send + Sync + 'static,
    F: Fn(U, U) -> U + Send + Sync + 'static,
{
    type Accumulator = Option<U>;
    type Output = U;
    const COMMUTATIVE: bool = FREE;

    fn create(&self) -> Option<U> {
        None
    }

    #[inline]
    fn add(&self, so_far: &mut Option<U>, record: &T) -> Result<(), BoxError> {
        Aggregate::<T>::merge(self, so_far, Some((self.value_of)(record)))
    }

    #[inline]
    fn merge(&self, so_far: &mut Option<U>, other: Option<U>) -> Result<(), BoxError> {
        *so_far = match (so_far.take(), other) {
            (Some(first), Some(second)) => Some((self.reduce)(first, second)),
            (first, second) => first.or(second),
        };
        Ok(())
    }

    fn finish(&self, so_far: Option<U>) -> Result<U, BoxError> {
        so_far.ok_or_else(|| Error::data(format_args!("there is no {} of no records", self.name)).into())
    }

    fn name(&self) -> String {
        self.name.into()
    }
}

/// The least or greatest value.
pub fn extreme<T, U: Data + PartialOrd>(
    wanted: Ordering,
    value_of: impl Fn(&T) -> U + Send + Sync + 'static,
) -> impl Aggregate<T, Output = U> {
    let reduce = move |old, new| if beats(&new, &old, wanted) { new } else { old };
    Reduce::<_, _, true> { name: extreme_name(wanted), value_of, reduce }
}

/// The first record with the least or greatest value.
pub fn extreme_by<T: Data, U: PartialOrd>(
    wanted: Ordering,
    value_of: impl Fn(&T) -> U + Send + Sync + 'static,
) -> impl Aggregate<T, Output = T> {
    let reduce = move |old, new| if beats(&value_of(&new), &value_of(&old), wanted) { new } else { old };
    let name = if wanted == Ordering::Less { "min_by" } else { "max_by" };
    Reduce::<_, _, false> { name, value_of: T::clone, reduce }
}

pub fn reduce<T: Data>(reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> impl Aggregate<T, Output = T> {
    Reduce::<_, _, false> { name: "reduce", value_of: T::clone, reduce }
}

/// Keeps every record, in arrival order.
pub struct Gather;

impl<T: Data> Aggregate<T> for Gather {
    type Accumulator = Items<T>;
    type Output = Items<T>;
    const KEEPS_RECORDS: bool = true;

    fn create(&self) -> Items<T> {
        Items::default()
    }

    fn add(&self, records: &mut Items<T>, record: &T) -> Result<(), BoxError> {
        self.add_owned(records, record.clone())
    }

    #[inline]
    fn add_owned(&self, records: &mut Items<T>, record: T) -> Result<(), BoxError> {
        records.push(record);
        Ok(())
    }

    fn merge(&self, records: &mut Items<T>, mut other: Items<T>) -> Result<(), BoxError> {
        records.append(&mut other);
        Ok(())
    }

    fn finish(&self, records: Items<T>) -> Result<Items<T>, BoxError> {
        Ok(records)
    }

    fn name(&self) -> String {
        "records".into()
    }
}
