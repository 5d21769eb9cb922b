//! How an attempt begins in a cluster: meeting the others, and restoring what they all hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{AsyncContext, Context};

use super::member::{Member, Round, resume};
use super::{Stage, Supervisor};
use crate::config::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::attempt::Blueprint;
use crate::runtime::cluster::agreement::{self, Hello};
use crate::runtime::cluster::door::Peer;
use crate::runtime::cluster::exchange::Exchange;
use crate::runtime::cluster::notes::{LEADER, Note};
use crate::runtime::lock;
use crate::runtime::restore::Restored;
use crate::runtime::source::saved_partitions;
use crate::state::{Snapshot, Store};

/// After this long, the log says who is missing. A stop waits no longer for them.
const PATIENCE: Duration = Duration::from_secs(3);

impl Supervisor {
    fn member(&mut self) -> &mut Member {
        self.charge.member.as_mut().expect("only a member of a cluster joins one")
    }

    pub(super) fn join(&mut self, context: &mut Context<Self>) {
        self.with_store(context, |store| store.last_manifests(2), Self::seek_peers);
    }

    /// A stop would otherwise wait out its whole timeout for peers that may never come.
    pub(super) fn stop_waiting_soon(&mut self, context: &mut Context<Self>) {
        context.run_later(PATIENCE, |supervisor, context| {
            let missing = lock(&supervisor.charge.board).missing.clone();
            if let Some(missing) = missing {
                let message = format_args!("it was stopped while it waited for {missing}");
                supervisor.end(Err(Error::new(ErrorKind::Cancelled, message)), context);
            }
        });
    }

    fn seek_peers(&mut self, checkpoints: Vec<Snapshot>, context: &mut Context<Self>) -> Result<()> {
        let Blueprint { layout, settings, threads, .. } = &mut self.charge.job;
        layout.take_in_new_partitions(settings)?;
        let hello = Hello {
            last_checkpoint: checkpoints
                .iter()
                .map(|it| it.checkpoint)
                .fold(self.charge.last_checkpoint, u64::max),
            checkpoints,
            began_from: self.charge.member.as_ref().and_then(|member| member.began_from),
            new_line: fastrand::u64(..),
            partitions: (0..layout.places.len()).map(|node| layout.partition_names(node)).collect(),
        };
        let (threads, name, board) = (threads.clone(), settings.name.clone(), Arc::clone(&self.charge.board));
        let (address, attempt, member) = (context.address(), self.attempt_number, self.member());
        agreement::check_own(&hello.checkpoints, &member.cluster)?;
        let gather = member.door.gather(&hello, member.began_from.is_some())?;
        threads.spawn("join", move || {
            let mut since = Some(Instant::now());
            let peers = gather(&mut |missing: &str| {
                since
                    .take_if(|since| since.elapsed() > PATIENCE)
                    .inspect(|_| log::warn!("job {name:?} waits for {missing}"));
                lock(&board).missing = Some(missing.to_owned());
                address.connected()
            });
            lock(&board).missing = None;
            resume(&address, attempt, move |supervisor, context| supervisor.agree(hello, peers?, context));
        })
    }

    fn agree(&mut self, own: Hello, peers: Vec<Option<Peer>>, context: &mut Context<Self>) -> Result<()> {
        let hellos =
            Vec::from_iter(peers.iter().map(|peer| peer.as_ref().map_or(&own, |peer| &peer.hello).clone()));
        let Member { cluster, began_from, .. } = self.member();
        let (cluster, is_veteran) = (cluster.clone(), began_from.is_some());
        let shares = agreement::newest_common(&hellos, &cluster).map_err(|(error, stale)| {
            // Its directory may yet be put back.
            if is_veteran && !stale.contains(&cluster.process) {
                error.of_kind(ErrorKind::Connector)
            } else {
                error
            }
        })?;
        self.charge.last_checkpoint = hellos.iter().map(|hello| hello.last_checkpoint).max().unwrap_or(0) + 1;
        let common = shares.as_ref().map(|shares| &shares[0]);
        let line = common.and_then(|snapshot| snapshot.share).map_or(hellos[0].new_line, |share| share.line);
        let checkpoint = common.map(|snapshot| snapshot.checkpoint);

        let (address, attempt) = (context.address(), self.attempt_number);
        let report = move |event| {
            resume(&address, attempt, move |supervisor, context| supervisor.on_event(event, context))
        };
        let streams = peers.into_iter().map(|peer| Some(peer?.stream)).collect();
        let exchange = Exchange::start(streams, cluster.process, &self.charge.job.threads, report)?;
        self.member().round = Some(Round::new(exchange, line, cluster.addresses.len()));
        self.ask_to_stop();
        let load = move |store: &mut Store| {
            store.forget_after(checkpoint)?;
            // All hold it, and restoring it releases its output.
            checkpoint
                .map(|checkpoint| store.mark_complete(checkpoint).and_then(|()| store.load(checkpoint)))
                .transpose()
        };
        self.with_store(context, load, move |supervisor, own, context| {
            let restored = supervisor.restore(shares.zip(own), &hellos, &cluster)?;
            supervisor.launch(&restored, context);
            if supervisor.stage == Stage::Starting(0) {
                supervisor.round().into_iter().for_each(|round| round.exchange.say(LEADER, Note::Ready));
            }
            Ok(())
        });
        Ok(())
    }

    /// `stored` has each process's manifest, and this one's share with its bytes.
    fn restore(
        &mut self,
        stored: Option<(Vec<Snapshot>, Snapshot)>,
        hellos: &[Hello],
        cluster: &Cluster,
    ) -> Result<Restored> {
        let is_first = self.member().began_from.is_none();
        let (charge, processes) = (&mut self.charge, cluster.addresses.len());
        let Blueprint { layout, settings, .. } = &mut charge.job;
        let mut restored = charge.initial.clone();
        charge.misfit.clone().filter(|_| stored.is_none()).map_or(Ok(()), Err)?;
        if let Some((mut shares, own)) = stored {
            if charge.initial.from_savepoint && own.origin != charge.origin {
                return Err(Error::snapshot(
                    "the state directory holds checkpoints that do not come from the savepoint; use a new directory",
                ));
            }
            // A process that comes back must not give up state that the others keep.
            let is_initial =
                hellos.iter().filter_map(|hello| hello.began_from).all(|first| first == Some(own.checkpoint));
            (charge.origin, shares[cluster.process]) = (own.origin, own);
            let discarded = if is_initial { &settings.discarded_state[..] } else { &[] };
            restored = Restored {
                holders: processes,
                ..Restored::deal(Some(agreement::merge(shares)), &layout.plan, discarded)?
            };
        }
        layout.list_partitions_again(settings, |source, node, parallelism| {
            let stored =
                Vec::from_iter(saved_partitions(&restored.states[node])?.into_iter().map(|saved| saved.name));
            let own = source.partitions(parallelism, &stored)?;
            let known =
                hellos.iter().map(|hello| &hello.partitions[node]).max_by_key(|names| (names.len(), *names));
            known
                .filter(|_| source.discovers_partitions())
                .map_or(Ok(own), |names| source.partitions(parallelism, names))
        })?;
        for (states, place) in restored.states.iter_mut().zip(&layout.places).filter(|_| restored.holders > 1)
        {
            if states.len() != place.parallelism && states.iter().any(|instance| !instance.bodies.is_empty())
            {
                let message = format_args!(
                    "its state is spread over {} instances, and it now has {}; to change a cluster's parallelism, \
                     stop it with a savepoint and start from that",
                    states.len(),
                    place.parallelism
                );
                return Err(Error::snapshot(message).in_operator(&place.label));
            }
            let mut own = states.to_vec();
            let others = own.iter_mut().enumerate().filter(|(index, _)| index % processes != cluster.process);
            others.for_each(|(_, instance)| instance.bodies.clear());
            *states = own.into();
        }
        restored.verify_sources(layout)?;
        if is_first {
            charge.initial = restored.clone();
            let began_from = hellos.iter().find_map(|hello| hello.began_from).unwrap_or(restored.checkpoint);
            self.member().began_from = Some(began_from);
        }
        Ok(restored)
    }
}
