//! The pages, and the frame around them. The templates escape all that they are given.

pub(crate) mod authority;
mod card;
pub(crate) mod door;
pub(crate) mod entry;
pub(crate) mod history;
pub(crate) mod holds;
pub(crate) mod missions;
pub(crate) mod overview;
mod parts;
pub(crate) mod passkeys;

use std::fmt::Display;
use std::str::FromStr;

use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, html};
use paraph_core::{
    Digest, Entry, EntryId, Fault, Filter, Name, PendingView, Reader, Stored, Time, describe,
};

use crate::access::Visitor;
use crate::console::Shared;

const TABS: [(&str, &str); 6] = [
    ("/", "Holds"),
    ("/history", "History"),
    ("/missions", "Missions"),
    ("/authority", "Authority"),
    ("/overview", "Overview"),
    ("/passkeys", "Passkeys"),
];

/// One request of someone who is signed in.
pub(crate) struct Visit<'a> {
    shared: &'a Shared,
    who: &'a Visitor,
    pub(crate) params: Params,
    /// The open holds that they may see, oldest first.
    pub(crate) holds: Vec<PendingView>,
    /// Changes whenever a hold comes, goes or gains an approval.
    pub(crate) mark: String,
    now: Time,
    zone: TimeZone,
    has_passkey: bool,
}

/// A URL's query, without the fields that were left empty.
#[derive(Clone)]
pub(crate) struct Params(Vec<(String, String)>);

type Shown = Result<Markup, Fault>;

impl<'a> Visit<'a> {
    pub(crate) fn new(shared: &'a Shared, who: &'a Visitor, params: Params) -> Result<Self, Fault> {
        let holds: Vec<_> = shared
            .kernel
            .look(&who.name, |reader| reader.pending().filter(|it| !it.granted).collect())?;
        let standing = holds.iter().map(|it| format!("{}:{}", it.entry, it.approved_by.len()));
        Ok(Self {
            shared,
            who,
            params,
            mark: Digest::of(describe::list(standing)).short(),
            holds,
            now: shared.kernel.now(),
            zone: TimeZone::system(),
            has_passkey: !shared.credentials(who).is_empty(),
        })
    }

    pub(crate) fn failure(&self, fault: &Fault) -> Markup {
        let title =
            if matches!(fault, Fault::NotFound(_)) { "Not found" } else { "That did not work" };
        let why = parts::prose(&parts::sentence(fault));
        self.frame(
            "",
            title,
            parts::empty(title, html! { (why) " " a href="/history" { "Open the history" } }),
        )
    }

    fn look<T>(&self, look: impl FnOnce(&Reader) -> T) -> Result<T, Fault> {
        self.shared.kernel.look(&self.who.name, look)
    }

    /// The entries, and where the next page starts.
    fn find(&self, filter: &Filter) -> Result<(Vec<Entry>, Option<EntryId>), Fault> {
        self.shared.find(&self.who.name, filter)
    }

    fn frame(&self, tab: &str, title: &str, content: Markup) -> Markup {
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top data-mark=(self.mark) {
                a.brand href="/" { img src="/icon.svg" alt="" width="24" height="24"; "paraph" }
                nav aria-label="Pages" {
                    @for (path, name) in TABS {
                        a href=(path) aria-current=[(path == tab).then_some("page")] {
                            (name)
                            @if path == "/" {
                                span #count .count hidden[self.holds.is_empty()] { (self.holds.len()) }
                            }
                        }
                    }
                }
                form.me method="post" action="/sign-out" {
                    span { (self.who.name) }
                    button.quiet { "Sign out" }
                }
            }
            p #offline .banner role="status" hidden { "The kernel does not answer, so this page may be out of date." }
            main #main { (content) }
        };
        document(title, body)
    }

    /// As in "2 Jan 2027, 08:41:07", on the kernel's machine.
    fn time(&self, time: Time) -> Markup {
        self.time_as(time, "%-d %b %Y, %H:%M:%S")
    }

    fn time_as(&self, time: Time, format: &str) -> Markup {
        let full = self.clock(time, "%Y-%m-%d %H:%M:%S %Z");
        html! { time datetime=(time) title=(full) { (self.clock(time, format)) } }
    }

    fn clock(&self, time: Time, format: &str) -> String {
        time.timestamp().to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
    }

    /// A button whose wish a passkey signs.
    fn sign_button(&self, label: &str, op: &str, field: &str, target: impl Display) -> Markup {
        html! {
            form.inline data-sign {
                input type="hidden" name=(field) value=(target);
                button.small.danger[op != "unfreeze"] name="op" value=(op) disabled[!self.has_passkey] { (label) }
                p.said role="alert" {}
            }
        }
    }

    /// Says how to get a passkey, to someone who has none here.
    fn passkey_hint(&self) -> Markup {
        html! { @if !self.has_passkey {
            p.notice {
                "Being signed in only lets you read. To sign here, add a passkey: "
                code { "paraph passkey add" (self.as_flag()) }
            }
        } }
    }

    fn as_flag(&self) -> String {
        describe::clause(" --as ", Some(&self.who.name).filter(|name| **name != Name::OWNER))
    }
}

impl Shared {
    fn find(&self, who: &Name, filter: &Filter) -> Result<(Vec<Entry>, Option<EntryId>), Fault> {
        let page = self.kernel.page(who, filter)?;
        let entries = page.entries.iter().map(Stored::read).collect::<Result<_, _>>();
        Ok((
            entries.map_err(|cause| Fault::Unavailable(format!("an entry is damaged: {cause}")))?,
            page.next,
        ))
    }

    /// Those of these entries that the person may read.
    pub(crate) fn entries(
        &self,
        who: &Name,
        entries: impl IntoIterator<Item = EntryId>,
    ) -> Result<Vec<Entry>, Fault> {
        match entries.into_iter().collect::<Vec<_>>() {
            none if none.is_empty() => Ok(vec![]),
            entries => Ok(self.find(who, &Filter { entries, ..Filter::default() })?.0),
        }
    }
}

impl Params {
    pub(crate) fn parse(query: &str) -> Self {
        let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        Self(pairs.filter(|(_, value)| !value.trim().is_empty()).collect())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.trim())
    }

    fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Fault> {
        let parsed = self.text(name).map(str::parse::<T>).transpose();
        parsed.map_err(|why| Fault::Malformed(format!("the filter `{name}` is wrong: {why}")))
    }

    /// This query with one field changed, as a link.
    fn with(&self, name: &str, value: impl Display) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.0.iter().filter(|(key, _)| key != name));
        format!("?{}", query.append_pair(name, &value.to_string()).finish())
    }
}

fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · paraph" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" defer {}
            }
            body { (body) }
        }
    }
}
