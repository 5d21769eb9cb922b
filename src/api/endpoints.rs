//! Actors, tasks and services as the ends of a job, and as steps in it.

use std::sync::Arc;

use futures_util::FutureExt;

use super::job::Job;
use super::sinks::{CUSTOM, SinkStep};
use super::stream::Stream;
use crate::config::require;
use crate::connectors::inlet::Inlet;
use crate::connectors::sink::answers::{Answers, Ticket};
use crate::connectors::sink::courier::{Delivery, Dispatch, Letter, Numbering, Postbox, Results};
use crate::connectors::sink::custom::Holding;
use crate::error::BoxError;
use crate::operators::calls::{Call, Calls};
use crate::record::Data;
use crate::runtime::plan::{Node, Role};
use crate::runtime::retry::AsyncCalls;
use crate::runtime::sink::Traits;

impl Job {
    /// Adds a source that any actor, task or thread can send to. See the [page on actors](crate::manual::actors).
    ///
    /// Its input ends when every clone of the [`Inlet`] has been dropped.
    #[track_caller]
    pub fn inlet<T: Data>(&self, name: impl Into<String>) -> (Inlet<T>, Stream<T>) {
        let name = name.into();
        let (inlet, source) = Inlet::new(name.clone(), self.options.clock.clone());
        (inlet, self.plug(source).name(name))
    }
}

impl<T: Data> Stream<T> {
    /// Sends each record to an actor, in order: pass `address.recipient()`.
    ///
    /// A slow actor slows the job, and one that has stopped fails it.
    #[track_caller]
    pub fn send_to(self, actor: Postbox<T>) -> SinkStep
    where
        T: Letter,
    {
        self.single(CUSTOM.into(), to_an_actor(), Holding::new(Dispatch::new(actor), false))
    }

    /// As [`send_to`](Self::send_to), with an id by which the actor can tell a result it has had before.
    #[track_caller]
    pub fn deliver_to(self, actor: Postbox<Delivery<T>>) -> SinkStep {
        self.single(NUMBERED.into(), to_an_actor(), Numbering::new(Holding::new(Dispatch::new(actor), false)))
    }

    /// Ends the stream in a `futures::Stream` of its records, each with its id. The job goes no faster
    /// than that is read, and fails if it is dropped.
    #[track_caller]
    pub fn into_results(self) -> Results<T> {
        let (sender, results) = Results::new();
        self.single(
            NUMBERED.into(),
            Traits::default(),
            Numbering::new(Holding::new(Dispatch::new(sender), false)),
        );
        results
    }

    /// Calls an asynchronous function, such as another actor or a service, for each record.
    ///
    /// The futures run on the job's arbiters, where tokio's timers and sockets work. A checkpoint stores
    /// the records whose calls are in flight, and a restore calls again.
    #[track_caller]
    pub fn map_async<
        U: Send + 'static,
        E: Into<BoxError> + 'static,
        F: Future<Output = Result<U, E>> + 'static,
    >(
        self,
        calls: AsyncCalls,
        function: impl Fn(T) -> F + Send + Sync + 'static,
    ) -> Stream<U> {
        self.graph.check(require(calls.concurrency > 0, "the concurrency must be more than zero"));
        let function = Arc::new(function);
        let call: Call<T, U> = Arc::new(move |record| {
            let function = Arc::clone(&function);
            calls.make(move || function(record.clone())).boxed_local()
        });
        let role = Role::operator(move |setup| {
            Calls::new(Arc::clone(&call), calls.concurrency, calls.is_ordered, setup)
        });
        self.into_node(Node { shape: Some("calls in flight".into()), ..Node::new("map_async", role) })
    }
}

impl<A: Data> Stream<(Ticket, A)> {
    /// Ends the stream by taking each result back to the task that has [asked](Answers::ask) for it.
    ///
    /// Answers do not wait for a checkpoint, so after `kill -9` the state may lack the last ones given.
    #[track_caller]
    pub fn into_answers(self) -> Answers<A> {
        let (answers, sink) = Answers::new();
        // In a cluster this brings them to the first process, which has the inlets.
        let gathered = self.wired().map(|answer| answer).parallelism(1);
        gathered.sink(sink).at_least_once();
        answers
    }
}

fn to_an_actor() -> Traits {
    Traits { waits_for_actor: true, ..Traits::default() }
}

const NUMBERED: &str = "numbered output";
