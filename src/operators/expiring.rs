//! Time-to-live for the state of another logic.

use serde::{Deserialize, Serialize};

use super::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::error::Result;
use crate::time::Millis;

/// State whose value can expire. Its timers stay.
pub trait Forget {
    type Value;

    fn value(&self) -> Option<&Self::Value>;
    fn forget(&mut self);
}

pub struct Expiring<L> {
    pub logic: L,
    pub domain: TimeDomain,
    pub time_to_live: Millis,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lease<S> {
    #[serde(rename = "s")]
    pub state: S,
    #[serde(rename = "u")]
    until: Option<Millis>,
    /// When the one timer for this lease comes. It is set again if the lease has been renewed by then.
    #[serde(skip)]
    timer: Millis,
}

impl<S: Forget> Lease<S> {
    fn expire(&mut self, now: Millis) {
        if self.until.take_if(|until| *until <= now).is_some() {
            self.state.forget();
        }
    }
}

impl<L: KeyedLogic<State: Forget>> Expiring<L> {
    fn watch(&self, lease: &mut Lease<L::State>, timers: &mut Timers<L::Token>) {
        if let Some(until) = lease.until {
            lease.timer = until;
            timers.set(self.domain, until, L::Token::default());
        }
    }

    fn renew(&self, lease: &mut Lease<L::State>, now: Millis, timers: &mut Timers<L::Token>) {
        let is_new = lease.until.is_none();
        lease.until = lease.until.max(Some(now.saturating_add(self.time_to_live)));
        if is_new {
            self.watch(lease, timers);
        }
    }
}

impl<L: KeyedLogic<State: Forget>> KeyedLogic for Expiring<L> {
    type Key = L::Key;
    type In = L::In;
    type Out = L::Out;
    type State = Lease<L::State>;
    type Token = L::Token;

    fn on_record(
        &mut self,
        record: L::In,
        lease: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let now = if self.domain == TimeDomain::Event { scope.time } else { scope.out.now };
        lease.expire(now);
        self.renew(lease, now, scope.timers);
        self.logic.on_record(record, &mut lease.state, scope)
    }

    fn on_timer(
        &mut self,
        timer: (TimeDomain, L::Token),
        lease: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        // The last timers on the clock fire early when the input ends, and must still find their state.
        let now = match (self.domain, timer.0) {
            (TimeDomain::Event, TimeDomain::Event) => scope.time,
            (TimeDomain::Event, TimeDomain::Processing) => scope.watermark,
            (TimeDomain::Processing, _) => scope.out.now,
        };
        lease.expire(now);
        if timer.0 == self.domain && scope.time == lease.timer {
            self.watch(lease, scope.timers);
        }
        self.logic.on_timer(timer, &mut lease.state, scope)?;
        if lease.until.is_none() && !self.logic.is_empty(&lease.state) && now < Millis::MAX {
            self.renew(lease, now, scope.timers);
        }
        Ok(())
    }

    fn set_timers(&self, lease: &mut Self::State, timers: &mut Timers<L::Token>) {
        self.logic.set_timers(&mut lease.state, timers);
        self.watch(lease, timers);
    }

    fn is_empty(&self, lease: &Self::State) -> bool {
        self.logic.is_empty(&lease.state)
    }

    fn on_broadcast(&mut self, record: L::In) -> Result<()> {
        self.logic.on_broadcast(record)
    }

    fn save_shared(&self) -> Result<Vec<u8>> {
        self.logic.save_shared()
    }

    fn load_shared(&mut self, bytes: &[u8]) -> Result<()> {
        self.logic.load_shared(bytes)
    }
}
