//! Flink's DataSet API, as recipes for streams.
//!
//! A data set builds its steps only when it is run, so it can be cloned freely and run more than once.

mod grouping;
mod joins;
mod transform;

use std::any::Any;
use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use grouping::Grouping;
pub use joins::{DataSetJoin, JoinHint};

use super::job::Job;
use super::stream::Stream;
use crate::config::{default_parallelism, require};
use crate::connectors::sink::destination::Destination;
use crate::connectors::sink::encode::CsvStyle;
use crate::connectors::sink::parts::Parts;
use crate::connectors::source::IntoSource;
use crate::error::Result;
use crate::operators::Setup;
use crate::operators::batch::{Gatherer, Whole};
use crate::record::Data;
use crate::runtime::Report;
use crate::runtime::plan::{Node, Role};
use crate::runtime::view::outline::Outline;
use crate::state::Allowance;

/// The settings of batch jobs, and their sources. See the [page on data sets](crate::manual::data_sets).
#[derive(Clone, Debug)]
pub struct BatchJob {
    name: String,
    parallelism: usize,
    memory_budget: usize,
    spill_dir: PathBuf,
}

impl BatchJob {
    /// Settings with one instance per core, and a memory budget of 1 GiB.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            parallelism: default_parallelism(),
            memory_budget: 1 << 30,
            spill_dir: std::env::temp_dir(),
        }
    }

    /// How many instances a parallel step has.
    pub fn parallelism(self, instances: usize) -> Self {
        Self { parallelism: instances, ..self }
    }

    /// About how many bytes all the sorts, groups and joins of a run may hold together. The rest spills.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: bytes, ..self }
    }

    /// Where records spill: the system's temporary folder by default. The files have no names.
    pub fn spill_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { spill_dir: folder.into(), ..self }
    }

    /// Records from memory.
    #[track_caller]
    pub fn collection<T: Data + Sync>(&self, records: impl IntoIterator<Item = T>) -> DataSet<T> {
        let records = Vec::from_iter(records);
        self.data_set(1, move |build| build.job.collection(records.clone()))
    }

    /// `count` records, each computed from its index, on every core.
    #[track_caller]
    pub fn generate<T: Data>(
        &self,
        count: u64,
        record_at: impl Fn(u64) -> T + Send + Sync + 'static,
    ) -> DataSet<T> {
        let record_at = Arc::new(record_at);
        self.data_set(self.parallelism, move |build| {
            let record_at = Arc::clone(&record_at);
            build.job.generate(count, move |index| record_at(index))
        })
    }

    /// Any source that ends, such as `|| Csv::file("in.csv")`. It is made anew for each run.
    #[track_caller]
    pub fn source<S: IntoSource<Record: Data>>(
        &self,
        source: impl Fn() -> S + Send + Sync + 'static,
    ) -> DataSet<S::Record> {
        self.data_set(self.parallelism, move |build| {
            let source = source().into_source();
            let rule = "a data set needs input that ends; use a `Job`, or declare the input `bounded`";
            let checked = require(source.0.is_bounded(), rule);
            let records = build.job.plug(source);
            records.graph.check(checked);
            records.rebalance().map(|record| record)
        })
    }

    #[track_caller]
    fn data_set<T: Data>(
        &self,
        parallelism: usize,
        recipe: impl Fn(&mut Build) -> Stream<T> + Send + Sync + 'static,
    ) -> DataSet<T> {
        DataSet {
            settings: Arc::new(self.clone()),
            parallelism,
            recipe: Arc::new(recipe),
            added_at: Location::caller(),
        }
    }
}

/// One run's job, while it is being built.
struct Build {
    job: Job,
    settings: Arc<BatchJob>,
    /// By the address of its recipe: each data set that is built, so that one used twice is computed once.
    streams: HashMap<usize, Box<dyn Any>>,
    /// How many steps share the memory budget.
    claims: Arc<AtomicUsize>,
}

impl Build {
    /// Adds a step over the whole input, with its share of the budget.
    fn gather<G: Gatherer>(
        &self,
        input: Stream<G::In>,
        kind: &'static str,
        is_single: bool,
        make: impl Fn(&Setup, &Allowance) -> G + Send + Sync + 'static,
    ) -> Stream<G::Out> {
        let (settings, claims) = (Arc::clone(&self.settings), Arc::clone(&self.claims));
        claims.fetch_add(G::GROWS.into(), Ordering::Relaxed);
        let role = Role::operator(move |setup| {
            let bytes = settings.memory_budget / claims.load(Ordering::Relaxed).max(1) / setup.shard.count;
            Ok(Whole::new(make(setup, &Allowance { bytes, folder: settings.spill_dir.clone() })))
        });
        input.into_node(Node { is_single, ..Node::new(kind, role) })
    }
}

type Recipe<T> = dyn Fn(&mut Build) -> Stream<T> + Send + Sync;

/// A bounded collection that is computed when it is collected, printed, counted or written.
#[must_use = "a data set does nothing until it is collected, printed or written"]
pub struct DataSet<T> {
    settings: Arc<BatchJob>,
    parallelism: usize,
    recipe: Arc<Recipe<T>>,
    added_at: &'static Location<'static>,
}

impl<T> Clone for DataSet<T> {
    fn clone(&self) -> Self {
        Self { settings: Arc::clone(&self.settings), recipe: Arc::clone(&self.recipe), ..*self }
    }
}

impl<T: Data> DataSet<T> {
    fn stream(&self, build: &mut Build) -> Stream<T> {
        let id = Arc::as_ptr(&self.recipe).cast::<()>() as usize;
        if let Some(built) = build.streams.get(&id).and_then(|built| built.downcast_ref::<Stream<T>>()) {
            return built.clone();
        }
        let stream = (self.recipe)(build);
        stream.graph.credit_new_nodes_to(self.added_at);
        build.streams.insert(id, Box::new(stream.clone()));
        stream
    }

    /// The data set that `step` makes of this one's stream. It has `parallelism` instances.
    #[track_caller]
    fn then<U: Data>(
        &self,
        parallelism: usize,
        step: impl Fn(&mut Build, Stream<T>) -> Stream<U> + Send + Sync + 'static,
    ) -> DataSet<U> {
        let input = self.clone();
        self.settings.data_set(parallelism, move |build| {
            let input = input.stream(build);
            step(build, input)
        })
    }

    fn job(&self, end: impl FnOnce(Stream<T>)) -> Job {
        let job = Job::new(&self.settings.name).parallelism(self.settings.parallelism);
        let mut build = Build {
            job,
            settings: Arc::clone(&self.settings),
            streams: HashMap::new(),
            claims: Arc::default(),
        };
        end(self.stream(&mut build));
        build.job
    }

    fn run(&self, end: impl FnOnce(Stream<T>)) -> Result<Report> {
        require(self.settings.memory_budget >= 64 << 10, "the memory budget must be at least 64 KiB")?;
        self.job(end).run()
    }

    /// The name of the element type, as the compiler spells it.
    pub fn type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }

    /// How many instances compute this data set.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// The steps that a run would have.
    pub fn outline(&self) -> Outline {
        self.job(drop).outline()
    }

    /// Runs the job, and gives the records. Their order is that of a sort just before, and otherwise free.
    pub fn collect(&self) -> Result<Vec<T>> {
        let mut results = None;
        self.run(|stream| results = Some(stream.collect()))?;
        Ok(results.map(|results| results.take()).unwrap_or_default())
    }

    /// Runs the job, and gives the number of records.
    pub fn count(&self) -> Result<u64> {
        Ok(self.then(1, |_, stream| stream.count()).collect()?.into_iter().sum())
    }

    /// Runs the job, and prints each record in its `Debug` form.
    pub fn print(&self) -> Result<Report>
    where
        T: Debug,
    {
        self.run(|stream| drop(stream.print()))
    }

    /// Runs the job, and writes a line per record. A [`Destination`] says whether to overwrite.
    pub fn write_text(&self, destination: impl Into<Destination>) -> Result<Report>
    where
        T: Display,
    {
        self.run(|stream| drop(stream.write_text(destination)))
    }

    /// Runs the job, and writes a line of JSON per record.
    pub fn write_json_lines(&self, destination: impl Into<Destination>) -> Result<Report> {
        self.run(|stream| drop(stream.write_json_lines(destination)))
    }

    /// Runs the job, and writes a CSV row per record, in the default [`CsvStyle`].
    pub fn write_csv(&self, destination: impl Into<Destination>) -> Result<Report> {
        self.write_csv_with(destination, CsvStyle::default())
    }

    /// Runs the job, and writes a CSV row per record.
    pub fn write_csv_with(&self, destination: impl Into<Destination>, style: CsvStyle) -> Result<Report> {
        self.run(|stream| drop(stream.write_csv_with(destination, style)))
    }

    /// Runs the job, and writes a folder of part files.
    pub fn write_parts(&self, parts: Parts<T>) -> Result<Report> {
        self.run(|stream| drop(stream.write_parts(parts)))
    }
}
