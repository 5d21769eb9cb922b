//! Gathers the instances' states into snapshots. It only decides; the supervisor sends the messages.

use std::time::Duration;

use super::layout::Layout;
use super::link::Ack;
use super::restore::identity;
use crate::record::Counts;
use crate::state::{InstanceState, OperatorState, Outcome, Snapshot};

#[derive(Clone, Default)]
struct Reported {
    state: InstanceState,
    counts: Counts,
}

struct Round {
    checkpoint: u64,
    /// By instance: its state at this checkpoint, once that is known.
    cuts: Vec<Option<Reported>>,
    missing: usize,
    /// The longest that an instance took to produce its part.
    cost: Duration,
}

pub struct Coordinator {
    /// By instance. A part builds on the one before it even if that one's checkpoint timed out.
    latest: Vec<Reported>,
    /// A finished instance stands in every later checkpoint with its last state.
    outcomes: Vec<Option<Outcome>>,
    round: Option<Round>,
    /// The counts in the snapshot that the attempt started from.
    restored: Counts,
    pub next_body: u64,
}

impl Coordinator {
    /// The instances of other processes count as finished, with no state.
    pub fn new(layout: &Layout, restored: Counts, next_body: u64) -> Self {
        Self {
            latest: vec![Reported::default(); layout.instances()],
            outcomes: (0..layout.instances())
                .map(|it| (!layout.is_local(it)).then_some(Outcome::Finished))
                .collect(),
            round: None,
            restored: if layout.process == 0 { restored } else { Counts::default() },
            next_body,
        }
    }

    pub fn begin(&mut self, checkpoint: u64) {
        let ended =
            self.latest.iter().zip(&self.outcomes).map(|(last, outcome)| outcome.map(|_| last.clone()));
        let cuts: Vec<_> = ended.collect();
        let missing = cuts.iter().filter(|cut| cut.is_none()).count();
        self.round = Some(Round { checkpoint, cuts, missing, cost: Duration::ZERO });
    }

    pub fn abandon(&mut self) {
        self.round = None;
    }

    /// Takes an instance's state at the barrier of `checkpoint` or, with an outcome, at its end.
    pub fn record(&mut self, instance: usize, checkpoint: Option<u64>, outcome: Option<Outcome>, ack: Ack) {
        let latest = &mut self.latest[instance];
        latest.state.apply(ack.part, self.next_body);
        latest.counts = ack.counts;
        self.next_body += 1;
        self.outcomes[instance] = outcome;
        if let Some(round) = &mut self.round
            && checkpoint.is_none_or(|checkpoint| checkpoint == round.checkpoint)
            && round.cuts[instance].is_none()
        {
            round.cuts[instance] = Some(latest.clone());
            round.missing -= 1;
            round.cost = round.cost.max(ack.cost);
        }
    }

    /// Set once every instance has ended.
    pub fn outcome(&self) -> Option<Outcome> {
        self.outcomes.iter().try_fold(Outcome::Finished, |all, &own| {
            Some(if own? == Outcome::Open { Outcome::Open } else { all })
        })
    }

    pub fn unfinished(&self) -> impl Iterator<Item = usize> {
        (0..self.outcomes.len()).filter(|&instance| self.outcomes[instance].is_none())
    }

    pub fn counts(&self) -> Counts {
        self.total(self.latest.iter())
    }

    fn total<'a>(&self, instances: impl Iterator<Item = &'a Reported>) -> Counts {
        let mut total = self.restored;
        instances.for_each(|instance| total += instance.counts);
        total
    }

    /// The snapshot and what it cost the instances, once they have all reported.
    pub fn take_complete(
        &mut self,
        layout: &Layout,
        outcome: Outcome,
        origin: Option<u64>,
    ) -> Option<(Snapshot, Duration)> {
        let Round { checkpoint, mut cuts, cost, .. } = self.round.take_if(|round| round.missing == 0)?;
        let counts = self.total(cuts.iter().flatten());
        let operator = |node| {
            let instances = cuts[layout.instances_of(node)].iter_mut().filter_map(Option::take);
            Some(OperatorState {
                identity: identity(&layout.plan.nodes[node])?,
                label: layout.places[node].label.clone(),
                instances: instances.map(|reported| reported.state).collect(),
            })
        };
        let operators = (0..layout.places.len()).filter_map(operator).collect();
        let snapshot = Snapshot { checkpoint, outcome, origin, counts, operators, share: None };
        // From here the store has the bytes. If it fails, so does the attempt.
        let stored: foldhash::HashSet<u64> = snapshot.bodies().map(|body| body.id).collect();
        let bodies = self.latest.iter_mut().flat_map(|latest| &mut latest.state.bodies);
        bodies.filter(|body| stored.contains(&body.id)).for_each(|body| body.forget_bytes());
        Some((snapshot, cost))
    }

    pub fn release(&mut self, checkpoint: u64) {
        self.latest.iter_mut().for_each(|latest| latest.state.release(checkpoint));
    }
}
