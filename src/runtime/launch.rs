//! Checks a job, opens its state, and gives it a thread and an actix System of its own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Addr, Context, System};

use super::attempt::Blueprint;
use super::events::{JobEvent, Listener, Report};
use super::handle::{JobHandle, Reply, Running};
use super::layout::Layout;
use super::lock;
use super::plan::Plan;
use super::restore::Restored;
use super::source::saved_partitions;
use super::store_thread;
use super::supervisor::{Charge, Legacy, Supervisor, announce};
use super::threads::Threads;
use super::view::board::Board;
use crate::config::{Settings, StartFrom};
use crate::error::{Error, ErrorKind, Result, contain};
use crate::state::{Share, Snapshot, Store, folder_of, savepoint};

/// `published` gets the handle before any record moves.
pub fn start(
    mut plan: Plan,
    settings: Settings,
    mut listeners: Vec<Listener>,
    published: &OnceLock<JobHandle>,
) -> Result<Running> {
    super::layout::check_shape(&mut plan)?;
    // In a cluster, the newest checkpoint may be one that the others lack.
    let least_retained = if settings.membership().is_some() { 2 } else { 1 };
    let open = |retained: usize| Store::open(settings.state_dir.as_deref(), retained.max(least_retained));
    let mut store = settings.checkpoints.map(|checkpoints| open(checkpoints.retained)).transpose()?;
    let first = store.as_mut().map(|store| first_snapshot(store, &settings)).transpose()?;
    let (snapshot, from_savepoint) = first.unwrap_or_default();
    let origin = snapshot.as_ref().and_then(|snapshot| snapshot.origin);
    let dealt = Restored::deal(snapshot, &plan, &settings.discarded_state);
    // A cluster may well have moved on from its savepoint, which its processes learn when they meet.
    let is_final = settings.membership().is_none() || store.as_ref().and_then(Store::latest).is_none();
    let misfit = dealt.as_ref().err().cloned().filter(|_| !is_final);
    let dealt = if misfit.is_some() { Restored::deal(None, &plan, &[]) } else { dealt };
    let initial = Restored { from_savepoint, ..dealt? };

    let layout = Layout::new(plan, &settings, |source, node, parallelism| {
        let stored: Vec<String> =
            saved_partitions(&initial.states[node])?.into_iter().map(|saved| saved.name).collect();
        source.partitions(parallelism, &stored)
    })?;
    check_files(&layout)?;
    is_final.then(|| initial.verify_sources(&layout)).transpose()?;

    let board = Arc::new(Mutex::new(Board::new(settings.name.clone(), &layout, initial.counts)));
    let recorder = Arc::clone(&board);
    listeners.insert(0, Box::new(move |event| lock(&recorder).record(event)));
    // Only one process reads an inlet, and the others must not take records for it.
    let elsewhere = layout.plan.sources().filter(|(node, _)| layout.local_partitions(*node).next().is_none());
    elsewhere.for_each(|(_, source)| source.origin().close());
    let threads = Threads::default();
    let charge = Charge {
        #[cfg(feature = "cluster")]
        member: super::supervisor::Member::new(&layout, &settings, origin, &threads)?,
        last_checkpoint: initial.checkpoint.max(store.as_ref().and_then(Store::latest)).unwrap_or(0),
        next_body: store.as_ref().map_or(0, Store::next_body_id),
        job: Blueprint {
            layout,
            settings: Arc::new(settings),
            threads,
            spill_dir: store.as_ref().map(|store| store.dir().to_owned()),
        },
        initial,
        misfit,
        origin,
        listeners,
        board,
    };
    let (sender, mailbox) = channel::<Supervisor>(0);
    let supervisor = Addr::new(sender);
    let handle = JobHandle { supervisor: supervisor.clone().recipient(), board: Arc::clone(&charge.board) };
    published.get_or_init(|| handle.clone());
    let (answer, report) = Reply::new();
    // `System::new` panics inside another runtime, so it gets a thread of its own.
    Threads::spawn_detached("supervisor", move || {
        _ = answer.send(supervise(charge, store, supervisor, mailbox))
    })?;
    Ok(Running { handle, report })
}

/// The snapshot to start from, and whether it is a savepoint.
///
/// A job that has made progress since it was started from a savepoint or an older checkpoint resumes,
/// so that the same program can simply be run again after a crash.
/// A cluster's processes choose among their checkpoints when they meet.
fn first_snapshot(store: &mut Store, settings: &Settings) -> Result<(Option<Snapshot>, bool)> {
    let own = store.latest().filter(|_| settings.membership().is_none());
    let latest = own.map(|checkpoint| store.load(checkpoint)).transpose();
    Share::check(latest.iter().flatten().find_map(|latest| latest.share), None)?;
    let descends_from =
        |origin| latest.as_ref().is_ok_and(|latest| latest.as_ref().is_some_and(|it| it.origin == origin));
    match &settings.start_from {
        StartFrom::Checkpoint(checkpoint) if !descends_from(Some(*checkpoint)) => {
            Ok((Some(Snapshot { origin: Some(*checkpoint), ..store.load(*checkpoint)? }), false))
        }
        StartFrom::Savepoint(path) => match savepoint::read(path)? {
            savepoint if own.is_none() => Ok((Some(savepoint), true)),
            savepoint if descends_from(savepoint.origin) || latest.is_err() => Ok((latest?, false)),
            _ => Err(Error::snapshot(format_args!(
                "the state directory {} holds checkpoints that do not come from the savepoint {}; use a new directory",
                store.dir().display(),
                path.display()
            ))),
        },
        _ => Ok((latest?, false)),
    }
}

/// Refuses a job that would write over its own input, or write one file from two sinks.
fn check_files(layout: &Layout) -> Result<()> {
    let resolve = |path: &Path| {
        let in_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
    };
    let inputs = layout
        .plan
        .sources()
        .flat_map(|(node, source)| source.origin().files().into_iter().map(move |it| (it, node)));
    let mut users: HashMap<PathBuf, usize> = inputs.map(|(path, node)| (resolve(&path), node)).collect();
    for (node, path) in
        layout.plan.sinks().filter_map(|(node, sink)| Some((node, sink.traits().file.as_ref()?)))
    {
        let resolved = resolve(path);
        let other = resolved.ancestors().find_map(|place| users.get(place)).copied();
        users.insert(resolved, node);
        if let Some(other) = other {
            let user = &layout.places[other].label;
            let message = format_args!(
                "{} or its folder is also used by {user}; write to another place",
                path.display()
            );
            return Err(Error::invalid(message).in_operator(&layout.places[node].label));
        }
    }
    Ok(())
}

fn supervise(
    charge: Charge,
    store: Option<Store>,
    address: Addr<Supervisor>,
    mailbox: AddressReceiver<Supervisor>,
) -> Result<Report> {
    let (threads, name) = (charge.job.threads.clone(), charge.job.settings.name.clone());
    let sources: Vec<_> = charge.job.layout.plan.sources().map(|(_, source)| Arc::clone(source)).collect();
    let (legacy, inheritance) = crossbeam_channel::bounded(1);
    let ran = contain(|| {
        let store = store
            .map(|store| store_thread::spawn(store, &threads, address.clone().recipient()))
            .transpose()?;
        let system = System::new();
        system
            .block_on(async { Context::with_receiver(mailbox).run(Supervisor::new(charge, store, legacy)) });
        system.run().map_err(|cause| Error::io("the job's actor system failed", cause))
    });
    for source in sources {
        let closed = contain(move || {
            source.origin().close();
            Ok(())
        });
        closed.unwrap_or_else(|error| log::error!("job {name:?}: while closing a source: {error}"));
    }
    let all_gone = threads.join();
    let Ok(Legacy { result, arbiters, mut listeners }) = inheritance.try_recv() else {
        return Err(ran
            .err()
            .unwrap_or_else(|| Error::new(ErrorKind::Panic, "the supervisor stopped unexpectedly")));
    };
    arbiters.into_iter().filter(|_| all_gone).for_each(|arbiter| _ = arbiter.join());
    announce(&name, &mut listeners, &result.clone().map_or_else(JobEvent::GaveUp, JobEvent::Finished));
    result
}
