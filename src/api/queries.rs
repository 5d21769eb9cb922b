//! Live questions about a step's state.

use std::any::Any;
use std::sync::Arc;

use super::stream::Stream;
use crate::error::{Error, Result};
use crate::operators::keyed::{Keyed, KeyedLogic};
use crate::record::{Data, Key};
use crate::runtime::plan::Node;
use crate::runtime::query::{Query, Viewer};
use crate::window::WindowResult;

/// Lets queries see a node that runs the logic `L`. `view` gets the default state for an unknown key.
pub(super) fn viewed<L: KeyedLogic, V: 'static>(
    node: Node,
    view: impl Fn(&L, &L::Key, &mut L::State) -> Result<V> + Send + Sync + 'static,
) -> Node {
    let viewer: Viewer<L::Key, V> = Arc::new(move |operator: &mut dyn Any, key| {
        operator.downcast_mut::<Keyed<L>>().expect("a viewer is made with its operator").look_up(key, &view)
    });
    Node { viewer: Some((Box::new(viewer), std::any::type_name::<(L::Key, V)>())), ..node }
}

impl<T: Send + 'static> Stream<T> {
    /// Straight after `map_with_state`, `flat_map_with_state` or `process`: a way to read the state `S`
    /// of any key while the job runs.
    #[track_caller]
    pub fn query_state<K: Key, S: Data>(&self) -> Query<K, Option<S>> {
        self.query()
    }

    #[track_caller]
    fn query<K: Key, V: 'static>(&self) -> Query<K, V> {
        let viewer = self.edit_step(|node| {
            node.is_queried = true;
            let (viewer, types) = node
                .viewer
                .as_ref()
                .ok_or_else(|| Error::invalid("a query belongs straight after a step with keyed state"))?;
            let misfit = || Error::invalid(format_args!("the keys and answers of this step are {types}"));
            viewer.downcast_ref::<Viewer<K, V>>().cloned().ok_or_else(misfit)
        });
        Query { job: self.graph.handle(), target: self.step.zip(viewer) }
    }
}

impl<K: Key, V: Send + 'static> Stream<(K, V)> {
    /// Straight after a rolling `count`, `sum`, `min`, `max` or `aggregate`: a way to read any key's
    /// latest result while the job runs.
    #[track_caller]
    pub fn query_latest(&self) -> Query<K, Option<V>> {
        self.query()
    }
}

impl<K: Key, V: Send + 'static> Stream<WindowResult<K, V>> {
    /// Straight after a window: a way to read what each open window of any key holds so far, earliest first.
    #[track_caller]
    pub fn query_open_windows(&self) -> Query<K, Vec<WindowResult<K, V>>> {
        self.query()
    }
}
