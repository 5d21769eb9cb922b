//! Steps over the results of windows.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;

use super::stream::{Series, Stream};
use crate::config::require;
use crate::error::Error;
use crate::operators::keyed::Keyed;
use crate::operators::{LATE, MarkDetail, SidePort};
use crate::record::{Data, Key};
use crate::runtime::plan::Role;
use crate::window::WindowResult;
use crate::window::assigner::Layout;
use crate::window::ranking::Ranking;
use crate::window::zero_rows::ZeroRows;

impl<K: Key, V: Data> Stream<WindowResult<K, V>> {
    /// For each window, the `n` keys with the greatest values, best first. Equal values go by key.
    #[track_caller]
    pub fn top_n(self, n: usize) -> Self
    where
        K: Ord,
        V: Ord,
    {
        self.top_n_by(n, |a, b| b.value.cmp(&a.value).then_with(|| a.key.cmp(&b.key)))
    }

    /// Emits windows in the order of their ends, and the results of each in the order of their keys.
    #[track_caller]
    pub fn sorted(self) -> Self
    where
        K: Ord,
    {
        self.top_n_by(usize::MAX, |a, b| a.key.cmp(&b.key))
    }

    /// For each window, the first `n` results in an order of your own, once the window has ended.
    ///
    /// A key's later result replaces its earlier one. Those that come after the end are late.
    #[track_caller]
    pub fn top_n_by(
        self,
        n: usize,
        order: impl Fn(&WindowResult<K, V>, &WindowResult<K, V>) -> Ordering + Send + Sync + 'static,
    ) -> Self {
        let (series, order) = (self.series.clone(), Arc::new(order));
        let refires = series.as_ref().is_none_or(|series| series.refires);
        let by_window = self.key_by(WindowResult::window).in_one_instance();
        let shape = if n == usize::MAX { "all results".into() } else { format!("the first {n} results") };
        let ranking = move || Ranking { order: Arc::clone(&order), keep: n, refires, types: PhantomData };
        let mut node = by_window.node("ranking", shape, ranking);
        node.offers.push(SidePort::of::<WindowResult<K, V>>(LATE));
        node.time.marks = if refires { MarkDetail::Lateness } else { MarkDetail::Progress };
        let mut ranked = by_window.add(node);
        ranked.series = series.map(|series| Series { refires: false, ..series });
        ranked
    }

    /// Straight after tumbling, sliding or calendar windows: adds a result with the default value for
    /// each window in which a known key has no record.
    ///
    /// After `most_in_a_row` such results the key is forgotten, until it has a record again.
    #[track_caller]
    pub fn zero_rows(self, most_in_a_row: u32) -> Self
    where
        V: Default,
    {
        let series = self
            .series
            .clone()
            .filter(|series| matches!(series.layout, Layout::Grid(_) | Layout::Calendar(_)));
        let misplaced =
            || Error::invalid("`zero_rows` belongs straight after tumbling, sliding or calendar windows");
        self.graph.check(require(most_in_a_row > 0, "the number of zero rows must be more than zero"));
        let Some(series) = self.graph.check(series.ok_or_else(misplaced)) else { return self };
        let by_key = self.key_by_ref(|result| &result.key);
        let (layout, selector) = (series.layout.clone(), Arc::clone(&by_key.selector));
        let role = Role::operator(move |setup| {
            let logic = ZeroRows {
                layout: layout.clone(),
                most_in_a_row,
                newest: setup.newest.clone(),
                types: PhantomData,
            };
            Keyed::new(logic, Arc::clone(&selector), setup)
        });
        let mut node = by_key.node_with("zero_rows", "the next window of each key".into(), role);
        node.time.marks = if series.refires { MarkDetail::Lateness } else { MarkDetail::Progress };
        let mut filled = by_key.add(node);
        filled.series = Some(series);
        filled
    }
}
