//! One value per key and no timers: rolling aggregates, stateful maps and de-duplication.

use std::marker::PhantomData;
use std::sync::Arc;

use super::expiring::Forget;
use super::keyed::{KeyedLogic, ScopeOf};
use crate::error::Result;
use crate::record::{Data, Key, Spent};

pub struct Stateful<K, T, S, F>(Arc<F>, PhantomData<fn(K, T, S)>);

impl<K, T, S, F> Stateful<K, T, S, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self(function, PhantomData)
    }
}

impl<K: Key, T: Send + 'static, S: Data, I, F> KeyedLogic for Stateful<K, T, S, F>
where
    F: Fn(&K, &mut Option<S>, T, &mut Spent<T>) -> Result<I> + 'static,
    I: IntoIterator<Item: Send + 'static>,
{
    type Key = K;
    type In = T;
    type Out = I::Item;
    type State = Option<S>;
    type Token = ();

    #[inline(always)]
    fn on_record(&mut self, record: T, state: &mut Option<S>, scope: &mut ScopeOf<'_, Self>) -> Result<()> {
        (self.0)(scope.key, state, record, scope.spent)?
            .into_iter()
            .for_each(|result| scope.out.push(result, scope.time));
        Ok(())
    }

    #[inline]
    fn is_empty(&self, state: &Option<S>) -> bool {
        state.is_none()
    }
}

impl<S> Forget for Option<S> {
    type Value = S;

    fn value(&self) -> Option<&S> {
        self.as_ref()
    }

    fn forget(&mut self) {
        *self = None;
    }
}
