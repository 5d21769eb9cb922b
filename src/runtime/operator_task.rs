//! Hosts an [`Operator`] in an actor.

use super::link::{Command, Cut, Link, News};
use super::task::{Step, Task, Workplace};
use super::view::gauges::Gauges;
use crate::error::Result;
use crate::operators::{Operator, Output};
use crate::record::{AnyBatch, Signal};
use crate::state::Part;
use crate::time::Millis;

pub struct OperatorTask<O: Operator> {
    operator: O,
    output: Output<O::Out>,
    takes_snapshots: bool,
}

impl<O: Operator> OperatorTask<O> {
    pub fn new(operator: O, place: Workplace) -> Self {
        Self { operator, output: place.output(), takes_snapshots: place.settings.checkpoints.is_some() }
    }

    fn run<R>(
        &mut self,
        step: &mut Step<'_>,
        call: impl FnOnce(&mut O, &mut Output<O::Out>) -> Result<R>,
    ) -> Result<R> {
        self.output.now = step.now;
        let result = call(&mut self.operator, &mut self.output)?;
        self.output.take().for_each(|(port, batch)| step.outbox.send(port, batch));
        Ok(result)
    }
}

impl<O: Operator> Task for OperatorTask<O> {
    fn open(&mut self, link: &Link, step: &mut Step<'_>) -> Result<()> {
        link.tell(News::Ready);
        self.run(step, |operator, out| {
            operator.open(out);
            Ok(())
        })
    }

    fn poll(&mut self, step: &mut Step<'_>) -> Result<bool> {
        self.run(step, O::poll)
    }

    fn wake_at(&self) -> Option<Millis> {
        self.operator.clock_due()
    }

    fn accepts_input(&self) -> bool {
        !self.operator.is_paused()
    }

    fn on_batch(&mut self, batch: AnyBatch, step: &mut Step<'_>) -> Result<()> {
        self.output.partition = batch.partition;
        self.run(step, |operator, out| operator.on_batch(batch.typed(), out))
    }

    fn on_signal(&mut self, signal: Signal, step: &mut Step<'_>) -> Result<()> {
        self.run(step, |operator, out| operator.on_signal(signal, out))?;
        step.outbox.send_signal(signal);
        Ok(())
    }

    fn on_command(&mut self, command: Command) -> Result<()> {
        if let Command::Demand(watermark) = command {
            self.operator.on_demand(watermark);
        }
        Ok(())
    }

    fn cut(&mut self, cut: Cut, link: &Link, step: &mut Step<'_>) -> Result<()> {
        self.run(step, O::flush)?;
        step.outbox.send_cut(cut);
        cut.acknowledge(link, || {
            if self.takes_snapshots { self.operator.snapshot() } else { Ok(Part::default()) }
        })
    }

    fn operator(&mut self) -> Option<&mut dyn std::any::Any> {
        Some(&mut self.operator)
    }

    fn measure(&self, gauges: &Gauges) {
        gauges.keys.set(self.operator.keys() as u64);
        gauges.calls_in_flight.set(self.operator.calls_in_flight() as u64);
    }

    fn is_idle(&self) -> Option<bool> {
        self.operator.is_idle()
    }

    fn watermark_due(&self) -> Option<Millis> {
        self.operator.watermark_due()
    }
}
