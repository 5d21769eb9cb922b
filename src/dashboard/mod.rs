//! A live, read-only page and Prometheus metrics for a job. It needs the `dashboard` feature.
//!
//! | Path | Gives |
//! |---|---|
//! | `/` | The page, which loads nothing from elsewhere |
//! | `/status.json` | The job's [`Status`](crate::Status) and its [`Explanation`](crate::Explanation) |
//! | `/metrics` | [`Status::prometheus`](crate::Status::prometheus) |

use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use actix_web::dev::ServerHandle;
use actix_web::http::header;
use actix_web::{App, HttpResponse, HttpServer, Scope, guard, web};

use crate::JobHandle;
use crate::error::{Error, Result};
use crate::runtime::Threads;

const PAGE: &str = concat!(include_str!("page.html"), "<script>\n", include_str!("page.js"), "</script>\n");
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:";

/// The dashboard under `path` of your own app: `App::new().service(dashboard::mount("/jobs/traffic", job))`.
///
/// It shows names and error messages, so put it behind whatever guards the rest of the app.
pub fn mount(path: &str, job: JobHandle) -> Scope {
    let reply = |kind: &'static str, body: String| {
        let mut response = HttpResponse::Ok();
        response.content_type(kind).insert_header((header::CONTENT_SECURITY_POLICY, POLICY));
        response
            .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
            .insert_header((header::CACHE_CONTROL, "no-store"));
        ready(response.body(body))
    };
    let page = move || reply("text/html; charset=utf-8", PAGE.into());
    let for_metrics = job.clone();
    let metrics =
        move || reply("text/plain; version=0.0.4; charset=utf-8", for_metrics.status().prometheus());
    let status = move || {
        reply(
            "application/json",
            serde_json::json!({ "status": job.status(), "explanation": job.explain() }).to_string(),
        )
    };
    web::scope(path.trim_end_matches('/'))
        .service(web::resource(["", "/"]).get(page))
        .service(web::resource("/status.json").get(status))
        .service(web::resource("/metrics").get(metrics))
}

/// A dashboard with a server of its own, which stops when this is dropped.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    address: SocketAddr,
    handle: ServerHandle,
}

impl Server {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The order is sent at once. The future only waits for it to be carried out.
        drop(self.handle.stop(false));
    }
}

/// Serves the dashboard on a port of the loopback address. With port 0, the system picks one.
pub fn listen(job: JobHandle, port: u16) -> Result<Server> {
    let fail = |cause| Error::io(format_args!("cannot serve the dashboard on port {port}"), cause);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(fail)?;
    let address = listener.local_addr().map_err(fail)?;
    // Another host name would be that of a web site that has pointed its name at this machine.
    let is_local = || guard::Any(guard::Host("localhost")).or(guard::Host("127.0.0.1"));
    let app = move || App::new().service(mount("", job.clone()).guard(is_local()));
    let server = HttpServer::new(app).workers(1).disable_signals().listen(listener).map_err(fail)?.run();
    let handle = server.handle();
    Threads::spawn_detached("dashboard", move || {
        actix_rt::System::new()
            .block_on(server)
            .unwrap_or_else(|error| log::error!("the dashboard has failed: {error}"));
    })?;
    Ok(Server { address, handle })
}
