//! The traffic signal: an ordinary actor that the job sends its counts to.

use std::collections::BTreeMap;

use actix::{Actor, Context, Handler, Message, MessageResult};
use greenwave::{Delivery, WindowResult};

use crate::Road;

const ROADS: [Road; 4] = [Road::North, Road::East, Road::South, Road::West];
/// Each road has some green in every cycle, and the rest is shared out by traffic.
const LEAST_SECONDS: u64 = 5;
const SHARED_SECONDS: u64 = 40;

#[derive(Default)]
pub struct Signal {
    /// The cars of each road in its latest window.
    cars: BTreeMap<Road, u64>,
    last_id: u64,
}

impl Actor for Signal {
    type Context = Context<Self>;
}

impl Handler<Delivery<WindowResult<Road, u64>>> for Signal {
    type Result = ();

    fn handle(&mut self, Delivery { id, record }: Delivery<WindowResult<Road, u64>>, _: &mut Context<Self>) {
        if id > self.last_id {
            self.last_id = id;
            self.cars.insert(record.key, record.value);
        }
    }
}

/// Asks for the seconds of green that each road gets in a cycle.
#[derive(Message)]
#[rtype("BTreeMap<Road, u64>")]
pub(crate) struct GetLights;

impl Handler<GetLights> for Signal {
    type Result = MessageResult<GetLights>;

    fn handle(&mut self, GetLights: GetLights, _: &mut Context<Self>) -> Self::Result {
        let all: u64 = self.cars.values().sum();
        let share = |road| (SHARED_SECONDS * self.cars.get(&road).unwrap_or(&0)).checked_div(all);
        MessageResult(
            ROADS.map(|road| (road, LEAST_SECONDS + share(road).unwrap_or(SHARED_SECONDS / 4))).into(),
        )
    }
}
