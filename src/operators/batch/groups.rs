//! Walks through records that are sorted by key, a group at a time, without holding a group.

use std::cell::RefCell;
use std::rc::Rc;

use crate::error::{Error, Result};
use crate::state::Records;

struct Cursor<K, T> {
    records: Records<(K, T)>,
    next: Option<(K, T)>,
    failure: Option<Error>,
}

impl<K, T> Cursor<K, T> {
    fn advance(&mut self) -> Option<(K, T)> {
        let next = self.records.next().and_then(|next| next.map_err(|error| self.failure = Some(error)).ok());
        std::mem::replace(&mut self.next, next)
    }
}

/// The records of one group or partition, in their order. They are read from disk as they are asked for.
pub struct Group<T>(Box<dyn Iterator<Item = T>>);

impl<T> Iterator for Group<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.next()
    }
}

/// The results of `function` for each group. It need not read a group to its end.
pub fn for_each_group<K: Clone + PartialEq + 'static, T: 'static, I: IntoIterator + 'static>(
    records: Records<(K, T)>,
    function: impl Fn(K, Group<T>) -> I + 'static,
) -> Records<I::Item> {
    let cursor = Rc::new(RefCell::new(Cursor { records, next: None, failure: None }));
    cursor.borrow_mut().advance();
    let mut current: Option<(K, I::IntoIter)> = None;
    Box::new(std::iter::from_fn(move || -> Option<Result<I::Item>> {
        loop {
            if let Some(result) = current.as_mut().and_then(|(_, results)| results.next()) {
                // A group that a failed read has cut short must give no result.
                return Some(cursor.borrow_mut().failure.take().map_or(Ok(result), Err));
            }
            let key = {
                let (cursor, done) = (&mut *cursor.borrow_mut(), current.take().map(|(key, _)| key));
                while cursor.next.as_ref().is_some_and(|(key, _)| Some(key) == done.as_ref()) {
                    cursor.advance();
                }
                match (cursor.failure.take(), &cursor.next) {
                    (Some(error), _) => return Some(Err(error)),
                    (None, next) => next.as_ref()?.0.clone(),
                }
            };
            let (cursor, wanted) = (Rc::clone(&cursor), key.clone());
            let members = std::iter::from_fn(move || {
                let cursor = &mut *cursor.borrow_mut();
                cursor.next.as_ref().filter(|(key, _)| *key == wanted)?;
                cursor.advance().map(|(_, record)| record)
            });
            current = Some((key.clone(), function(key, Group(Box::new(members))).into_iter()));
        }
    }))
}
