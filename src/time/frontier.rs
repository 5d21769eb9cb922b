//! Merges the watermarks of several inputs: the channels of an operator, or the partitions of a source.

use super::{END_OF_TIME, Millis, START_OF_TIME};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Active,
    Idle,
    Ended,
}

pub struct Frontier {
    /// Each input's status and its last watermark short of the end of time.
    inputs: Vec<(Status, Millis)>,
}

impl Frontier {
    pub fn new(inputs: usize) -> Self {
        Self { inputs: vec![(Status::Active, START_OF_TIME); inputs] }
    }

    /// An input that does not hold time counts as ended.
    pub fn add_input(&mut self, holds_time: bool) {
        self.inputs.push((if holds_time { Status::Active } else { Status::Ended }, START_OF_TIME));
    }

    pub fn advance(&mut self, input: usize, watermark: Millis) {
        let (status, known) = &mut self.inputs[input];
        match watermark {
            END_OF_TIME => *status = Status::Ended,
            _ => *known = watermark.max(*known),
        }
    }

    pub fn set_idle(&mut self, input: usize, idle: bool) {
        let status = &mut self.inputs[input].0;
        if *status != Status::Ended {
            *status = if idle { Status::Idle } else { Status::Active };
        }
    }

    /// The watermark at which an input holds time back: the end of time if it does not.
    pub fn hold(&self, input: usize) -> Millis {
        match self.inputs[input] {
            (Status::Active, watermark) => watermark,
            _ => END_OF_TIME,
        }
    }

    /// How far the other inputs let time advance.
    pub fn limit_for(&self, input: usize) -> Millis {
        (0..self.inputs.len())
            .filter(|&other| other != input)
            .map(|other| self.hold(other))
            .min()
            .unwrap_or(END_OF_TIME)
    }

    /// Whether every input that has not ended is idle, and there is such an input.
    pub fn is_idle(&self) -> bool {
        let any = |wanted| self.inputs.iter().any(|(status, _)| *status == wanted);
        !any(Status::Active) && any(Status::Idle)
    }

    /// The least watermark of the active inputs. If all are idle, none holds back the furthest.
    pub fn watermark(&self) -> Millis {
        match self.is_idle() {
            true => self.inputs.iter().map(|(_, watermark)| *watermark).max().unwrap_or(START_OF_TIME),
            false => self.limit_for(usize::MAX),
        }
    }
}
