//! An actix-web service with windows and durable state inside it.
//!
//! ```sh
//! cargo run --release --features dashboard --example smart_intersection -- --simulate
//! curl localhost:8080/cars -H 'content-type: application/json' -d '{"sensor":"n1","sequence":1,"road":"north","cars":3}'
//! curl localhost:8080/roads/north
//! ```

mod signal;
mod simulator;

use std::io;
use std::path::PathBuf;

use actix::{Actor, Addr};
use actix_web::error::{ErrorBadRequest, ErrorServiceUnavailable};
use actix_web::{App, HttpServer, web};
use clap::Parser;
use greenwave::prelude::*;
use greenwave::{ErrorKind, Receipt, dashboard};
use serde_json::{Value, json};

use crate::signal::{GetLights, Signal};

/// Counts the cars that sensors report, and shares a signal's green time among the roads.
#[derive(Parser)]
struct Args {
    /// The port on 127.0.0.1. With 0, the system picks one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Where counts are kept. The same command resumes after Ctrl-C or a crash
    #[arg(long, default_value = "intersection-state")]
    state_dir: PathBuf,
    /// The length of the windows that drive the signal
    #[arg(long, default_value = "5s", value_parser = greenwave::parse_duration)]
    window: Duration,
    /// Make up traffic as well
    #[arg(long)]
    simulate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Road {
    North,
    East,
    South,
    West,
}

#[derive(Clone, Serialize, Deserialize)]
struct Passage {
    road: Road,
    cars: u16,
}

/// A sensor numbers its posts, so that it can safely repeat one that got no answer.
#[derive(Deserialize)]
struct Post {
    sensor: String,
    sequence: u64,
    road: Road,
    cars: u16,
}

struct Service {
    inlet: Inlet<Passage>,
    totals: Query<Road, Option<u64>>,
    open_windows: Query<Road, Vec<WindowResult<Road, u64>>>,
    signal: Addr<Signal>,
}

async fn post_cars(
    service: web::Data<Service>,
    web::Json(post): web::Json<Post>,
) -> actix_web::Result<web::Json<Value>> {
    let passage = Passage { road: post.road, cars: post.cars };
    match service.inlet.send_durable_as(&post.sensor, post.sequence, passage).await {
        Ok(receipt) => Ok(web::Json(json!({ "duplicate": receipt == Receipt::Duplicate }))),
        Err(error) if error.kind() == ErrorKind::Invalid => Err(ErrorBadRequest(error)),
        Err(error) => Err(ErrorServiceUnavailable(error)),
    }
}

async fn get_road(service: web::Data<Service>, road: web::Path<Road>) -> actix_web::Result<web::Json<Value>> {
    let total = service.totals.get(*road).await.map_err(ErrorServiceUnavailable)?;
    let open_windows = service.open_windows.get(*road).await.map_err(ErrorServiceUnavailable)?;
    Ok(web::Json(json!({ "total": total.unwrap_or(0), "open_windows": open_windows })))
}

async fn get_signal(service: web::Data<Service>) -> actix_web::Result<web::Json<Value>> {
    Ok(web::Json(
        json!({ "green_seconds": service.signal.send(GetLights).await.map_err(ErrorServiceUnavailable)? }),
    ))
}

async fn serve(args: Args) -> Result<(), BoxError> {
    let signal = Signal::default().start();
    let job = Job::new("smart intersection").state_dir(&args.state_dir);
    let (inlet, passages) = job.inlet::<Passage>("sensors");
    let by_road = || passages.clone().processing_time().key_by(|passage| passage.road);

    let counts = by_road()
        .window(Tumbling::of(args.window))
        .sum(|passage| u64::from(passage.cars))
        .name("cars per window");
    let open_windows = counts.query_open_windows();
    counts.zero_rows(1).name("quiet roads").deliver_to(signal.clone().recipient()).name("signal");
    let totals =
        passages.clone().key_by(|passage| passage.road).sum(|passage| u64::from(passage.cars)).name("totals");
    let service =
        web::Data::new(Service { inlet: inlet.clone(), totals: totals.query_latest(), open_windows, signal });
    let mut running = job.start()?;

    if args.simulate {
        actix::spawn(simulator::run(inlet));
    }
    let job = running.handle();
    let app = move || {
        App::new()
            .app_data(service.clone())
            .route("/cars", web::post().to(post_cars))
            .route("/roads/{road}", web::get().to(get_road))
            .route("/signal", web::get().to(get_signal))
            .service(dashboard::mount("/dashboard", job.clone()))
            .service(web::redirect("/", "/dashboard"))
    };
    let bound = HttpServer::new(app).shutdown_timeout(2).bind(("127.0.0.1", args.port));
    let server =
        bound.map_err(|cause| io::Error::new(cause.kind(), format!("port {}: {cause}", args.port)))?;
    println!("listening on http://{}", server.addrs()[0]);

    // A job that gives up takes the service down with it, and Ctrl-C stops both.
    let report = match futures_util::future::select(server.run(), &mut running).await {
        futures_util::future::Either::Left((served, _)) => served.map(|()| running.stop())?.await?,
        futures_util::future::Either::Right((ended, _)) => ended?,
    };
    println!("{report}");
    Ok(())
}

fn main() -> Result<(), BoxError> {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("greenwave=warn")).init();
    actix::System::new().block_on(serve(Args::parse()))
}
