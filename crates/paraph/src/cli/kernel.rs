//! `init`, `status`, `serve` and `stop`.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use paraph::{Duration, Home, Name, Printable, Storage};
use paraph_server::{Listeners, Options, Tls};
use serde_json::json;

use super::session::{Format, Session, set_up, set_up_in};
use super::{Exit, Usage};

/// Descriptors that are kept from clients, for the store, the console and the threads.
const OTHER_FILES: u64 = 384;

/// Set up the home: an owner, the starter policy, an agent and a local hub
///
/// Any command does this on first use. On a terminal it asks for a passphrase for the owner's key;
/// elsewhere it reads one from the file that PARAPH_PASSPHRASE_FILE names, if that is set.
#[derive(Args)]
#[command(after_help = "Example:\n  PARAPH_HOME=/srv/paraph paraph init")]
pub struct InitArgs {
    /// Keep the log in PostgreSQL, so that copies of this home are further nodes. The password may
    /// be in PGPASSWORD instead, where other users cannot see it
    #[arg(long, value_name = "postgres://…")]
    store: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// Show the kernel and the log's key, starting the kernel if need be
#[derive(Args)]
#[command(after_help = "Example:\n  KEY=$(paraph status --json | jq -r .key)")]
pub struct StatusArgs {
    #[command(flatten)]
    session: Session,
}

/// Run the kernel in the foreground
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph serve --listen 127.0.0.1:7341
  paraph serve --listen 0.0.0.0:7341 --tls-cert chain.pem --tls-key key.pem --drain 5s")]
pub struct ServeArgs {
    /// Also serve on this TCP address
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Serve TLS there, with this certificate and its chain in PEM; SIGHUP reads both files again
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP beyond loopback, because a proxy or a private network encrypts the traffic
    #[arg(long, requires = "listen")]
    behind_proxy: bool,
    /// Once told to stop, fail readiness but go on answering for this long
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    drain: Duration,
    /// Connections on each listener; with more, the one that has been idle longest is closed
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(4..))]
    max_connections: u32,
    /// Writes, and apart from them queries, that each listener queues; more are answered 429
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    max_queue: u32,
    /// Started by a client: leave its session, and tell it on stdout when the socket is up.
    #[arg(long, hide = true)]
    background: bool,
    #[command(flatten)]
    format: Format,
}

/// Stop the kernel, and wait until it has
#[derive(Args)]
#[command(after_help = "Example:\n  paraph stop")]
pub struct StopArgs {
    #[command(flatten)]
    format: Format,
}

pub fn init(args: InitArgs) -> Exit {
    let home = Home::locate()?;
    let wanted = args.store.as_deref().map(super::store::storage).transpose()?;
    let is_new = set_up_in(&home, &wanted.clone().unwrap_or_default())?;
    let (key, storage) = (paraph::log_key(&home)?, Storage::of(&home)?);
    if wanted.is_some_and(|wanted| wanted.to_string() != storage.to_string()) {
        let way = if storage.is_shared() { "set" } else { "move" };
        anyhow::bail!("this home has a log already, in {storage}; see `paraph store {way} --help`");
    }
    let words = format!(
        "{}The log's key, which verifies its receipts anywhere:\n{key}",
        if is_new { "" } else { "This home is set up already. " }
    );
    args.format.done(&json!({"home": home.path().display().to_string(), "key": key.to_string(), "created": is_new}), words)
}

pub fn status(args: StatusArgs) -> Exit {
    let (view, _) = args.session.client(&Name::OWNER)?.status()?;
    let (hosts, host_lines) = super::hosts::connected(&Home::locate()?);
    let home = Home::locate()?.path().display().to_string();
    let words = format!(
        "kernel   running, pid {}\nhome     {}\nentries  {}\nholds    {} open{host_lines}\nkey      {}",
        view.pid,
        Printable(&home),
        view.size,
        view.open_holds,
        Printable(&view.key),
    );
    let value = json!({
        "pid": view.pid, "size": view.size, "key": view.key, "home": home,
        "holds": view.open_holds, "time": view.time.to_string(), "checkpoint": view.checkpoint,
        "hosts": hosts,
    });
    args.session.format.done(&value, words)
}

pub fn serve(args: ServeArgs) -> Exit {
    let is_encrypted = args.tls_cert.is_some() || args.behind_proxy;
    if let Some(address) = args.listen.filter(|address| !is_encrypted && !is_loopback(address)) {
        let why = format!(
            "requests are signed but not encrypted, and {address} is not loopback; pass --tls-cert and --tls-key, or --behind-proxy if a proxy or a private network encrypts them"
        );
        return Err(Usage(why).into());
    }
    let tls =
        args.tls_cert.zip(args.tls_key).map(|(cert, key)| Tls::open(cert, key)).transpose()?;
    let home = Home::locate()?;
    if args.background {
        // Or the terminal that happened to start it would stop it with its next Ctrl-C.
        rustix::process::setsid().context("cannot leave the caller's session")?;
    } else {
        set_up(&home)?;
    }
    // A thread that died holding the sequencer would leave every caller waiting for ever.
    std::panic::set_hook(Box::new(|panic| {
        note!("the kernel stops on a fault of its own: {panic}");
        std::process::abort()
    }));
    let listener_count = 1 + u64::from(args.listen.is_some());
    let can_be_open = (raise_file_limit().saturating_sub(OTHER_FILES) / listener_count).max(32);

    let (kernel, lock) = paraph::open_kernel(&home, true)?;
    let tcp = args
        .listen
        .map(|address| listen(address).with_context(|| format!("cannot listen on {address}")))
        .transpose()?;
    let url = tcp.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| {
        match (&tls, is_loopback(&address)) {
            (Some(_), _) => format!("https://{address}"),
            (None, true) => format!("http://{address}"),
            (None, false) => format!("http+proxy://{address}"),
        }
    });
    let listeners = Listeners { unix: home.listen()?, tcp, tls };
    let options = Options {
        home: home.path().to_owned(),
        connections: can_be_open.min(args.max_connections.into()).try_into()?,
        queue: args.max_queue.try_into()?,
        drain: args.drain.into(),
    };
    let (key, socket) = (kernel.key().to_string(), home.socket().display().to_string());
    let words =
        format!("Serving on {}{}", Printable(&socket), paraph::describe::clause(" and ", &url));
    let ready = || {
        drop(args.format.done(
            &json!({"pid": std::process::id(), "socket": socket, "url": url, "key": key}),
            words,
        ))
    };
    // With its home deleted, no one could reach it or stop it.
    let has_home = || lock.metadata().is_ok_and(|lock| lock.nlink() > 0);
    paraph_server::serve(kernel.shared(), listeners, options, ready, has_home)?;
    drop(kernel);
    if has_home() {
        std::fs::remove_file(home.socket())?;
    }
    // The lock goes with the process, so `stop` returns only once that has ended.
    std::mem::forget(lock);
    Ok(0)
}

pub fn stop(args: StopArgs) -> Exit {
    let pid = Home::locate()?.stop_daemon()?;
    let words = pid.map_or("No kernel is running.".to_owned(), |pid| {
        format!("Stopped the kernel, pid {pid}.")
    });
    args.format.done(&json!({"stopped": pid.is_some(), "pid": pid}), words)
}

/// The standard library's backlog is 128, and a node that takes over from another gets a crowd.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, 4096)?;
    Ok(listener)
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Each waiting agent holds a connection, and the usual soft limit is 256 or 1024. Gives the new one.
fn raise_file_limit() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // Where the system refuses, the old limit stands and serves fewer at once.
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.or(Some(1 << 16)), ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
