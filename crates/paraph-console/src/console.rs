//! The console's life: what the command line asks of it, and what then runs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use paraph_core::{
    ConsoleAsk, ConsoleLink, Fault, Kind, Level, Name, Notice, PublicKey, Salt, Time,
};
use paraph_kernel::Kernel;
use parking_lot::{Condvar, Mutex, RwLock};
use serde_json::{Value, json};

use crate::Settings;
use crate::access::{Errand, LINK_LIFE, Tokens, Visitor};
use crate::listen::Listener;
use crate::webhook::{Health, Notifier};

/// Dropping it stops its threads and lets go of the kernel.
pub struct Console {
    shared: Arc<Shared>,
    running: Mutex<Running>,
}

/// What the pages work from.
pub(crate) struct Shared {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) home: PathBuf,
    pub(crate) settings: RwLock<Settings>,
    pub(crate) links: Mutex<Tokens<Errand>>,
    /// Signalled when an errand moves on.
    pub(crate) link_moved: Condvar,
    pub(crate) sessions: Mutex<Tokens<()>>,
    /// Part of every sign-in challenge, so that none need be remembered until it is answered.
    pub(crate) secret: Salt,
    pub(crate) answered: Mutex<HashMap<Salt, Time>>,
    pub(crate) webhooks: Health,
}

#[derive(Default)]
struct Running {
    listener: Option<Listener>,
    notifier: Option<Notifier>,
}

impl Console {
    /// It starts nothing, unless the home has a public URL or a webhook.
    pub fn new(kernel: Arc<Kernel>, home: PathBuf) -> Self {
        let shared = Shared {
            kernel,
            home,
            settings: RwLock::default(),
            links: Mutex::default(),
            link_moved: Condvar::new(),
            sessions: Mutex::default(),
            secret: Salt::random(),
            answered: Mutex::default(),
            webhooks: Health::default(),
        };
        let console = Self { shared: Arc::new(shared), running: Mutex::default() };
        // Agents must not be left without a kernel for the console's sake.
        if let Err(fault) = console.reload(false) {
            let now = console.shared.kernel.now();
            Notice::new(now, Level::Warning, "console", fault).write(std::io::stderr());
        }
        console
    }

    /// Answers an authenticated query, signed by `key`, with JSON. It may block for a second.
    pub fn answer(&self, name: &Name, key: PublicKey, ask: &ConsoleAsk) -> Result<Vec<u8>, Fault> {
        let is_owner = self
            .shared
            .kernel
            .look(name, |reader| reader.require_kind(Kind::Human).map(|()| reader.is_owner))??;
        let link = |local, errand| self.link(name, key, local, errand);
        let answer = match ask {
            ConsoleAsk::SignIn { local } => link(*local, Errand::SignIn)?,
            ConsoleAsk::MakePasskey { local, label } => {
                link(*local, Errand::MakePasskey { label: label.clone() })?
            }
            ConsoleAsk::Collect { link } => json!(self.shared.collect(name, *link)?),
            ConsoleAsk::Added { link, entry } => json!(self.shared.settle(name, *link, *entry)?),
            ConsoleAsk::Reload { close } if is_owner => {
                if *close {
                    self.running.lock().listener = None;
                    *self.shared.links.lock() = Tokens::default();
                    *self.shared.sessions.lock() = Tokens::default();
                }
                json!(self.reload(false)?)
            }
            ConsoleAsk::Reload { .. } => {
                return Err(Fault::Denied("only the owner sets the console up".to_owned()));
            }
        };
        Ok(answer.to_string().into_bytes())
    }

    fn link(&self, name: &Name, key: PublicKey, local: bool, to: Errand) -> Result<Value, Fault> {
        self.reload(true)?;
        let site = self.shared.settings.read().site(local).ok_or_else(not_set_up)?;
        let (visitor, now) =
            (Visitor { name: name.clone(), key, site: site.clone() }, self.shared.kernel.now());
        let link = self.shared.links.lock().issue(visitor, to, now, LINK_LIFE);
        Ok(json!(ConsoleLink { url: format!("{site}/link/{link}"), link, until: now + LINK_LIFE }))
    }

    /// Makes what runs fit the settings.
    fn reload(&self, is_asked_for: bool) -> Result<(), Fault> {
        let unavailable = |cause: &dyn std::fmt::Display| Fault::Unavailable(cause.to_string());
        let mut running = self.running.lock();
        let settings = Settings::read(&self.shared.home).map_err(|cause| unavailable(&cause))?;
        let before = std::mem::replace(&mut *self.shared.settings.write(), settings.clone());
        if (&before.webhooks, before.site(false)) != (&settings.webhooks, settings.site(false)) {
            running.notifier = None;
            running.notifier =
                Notifier::start(&self.shared, &settings).map_err(|cause| unavailable(&cause))?;
        }
        running.listener.take_if(|_| before.port != settings.port);
        if running.listener.is_none() && (is_asked_for || settings.is_standing()) {
            let port = settings.port.ok_or_else(not_set_up)?;
            running.listener = Some(Listener::start(self.shared.clone(), port).map_err(|cause| {
                unavailable(&format!(
                    "the console cannot listen on port {port}: {cause}; stop what uses it, or move with `paraph console --port` and add your passkeys again"
                ))
            })?);
        }
        Ok(())
    }
}

impl Shared {
    /// Whether the key that let them in is still theirs, and they may still read.
    pub(crate) fn admits(&self, visitor: &Visitor) -> bool {
        let holds_key = self.kernel.look(&visitor.name, |reader| reader.has_key(&visitor.key));
        holds_key.unwrap_or(false)
    }
}

fn not_set_up() -> Fault {
    let why = "this kernel has no console yet; its owner can run `paraph console` beside it";
    Fault::NotFound(why.to_owned())
}
