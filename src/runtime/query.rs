//! Asks a running instance about the state of one key.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::handle::{JobHandle, Reply};
use super::link::{Address, Mail, Sealed};
use super::lock;
use super::plan::NodeId;
use super::view::status::Phase;
use crate::error::{Error, ErrorKind, Result, contain};
use crate::record::Key;
use crate::state::Shard;

/// Reads one key's state from an operator whose type only it knows.
pub type Viewer<K, V> = Arc<dyn Fn(&mut dyn Any, &K) -> Result<V> + Send + Sync>;

/// Reads a running job's state by key, from any thread. It is cheap to clone.
///
/// An answer shows the records that have reached the step, whether or not a checkpoint covers them.
/// While the job is not running, it is an [`ErrorKind::Cancelled`] error.
pub struct Query<K, V> {
    pub(crate) job: Arc<OnceLock<JobHandle>>,
    /// `None` after a mistake that keeps the job from starting.
    pub(crate) target: Option<(NodeId, Viewer<K, V>)>,
}

impl<K, V> Clone for Query<K, V> {
    fn clone(&self) -> Self {
        Self { job: Arc::clone(&self.job), target: self.target.clone() }
    }
}

impl<K: Key, V: Send + 'static> Query<K, V> {
    /// The state of one key.
    pub fn get(&self, key: K) -> Reply<V> {
        let (answer, reply) = Reply::new();
        let (Some(job), Some((node, viewer))) = (self.job.get(), self.target.clone()) else {
            let _waiting = answer.send(Err(Error::new(ErrorKind::Cancelled, "the job has not been started")));
            return reply;
        };
        let (actors, hasher) = {
            let board = lock(&job.board);
            let actors = board.meters.actors.get(board.facts[node].instances.clone()).map(<[_]>::to_vec);
            (actors.ok_or(board.phase), board.meters.hasher.clone())
        };
        match actors {
            Ok(actors) => {
                let index = Shard { index: 0, count: actors.len(), holders: 1, hasher }.owner_of(&key);
                let Address::Local(owner) = &actors[index] else {
                    let process = index % lock(&job.board).processes;
                    let _waiting = answer.send(Err(Error::invalid(format_args!(
                        "this key is in process {process}; ask there"
                    ))));
                    return reply;
                };
                let ask = move |operator: &mut dyn Any| _ = answer.send(contain(|| viewer(operator, &key)));
                owner.do_send(Mail::Ask(Sealed::new(Box::new(ask))));
            }
            Err(Phase::Ended | Phase::Failed) => {}
            Err(_) => {
                _ = answer.send(Err(Error::new(
                    ErrorKind::Cancelled,
                    "the job is starting or restarting; ask again",
                )))
            }
        }
        reply
    }
}
