//! `crashpoint lab`: an HTTP server on loopback for viewing runs and injecting faults
//! interactively.

mod api;
mod query;
mod runs;

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crashpoint::Scenario;
use crashpoint_reports::html;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::error::CliError;
use query::Query;

/// The maximum size of the request line plus the headers.
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// The maximum number of API requests that execute concurrently.
const MAX_RUNNING_REQUESTS: usize = 4;
/// The maximum number of queued API requests. Further requests get status 503.
const MAX_QUEUED_REQUESTS: usize = 60;

const SCRIPTS: [(&str, &str); 8] = [
    ("faults.js", include_str!("faults.js")),
    ("progress.js", include_str!("progress.js")),
    ("lab.js", include_str!("lab.js")),
    ("api.js", include_str!("api.js")),
    ("router.js", include_str!("router.js")),
    ("scenario.js", include_str!("scenario.js")),
    ("lessons.js", include_str!("lessons.js")),
    ("matrix.js", include_str!("matrix.js")),
];

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

struct Server {
    api: api::Api,
    request_permits: Semaphore,
}

/// Stops a request's search when it is dropped, which hyper does if the client disconnects.
#[derive(Default)]
struct CancellationGuard(Arc<AtomicBool>);

impl Drop for CancellationGuard {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Serves `scenarios` on `port` until the process is terminated.
pub(crate) fn serve(scenarios: &[Scenario], port: u16) -> Result<Infallible, CliError> {
    let to_listen_error = |source| CliError::Listen { port, source };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .enable_all()
        .max_blocking_threads(MAX_RUNNING_REQUESTS)
        .build()
        .map_err(to_listen_error)?
        .block_on(async {
            let listener =
                TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(to_listen_error)?;
            let address = listener.local_addr().map_err(to_listen_error)?;
            let _ = writeln!(io::stdout(), "The lab is at http://{address}/\nCtrl-C stops it.");
            let server = Arc::new(Server {
                api: api::Api::new(scenarios),
                request_permits: Semaphore::new(MAX_RUNNING_REQUESTS + MAX_QUEUED_REQUESTS),
            });
            loop {
                let Ok((stream, _)) = listener.accept().await else { continue };
                let server = Arc::clone(&server);
                let service =
                    service_fn(move |request| handle_request(Arc::clone(&server), request));
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).max_buf_size(MAX_REQUEST_BYTES);
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
        })
}

/// Checks `Host` against DNS rebinding, and `Sec-Fetch-Site` against cross-site API requests. Any
/// port is accepted, so that port forwarding works.
fn is_trusted_request<B>(request: &Request<B>) -> bool {
    let get_header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let host = get_header("host").and_then(|host| host.parse::<hyper::http::uri::Authority>().ok());
    let is_cross_site =
        get_header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
    host.is_some_and(|host| {
        ["127.0.0.1", "localhost"].iter().any(|allowed| host.host().eq_ignore_ascii_case(allowed))
    }) && !(is_cross_site && request.uri().path().starts_with("/api/"))
}

async fn handle_request<B>(
    server: Arc<Server>,
    request: Request<B>,
) -> Result<Response<String>, hyper::http::Error> {
    let (path, plain_text) = (request.uri().path(), "text/plain");
    let query = Query::parse(request.uri().query().unwrap_or_default());
    let find_script = || {
        SCRIPTS
            .iter()
            .chain(&html::SCRIPTS)
            .find(|script| path.rsplit('/').next() == Some(script.0))
    };
    let (status, content_type, body) = match path {
        _ if !is_trusted_request(&request) => (
            StatusCode::FORBIDDEN,
            plain_text,
            "Open the lab as 127.0.0.1 or localhost.".to_owned(),
        ),
        _ if request.method() != Method::GET => {
            (StatusCode::METHOD_NOT_ALLOWED, plain_text, "Use GET.".to_owned())
        }
        "/" => (StatusCode::OK, "text/html", include_str!("lab.html").to_owned()),
        "/lab.css" => {
            (StatusCode::OK, "text/css", [html::STYLESHEET, include_str!("lab.css")].concat())
        }
        _ if let Some(script) = find_script() => {
            (StatusCode::OK, "text/javascript", script.1.to_owned())
        }
        // It must not wait for the searches that it reports on.
        "/api/progress" => {
            (StatusCode::OK, "application/json", server.api.get_progress(&query).to_string())
        }
        _ if let Ok(_permit) = server.request_permits.try_acquire() => {
            let (server, path, guard) =
                (Arc::clone(&server), path.to_owned(), CancellationGuard::default());
            let is_cancelled = Arc::clone(&guard.0);
            let handler = move || server.api.handle_request(&path, &query, &is_cancelled);
            match tokio::task::spawn_blocking(handler).await {
                Ok(Some(Ok(json))) => (StatusCode::OK, "application/json", json),
                Ok(Some(Err(error))) => (StatusCode::BAD_REQUEST, plain_text, error.to_string()),
                Ok(None) => {
                    (StatusCode::NOT_FOUND, plain_text, "There is no such page.".to_owned())
                }
                Err(panic) => (StatusCode::INTERNAL_SERVER_ERROR, plain_text, panic.to_string()),
            }
        }
        _ => {
            (StatusCode::SERVICE_UNAVAILABLE, plain_text, "The lab is busy. Try again.".to_owned())
        }
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, format!("{content_type}; charset=utf-8"))
        .header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .body(body)
}
