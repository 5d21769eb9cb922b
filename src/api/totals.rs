//! Aggregates over a whole stream.

use std::marker::PhantomData;
use std::sync::Arc;

use super::stream::Stream;
use super::windowed::WindowedStream;
use crate::operators::aggregate::{Aggregate, Count, Sum, Summable};
use crate::operators::total::{Merged, Partial, Total};
use crate::record::Data;
use crate::runtime::plan::{Input, Node, Role, Wire};
use crate::window::assigner::WindowAssigner;

impl<T: Send + 'static> Stream<T> {
    /// One result for all the records, when the input ends.
    #[track_caller]
    pub fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<A::Output>
    where
        T: Data,
    {
        self.wired().total(aggregate)
    }

    #[track_caller]
    fn total<A: Aggregate<T>>(self, aggregate: A) -> Stream<A::Output> {
        let (name, aggregate) = (aggregate.name(), Arc::new(aggregate));
        if !A::COMMUTATIVE {
            return self.into_node(Node { is_single: true, ..total::<T, _>(aggregate, true, name) });
        }
        let partial =
            total::<T, _>(Arc::new(Partial(Arc::clone(&aggregate))), false, format!("a partial {name}"));
        let merged = total(Arc::new(Merged(aggregate, PhantomData)), true, name);
        let id = self.graph.add_with_helper(Node { inputs: self.inputs, ..partial }, |partial| Node {
            inputs: vec![Input {
                wire: Some(Wire::of::<A::Accumulator>()),
                ..Input::new::<A::Accumulator>(partial, 0)
            }],
            is_single: true,
            ..merged
        });
        Stream::from_node(self.graph, id)
    }

    /// The number of records, when the input ends.
    #[track_caller]
    pub fn count(self) -> Stream<u64> {
        self.total(Count)
    }

    /// The sum of a number from each record, when the input ends.
    #[track_caller]
    pub fn sum<N: Summable>(self, value_of: impl Fn(&T) -> N + Send + Sync + 'static) -> Stream<N> {
        self.total(Sum(value_of))
    }

    /// Windows over all the records together. Their key is `()`.
    pub fn window_all(self, assigner: impl WindowAssigner<T>) -> WindowedStream<(), T>
    where
        T: Data,
    {
        self.key_by(|_| ()).in_one_instance().window(assigner)
    }
}

#[track_caller]
fn total<T: Send + 'static, A: Aggregate<T>>(aggregate: Arc<A>, owes_result: bool, shape: String) -> Node {
    let role = Role::operator(move |setup| Total::<T, A>::new(Arc::clone(&aggregate), owes_result, setup));
    Node { shape: Some(shape), ..Node::new("total", role) }
}
