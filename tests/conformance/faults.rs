//! A source that takes a checkpoint, fails or stops at chosen places in its input.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use greenwave::JobHandle;
use greenwave::prelude::*;

use crate::case::Event;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Checkpoint,
    Fail,
    Stop,
}

pub struct Script {
    events: Vec<Event>,
    next: usize,
    faults: VecDeque<(usize, Fault)>,
    job: Arc<OnceLock<JobHandle>>,
}

impl Script {
    /// The caller fills in the handle once the job has started.
    pub fn new(events: Vec<Event>, faults: Vec<(usize, Fault)>) -> (Self, Arc<OnceLock<JobHandle>>) {
        let job = Arc::<OnceLock<JobHandle>>::default();
        (Self { events, next: 0, faults: faults.into(), job: Arc::clone(&job) }, job)
    }
}

impl Source for Script {
    type Record = Event;

    fn read(&mut self) -> Result<Next<Event>, BoxError> {
        let Some(&(_, fault)) = self.faults.front().filter(|fault| fault.0 == self.next) else {
            self.next += 1;
            return Ok(self.events.get(self.next - 1).cloned().map_or(Next::End, Next::Record));
        };
        let job = self.job.wait();
        if job.counts().records_in < self.next as u64 {
            return Ok(Next::Nothing);
        }
        if fault != Fault::Stop {
            self.faults.pop_front();
        }
        match fault {
            Fault::Checkpoint => _ = job.checkpoint().wait()?,
            Fault::Fail => return Err("an injected failure".into()),
            Fault::Stop => job.request_stop(),
        }
        Ok(Next::Nothing)
    }

    fn is_bounded(&self) -> bool {
        true
    }
}

impl Rewind for Script {
    type Position = usize;

    fn position(&self) -> usize {
        self.next
    }

    fn seek(&mut self, position: Option<usize>) -> Result<(), BoxError> {
        self.next = position.unwrap_or(0);
        Ok(())
    }
}
