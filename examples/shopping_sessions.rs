//! Groups each shopper's actions into sessions that end after 30 quiet minutes.

use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Action {
    time: Timestamp,
    shopper: String,
    page: String,
    spent: Option<u32>,
}

/// The row at 09:40 arrives out of order, and joins what had looked like two sessions.
const ACTIONS: &str = "\
time,shopper,page,spent
2024-04-15 09:00,ana,home,
2024-04-15 09:05,ben,home,
2024-04-15 09:12,ana,boots,
2024-04-15 09:14,ben,lamps,
2024-04-15 09:45,ana,checkout,89
2024-04-15 09:40,ana,cart,
2024-04-15 11:02,ben,lamps,
2024-04-15 11:09,ben,checkout,35
2024-04-15 14:30,ana,home,
";

fn main() -> Result<(), BoxError> {
    env_logger::init();
    let minutes = |count: u64| Duration::from_secs(60 * count);
    let job = Job::new("shopping sessions");
    job.source(Csv::<Action>::new(Input::text(ACTIONS)))
        .event_time(|action| action.time, MaxDelay(minutes(10)))
        .key_by_ref(|action| &action.shopper)
        .window(Session::with_gap(minutes(30)))
        .process(|shopper, session, mut actions| {
            actions.sort_by_key(|action| action.time);
            let path = Vec::from_iter(actions.iter().map(|action| &*action.page)).join(" > ");
            let spent: u32 = actions.iter().filter_map(|action| action.spent).sum();
            [format!("{}  {shopper}  spent {spent:>3}  {path}", session.start)]
        })
        .write_text(Destination::stdout());
    eprintln!("{}", job.run()?);
    Ok(())
}
