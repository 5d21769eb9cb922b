//! Builds the job that a case describes.

use std::ops::Bound;

use greenwave::prelude::*;
use greenwave::{Collected, Data, Stream, Trigger, WindowedStream};
use serde_json::Value;

use crate::case::{Case, Event, Output, Row};

/// A row without its timestamp, which the stream carries.
type Values = (String, Vec<i64>, Option<(i64, i64)>);

pub struct Sinks {
    rows: Collected<Row>,
    late: Vec<Collected<Event>>,
}

impl Sinks {
    pub fn take(&self) -> Output {
        Output { rows: self.rows.take(), late: self.late.iter().flat_map(Collected::take).collect() }
    }
}

pub fn build(case: &Case, events: Stream<Event>) -> greenwave::Result<Sinks> {
    // A `Duration` cannot be negative, so text is the only way to ask for one.
    let windows = case.stages.iter().flat_map(|stage| [stage, &stage["window"]]);
    for length in windows.flat_map(|it| ["size", "slide", "gap", "lateness"].map(|field| number(it, field))) {
        greenwave::parse_duration(&format!("{length} ms"))?;
    }
    let events = events.event_time(|event| event.time, MaxDelay(Duration::from_millis(case.bound)));
    let mut late = Vec::new();
    let mut values = stage(&case.stages[0], events, &mut late);
    for next in &case.stages[1..] {
        let event = |((key, values, _), time): (Values, Timestamp)| Event {
            key,
            value: values[0],
            time: time.millis(),
            side: String::new(),
        };
        values = stage(next, values.with_timestamp().map(event), &mut late);
    }
    let rows =
        values.with_timestamp().map(|((key, values, window), time)| (key, values, time.millis(), window));
    Ok(Sinks { rows: rows.collect(), late })
}

fn number(object: &Value, field: &str) -> i64 {
    object[field].as_i64().unwrap_or(0)
}

fn length(object: &Value, field: &str) -> Duration {
    Duration::from_millis(number(object, field) as u64)
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or("")
}

fn by_key(events: Stream<Event>) -> KeyedStream<String, Event> {
    events.key_by_ref(|event| &event.key)
}

fn stage(stage: &Value, events: Stream<Event>, late: &mut Vec<Collected<Event>>) -> Stream<Values> {
    match (text(stage, "op"), text(stage, "by")) {
        ("window", "all") => {
            let windows = match text(&stage["window"], "type") {
                "tumbling" => events.window_all(tumbling(&stage["window"])),
                _ => return window(stage, events.key_by(|_| ()), |()| "*".into(), late),
            };
            triggered(stage, windows, |()| "*".into(), late)
        }
        ("window", "parity") => window(
            stage,
            events.key_by(|event| event.value % 2 == 0),
            |even| if even { "even" } else { "odd" }.into(),
            late,
        ),
        ("window", _) => window(stage, by_key(events), |key| key, late),
        ("rolling", _) => {
            rolling(text(stage, "agg"), by_key(events)).map(|it| (it.key, vec![it.value, it.time], None))
        }
        ("timeout", _) => by_key(events).process(Timeout(number(stage, "delay"))),
        ("decay", _) => by_key(events).process(Decay(number(stage, "period"))),
        _ => {
            let (left, right) = events.partition(|event| event.side == "L");
            join(stage, by_key(left), by_key(right))
        }
    }
}

fn tumbling(window: &Value) -> Tumbling {
    Tumbling::of(length(window, "size")).offset(Offset::from_millis(number(window, "offset")))
}

fn assigned<K: greenwave::Key, T: Data>(
    window: &Value,
    keyed: KeyedStream<K, T>,
    gap_of: fn(&T) -> i64,
) -> WindowedStream<K, T> {
    match text(window, "type") {
        "tumbling" => keyed.window(tumbling(window)),
        "sliding" => {
            let offset = Offset::from_millis(number(window, "offset"));
            keyed.window(Sliding::of(length(window, "size"), length(window, "slide")).offset(offset))
        }
        "session" => keyed.window(Session::with_gap(length(window, "gap"))),
        "dynamic_session" => {
            keyed.window(Session::with_dynamic_gap(move |it| Duration::from_millis(gap_of(it) as u64)))
        }
        "global" => keyed.window(Global),
        other => panic!("unknown window {other}"),
    }
}

type Late<'a> = &'a mut Vec<Collected<Event>>;

fn window<K: greenwave::Key>(
    stage: &Value,
    keyed: KeyedStream<K, Event>,
    name: fn(K) -> String,
    late: Late<'_>,
) -> Stream<Values> {
    let (window, size) = (&stage["window"], number(&stage["window"], "size"));
    match (text(window, "type"), window["slide"].as_u64()) {
        ("count", None) => aggregated(stage, keyed.count_window(size as u64), name, late),
        ("count", Some(slide)) => {
            aggregated(stage, keyed.sliding_count_window(size as usize, slide), name, late)
        }
        _ => triggered(stage, assigned(window, keyed, |event| event.value), name, late),
    }
}

fn triggered<K: greenwave::Key>(
    stage: &Value,
    windows: WindowedStream<K, Event>,
    name: fn(K) -> String,
    late: Late<'_>,
) -> Stream<Values> {
    let trigger = &stage["trigger"];
    let (count, continuous) =
        (EveryCount::of(number(trigger, "n") as u64), Continuous::event_time(length(trigger, "interval")));
    match (text(trigger, "type"), trigger["purge"] == true) {
        ("", _) => aggregated(stage, windows, name, late),
        ("event_time", false) => aggregated(stage, windows.trigger(OnTime), name, late),
        ("event_time", true) => aggregated(stage, windows.trigger(Purging(OnTime)), name, late),
        ("count", false) => aggregated(stage, windows.trigger(count), name, late),
        ("count", true) => aggregated(stage, windows.trigger(Purging(count)), name, late),
        ("continuous", false) => aggregated(stage, windows.trigger(continuous), name, late),
        ("continuous", true) => aggregated(stage, windows.trigger(Purging(continuous)), name, late),
        (other, _) => panic!("unknown trigger {other}"),
    }
}

fn aggregated<K: greenwave::Key, W: Trigger<Event>>(
    stage: &Value,
    windows: WindowedStream<K, Event, W>,
    name: fn(K) -> String,
    late: Late<'_>,
) -> Stream<Values> {
    let (windows, evictor) = (windows.allowed_lateness(length(stage, "lateness")), &stage["evictor"]);
    let (last, recent) = (KeepLast(number(evictor, "n") as usize), KeepRecent(length(evictor, "span")));
    let windows = match (text(evictor, "type"), evictor["after"] == true) {
        ("count", false) => windows.evictor(last),
        ("count", true) => windows.evictor_after_firing(last),
        ("time", false) => windows.evictor(recent),
        ("time", true) => windows.evictor_after_firing(recent),
        _ => windows,
    };
    let row = move |key, window: Window, values| {
        (name(key), values, (window != Window::GLOBAL).then(|| (window.start.millis(), window.end.millis())))
    };
    let is_sorted = text(stage, "agg") == "sorted";
    let single = match text(stage, "agg") {
        "sum" => windows.aggregate(WrappingSum),
        "min" => windows.min(|event| event.value),
        "max" => windows.max(|event| event.value),
        "count" => {
            let counts = windows.count();
            late.push(counts.late_records().collect());
            return counts.map(move |it| row(it.key.clone(), it.window(), vec![it.value as i64]));
        }
        _ => {
            let lists = windows.process(move |key, window, events| {
                let mut values: Vec<i64> = events.iter().map(|event| event.value).collect();
                values.sort_by_key(|&value| if is_sorted { value } else { 0 });
                [row(key, window, values)]
            });
            late.push(lists.late_records().collect());
            return lists;
        }
    };
    late.push(single.late_records().collect());
    single.map(move |it| row(it.key.clone(), it.window(), vec![it.value]))
}

/// Java's sums wrap, where the built-in one fails.
struct WrappingSum;

impl Aggregate<Event> for WrappingSum {
    type Accumulator = i64;
    type Output = i64;
    const COMMUTATIVE: bool = true;

    fn create(&self) -> i64 {
        0
    }

    fn add(&self, sum: &mut i64, event: &Event) -> Result<(), BoxError> {
        self.merge(sum, event.value)
    }

    fn merge(&self, sum: &mut i64, other: i64) -> Result<(), BoxError> {
        *sum = sum.wrapping_add(other);
        Ok(())
    }

    fn finish(&self, sum: i64) -> Result<i64, BoxError> {
        Ok(sum)
    }
}

fn rolling(aggregate: &str, keyed: KeyedStream<String, Event>) -> Stream<Event> {
    match aggregate {
        "sum" => keyed.reduce(|old, new| Event { value: old.value.wrapping_add(new.value), ..old }),
        "min" => keyed.reduce(|old, new| Event { value: old.value.min(new.value), ..old }),
        "max" => keyed.reduce(|old, new| Event { value: old.value.max(new.value), ..old }),
        "min_by" => keyed.min_by(|event| event.value),
        "max_by" => keyed.max_by(|event| event.value),
        "min_by_last" => keyed.reduce(|old, new| if new.value <= old.value { new } else { old }),
        "max_by_last" => keyed.reduce(|old, new| if new.value >= old.value { new } else { old }),
        "reduce" => keyed.reduce(|old, new| Event { value: new.value.wrapping_sub(old.value), ..new }),
        other => panic!("unknown aggregate {other}"),
    }
}

type Context<'a> = ProcessContext<'a, String, Values>;

fn at(millis: i64) -> Timer {
    Timer::event_time(Timestamp::from_millis(millis))
}

struct Timeout(i64);

impl ProcessFunction for Timeout {
    type Key = String;
    type In = Event;
    type State = (i64, Timer);
    type Out = Values;

    fn on_record(
        &self,
        event: Event,
        state: &mut Option<(i64, Timer)>,
        context: &mut Context<'_>,
    ) -> Result<(), BoxError> {
        let timer = at(event.time.wrapping_add(self.0));
        let (count, pending) = state.unwrap_or((0, timer));
        context.delete_timer(pending);
        context.set_timer(timer);
        *state = Some((count + 1, timer));
        Ok(())
    }

    fn on_timer(
        &self,
        _: Timer,
        state: &mut Option<(i64, Timer)>,
        context: &mut Context<'_>,
    ) -> Result<(), BoxError> {
        context.emit((context.key().clone(), vec![state.take().ok_or("a timer without state")?.0], None));
        Ok(())
    }
}

struct Decay(i64);

impl ProcessFunction for Decay {
    type Key = String;
    type In = Event;
    type State = i64;
    type Out = Values;

    fn on_record(
        &self,
        event: Event,
        total: &mut Option<i64>,
        context: &mut Context<'_>,
    ) -> Result<(), BoxError> {
        let total = *total.insert(total.unwrap_or(0).wrapping_add(event.value));
        context.emit((event.key, vec![0, total, context.watermark().millis()], None));
        context.set_timer(at((event.time.div_euclid(self.0) + 1) * self.0));
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer,
        total: &mut Option<i64>,
        context: &mut Context<'_>,
    ) -> Result<(), BoxError> {
        let total = total.get_or_insert(0);
        context.emit((context.key().clone(), vec![1, *total, context.watermark().millis()], None));
        *total = total.div_euclid(2);
        if *total > 0 {
            context.set_timer(at(timer.time.millis() + self.0));
        }
        Ok(())
    }
}

fn join(
    stage: &Value,
    left: KeyedStream<String, Event>,
    right: KeyedStream<String, Event>,
) -> Stream<Values> {
    let pair = |(left, right): (Event, Event)| (left.key, vec![left.value, right.value], None);
    let windows = |left: KeyedStream<_, _>, right| {
        assigned(
            &stage["window"],
            left.connect(right),
            |(Either::Left(it) | Either::Right(it)): &Either<Event, Event>| it.value,
        )
    };
    match text(stage, "op") {
        "interval_join" => {
            let bound = |name| match Offset::from_millis(number(stage, name)) {
                offset if stage[format!("{name}_inclusive")] == false => Bound::Excluded(offset),
                offset => Bound::Included(offset),
            };
            left.interval_join::<_, Offset>(right, (bound("lower"), bound("upper"))).inner().map(pair)
        }
        "window_join" => windows(left, right).join().map(pair),
        "cogroup" => windows(left, right).cogroup(|key, _, lefts, rights| {
            let summary = |side: Vec<Event>| {
                [side.len() as i64, side.iter().fold(0, |sum, it| it.value.wrapping_add(sum))]
            };
            [(key, [summary(lefts), summary(rights)].concat(), None)]
        }),
        "temporal_join" if stage["outer"] == true => {
            left.temporal_join(right).left_outer().map(|(left, right)| {
                (left.key, [left.value].into_iter().chain(right.map(|right| right.value)).collect(), None)
            })
        }
        "temporal_join" => left.temporal_join(right).inner().map(pair),
        other => panic!("unknown stage {other}"),
    }
}
