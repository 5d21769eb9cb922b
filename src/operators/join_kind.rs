//! Inner and outer joins, as types.

use crate::record::Either;

/// What a kind of join emits.
pub trait JoinKind<L, R>: 'static {
    type Out: Send + 'static;
    const NAME: &str;
    /// Whether each side's unmatched records are emitted.
    const OUTER: (bool, bool);

    fn pair(left: L, right: R) -> Self::Out;
    fn unmatched(record: Either<L, R>) -> Option<Self::Out>;
}

macro_rules! join_kind {
    ($kind:ident, $name:literal, $outer:expr, $out:ty, |$l:ident, $r:ident| $pair:expr, $($one:pat => $alone:expr),*) => {
        pub struct $kind;

        impl<L: Send + 'static, R: Send + 'static> JoinKind<L, R> for $kind {
            type Out = $out;
            const NAME: &str = $name;
            const OUTER: (bool, bool) = $outer;

            #[inline]
            fn pair($l: L, $r: R) -> $out {
                $pair
            }

            fn unmatched(record: Either<L, R>) -> Option<$out> {
                match record {
                    $($one => $alone,)*
                }
            }
        }
    };
}

join_kind!(Inner, "inner", (false, false), (L, R), |l, r| (l, r), _ => None);
join_kind!(LeftOuter, "left outer", (true, false), (L, Option<R>), |l, r| (l, Some(r)),
    Either::Left(l) => Some((l, None)), _ => None);
join_kind!(RightOuter, "right outer", (false, true), (Option<L>, R), |l, r| (Some(l), r),
    Either::Right(r) => Some((None, r)), _ => None);
join_kind!(FullOuter, "full outer", (true, true), (Option<L>, Option<R>), |l, r| (Some(l), Some(r)),
    Either::Left(l) => Some((Some(l), None)), Either::Right(r) => Some((None, Some(r))));
