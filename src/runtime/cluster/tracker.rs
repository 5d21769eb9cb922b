//! The dataflow whose frontier tells which checkpoint every process has stored.

use std::cell::Cell;
use std::rc::Rc;

use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::Probe;
use timely::dataflow::operators::generic::operator::source;
use timely::worker::Worker;

/// Each process holds a capability for the first checkpoint that it has not stored.
pub struct Tracker {
    unstored: Rc<Cell<u64>>,
    activator: timely::scheduling::Activator,
    frontier: timely::dataflow::ProbeHandle<u64>,
    awaited: Option<u64>,
}

impl Tracker {
    pub fn new(worker: &mut Worker) -> Self {
        let (unstored, mut activator) = (Rc::new(Cell::new(0)), None);
        let frontier = worker.dataflow::<u64, _, _>(|scope| {
            let stored = source::<_, CapacityContainerBuilder<Vec<()>>, _, _>(
                scope,
                "stored",
                |mut capability, info| {
                    activator = Some(scope.activator_for(info.address));
                    let unstored = Rc::clone(&unstored);
                    move |_| capability.downgrade(&unstored.get())
                },
            );
            stored.probe().0
        });
        Self {
            unstored,
            activator: activator.expect("building the operator sets it"),
            frontier,
            awaited: None,
        }
    }

    pub fn advance_past(&mut self, checkpoint: u64) {
        self.unstored.set(checkpoint + 1);
        self.activator.activate();
        self.awaited = Some(checkpoint);
    }

    pub fn have_all_stored(&mut self) -> bool {
        self.awaited.take_if(|checkpoint| !self.frontier.less_equal(checkpoint)).is_some()
    }
}
