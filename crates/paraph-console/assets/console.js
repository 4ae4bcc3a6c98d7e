// Passkey ceremonies, and keeping a page up to date. Every page is readable without this.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

const toBytes = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toText = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const credentials = (list) => list.map((it) => ({ ...it, id: toBytes(it.id) }));

async function post(path, body = {}) {
  const reply = await fetch(path, { method: "POST", body: JSON.stringify(body) });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

async function fetchPage(url) {
  const reply = await fetch(url);
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

async function sign(path, wish) {
  const { options, draft } = await post(`${path}/begin`, wish);
  options.challenge = toBytes(options.challenge);
  options.allowCredentials = credentials(options.allowCredentials);
  const { rawId, response } = await navigator.credentials.get({ publicKey: options });
  return post(`${path}/finish`, {
    draft,
    credential: toText(rawId),
    authenticator_data: toText(response.authenticatorData),
    client_data: toText(response.clientDataJSON),
    signature: toText(response.signature),
  });
}

async function create(options) {
  options.challenge = toBytes(options.challenge);
  options.user.id = toBytes(options.user.id);
  options.excludeCredentials = credentials(options.excludeCredentials);
  const { rawId, response } = await navigator.credentials.create({ publicKey: options });
  await post(location.pathname, {
    credential: toText(rawId),
    public: toText(response.getPublicKey()),
    authenticator_data: toText(response.getAuthenticatorData()),
  });
}

function say(within, words, tone = "") {
  const line = one(".said", within);
  line.className = `said ${tone}`;
  line.textContent = words.charAt(0).toUpperCase() + words.slice(1);
}

const FAILURES = {
  NotAllowedError: "Nothing was signed: it was cancelled, took too long, or found no passkey here.",
  InvalidStateError: "This device already has a passkey of yours for this console.",
};

async function answer(form, wish) {
  const card = form.closest("#cards [data-hold]");
  for (const name of ["hold", "entry"]) if (name in wish) wish[name] = Number(wish[name]);
  const { reason } = await sign("/sign", wish);
  if (!card) return location.reload();
  card.dataset.answered = "";
  say(form, `${reason}.`, wish.op === "reject" ? "bad" : "good");
  for (const button of all("button:not([value=reject])", form)) button.disabled = true;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-sign], [data-sign-in], [data-create]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  say(form, "Waiting for your passkey…");
  try {
    if (!window.PublicKeyCredential) throw new Error("This browser cannot use passkeys here.");
    if ("create" in form.dataset) {
      await create(JSON.parse(form.dataset.create));
      location.replace("/");
    } else if ("signIn" in form.dataset) {
      await sign("/sign-in");
      if (location.pathname.startsWith("/link/")) location.replace("/");
      else location.reload();
    } else {
      await answer(form, { ...Object.fromEntries(new FormData(form)), op: event.submitter.value });
    }
  } catch (error) {
    say(form, FAILURES[error.name] ?? error.message, "bad");
  } finally {
    form.ariaBusy = null;
  }
});

// A passkey's prompt does not show what it signs, so no card may move under the pointer: a new one
// goes last, and one that has ended stays where it is.
async function refreshCards() {
  const page = await fetchPage(location.href);
  for (const card of all("[data-hold]:not(.ended)")) {
    const fresh = page.getElementById(card.id);
    if (fresh) {
      one(".standing", card).replaceWith(one(".standing", fresh));
      continue;
    }
    card.classList.add("ended");
    one(".left", card).replaceWith("no longer held");
    for (const control of all("button, input, select", card)) control.disabled = true;
    if (!("answered" in card.dataset)) say(card, "This hold has ended.");
  }
  if (!one("#cards")) return;
  one("#cards").append(...all("[data-hold]", page).filter((it) => !document.getElementById(it.id)));
  one("#rest").replaceChildren(...one("#rest", page).childNodes);
}

function showCount(holds) {
  Object.assign(one("#count"), { textContent: holds, hidden: !holds });
  document.title = (holds ? `(${holds}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

// A browser has six connections for a site, so only a tab in view keeps one waiting.
async function follow(mark) {
  for (;;) {
    try {
      const reply = await fetch(document.hidden ? "/live" : `/live?mark=${mark}`);
      if (reply.status === 401) return location.reload();
      const news = await reply.json();
      if (!reply.ok) throw new Error(news.error);
      if (news.mark !== mark && one("#cards, [data-hold]")) await refreshCards();
      showCount(news.holds);
      mark = news.mark;
      one("#offline").hidden = true;
      if (document.hidden) await pause(2000);
    } catch {
      await pause(1000);
      one("#offline").hidden = false;
    }
  }
}

const deadlines = new WeakMap();
function countDown() {
  for (const label of all("[data-left]")) {
    if (!deadlines.has(label)) deadlines.set(label, Date.now() + Number(label.dataset.left));
    const seconds = Math.max(0, Math.ceil((deadlines.get(label) - Date.now()) / 1000));
    label.classList.toggle("soon", seconds < 60);
    if (seconds < 3600) label.textContent = `${Math.floor(seconds / 60)}m ${seconds % 60}s left`;
  }
}

// The kernel searches a slice of the log for each request.
async function searchOn() {
  for (let more; (more = one("[data-searching]")); ) {
    if (all("#rows li").length >= 60) return more.replaceChildren("Older");
    const page = await fetchPage(more.href);
    for (const day of all("#rows .day", page)) {
      const last = one("#rows .day:last-child");
      if (last?.dataset.day === day.dataset.day) one("ol", last).append(...all("li", day));
      else one("#rows").append(day);
    }
    one("#next").replaceWith(one("#next", page));
    if (one("#rows li")) one("#next .empty")?.remove();
  }
}

// No key approves: j and k move among cards and rows, and / goes to the search.
document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const stops = all("[data-hold] header a, .rows a, .list > li > a");
  const step = { j: 1, k: -1 }[event.key];
  const target = step ? stops[stops.indexOf(event.target) + step] : event.key === "/" && one("#search");
  if (!target) return;
  event.preventDefault();
  target.focus();
});

if (one("[data-mark]")) {
  showCount(Number(one("#count").textContent));
  one("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  follow(one("[data-mark]").dataset.mark);
  countDown();
  setInterval(countDown, 1000);
  searchOn();
}
