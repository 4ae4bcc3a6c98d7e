//! A witness over HTTP.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use tokio::signal::unix::{SignalKind, signal};

use crate::Witness;
use crate::witness::Refusal;

/// 63 hashes and a checkpoint with a hundred signatures fit.
const BODY_BYTES: usize = 64 << 10;

/// Serves until SIGTERM or SIGINT. Each checkpoint is on disk before its reply, so none is lost.
pub fn serve(
    witness: Witness,
    listener: std::net::TcpListener,
    ready: impl FnOnce(),
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let router = Router::new()
        .route("/add-checkpoint", post(add_checkpoint))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(Arc::new(witness));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(16).build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        ready();
        tokio::select! {
            served = axum::serve(listener, router).into_future() => served,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}

async fn add_checkpoint(State(witness): State<Arc<Witness>>, body: String) -> Response {
    let refusal = match tokio::task::spawn_blocking(move || witness.add_checkpoint(&body)).await {
        Ok(Ok(line)) => return line.into_response(),
        Ok(Err(refusal)) => refusal,
        Err(_) => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    };
    let text = format!("{refusal}\n");
    match refusal {
        Refusal::OtherSize(_) => {
            (StatusCode::CONFLICT, [(CONTENT_TYPE, "text/x.tlog.size")], text).into_response()
        }
        Refusal::Malformed => (StatusCode::BAD_REQUEST, text).into_response(),
        Refusal::UnknownLog => (StatusCode::NOT_FOUND, text).into_response(),
        Refusal::NotSigned => (StatusCode::FORBIDDEN, text).into_response(),
        Refusal::Inconsistent => (StatusCode::UNPROCESSABLE_ENTITY, text).into_response(),
        Refusal::Store(_) => {
            // Its paths are for the operator, not for whoever asked.
            eprint!("paraph: {text}");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}
