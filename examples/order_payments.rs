//! Matches orders with payments made within 15 minutes, and reports the orders that stay unpaid.

use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    time: Timestamp,
    id: u32,
    item: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    time: Timestamp,
    order: u32,
}

const ORDERS: &str = "\
time,id,item
2024-04-15 09:00,1,boots
2024-04-15 09:03,2,lamp
2024-04-15 09:10,3,kettle
2024-04-15 09:30,4,tent
";

const PAYMENTS: &str = "\
time,order
2024-04-15 09:02,1
2024-04-15 09:25,3
2024-04-15 09:26,2
";

fn main() -> Result<(), BoxError> {
    env_logger::init();
    let job = Job::new("order payments");
    let delay = MaxDelay(Duration::from_secs(60));
    let orders = job.source(Csv::<Order>::new(Input::text(ORDERS))).event_time(|order| order.time, delay);
    let payments =
        job.source(Csv::<Payment>::new(Input::text(PAYMENTS))).event_time(|payment| payment.time, delay);
    orders
        .key_by(|order| order.id)
        .interval_join(
            payments.key_by(|payment| payment.order),
            Duration::ZERO..=Duration::from_secs(15 * 60),
        )
        .full_outer()
        .filter_map(|pair| match pair {
            (Some(Order { id, item, time }), Some(payment)) => Some(format!(
                "order {id} ({item}) was paid after {} min",
                payment.time.since(time).as_secs() / 60
            )),
            (Some(Order { id, item, .. }), None) => {
                Some(format!("order {id} ({item}) was not paid within 15 min"))
            }
            (None, payment) => payment
                .map(|it| format!("the payment at {} for order {} matches no open order", it.time, it.order)),
        })
        .write_text(Destination::stdout());
    eprintln!("{}", job.run()?);
    Ok(())
}
