// The calls that wait for a decision or a review, the history of calls, and the call that a link leads to.

import { me, poll, read } from "./api.js";
import { CallCard, STATUSES } from "./call.js";
import { fill, h } from "./dom.js";
import { Listing, PAGE } from "./listing.js";
import { attempt, sentence, watched } from "./notices.js";
import { plain, shortId } from "./text.js";

const POLL_MILLISECONDS = 1000;
const PENDING = { status: "pending_approval", order: "oldest" };
const UNREVIEWED = { reviewed: false, order: "newest" };
const PAST_STATUSES = ["completed", "rejected", "failed", "timed_out", "cancelled", "uncertain"];

/** Polls for as long as the page is open, since the counts are on show in every view. Tells of each `change`. */
export class Inbox extends EventTarget {
  pending = null;
  uncertain = null;

  constructor() {
    super();
    const watch = (name, query, milliseconds) => {
      const refresh = async () => {
        this[name] = await read("ListToolCalls", { ...query, limit: PAGE });
        this.dispatchEvent(new Event(name));
        this.dispatchEvent(new Event("change"));
      };
      poll(watched(refresh), milliseconds);
    };
    watch("pending", PENDING, POLL_MILLISECONDS);
    watch("uncertain", UNREVIEWED, 3 * POLL_MILLISECONDS);
  }

  /** The uncertain calls that nobody has reviewed. */
  get unchecked() {
    return this.uncertain?.calls ?? [];
  }
}

export function inboxView(inbox, signal) {
  const clear = h("button.quiet", "Clear decided");
  return filteredView(signal, ["owner", "agent", "tool"], clear, (filter, signal, refuse) => {
    const narrowed = Object.keys(filter).length > 0;
    const empty = narrowed
      ? nothing("No waiting call matches", "Empty the filters to see them all.")
      : nothing("Nothing is waiting", "A call that needs a decision appears here by itself.");
    const waiting = new Listing({ ...filter, ...PENDING }, { empty });
    const doubts = new Listing({ ...filter, ...UNREVIEWED }, { skips: (call) => waiting.cards.has(call.call_id) });
    const offerClear = () => (clear.style.visibility = waiting.ended.length + doubts.ended.length ? "" : "hidden");
    for (const [name, listing] of Object.entries({ pending: waiting, uncertain: doubts })) {
      const load = attempt(() => listing.load(narrowed ? null : inbox[name]).then(offerClear, refuse));
      inbox.addEventListener(name, load, { signal });
      if (inbox[name]) load();
    }
    // The last poll may still list a call that has ended since.
    clear.onclick = attempt(async () => {
      document.querySelector("main").focus();
      await Promise.allSettled([waiting, doubts].map((listing) => listing.load().finally(() => listing.clear())));
      offerClear();
    });
    offerClear();
    return [
      h("section.doubts", h("h2", "Calls with an unknown outcome"), doubts.element),
      h("h2.waiting", "Waiting for a decision"),
      waiting.element,
    ];
  });
}

/** It is read once, so that it stands still. Only the calls that are unfolded are followed to their end. */
export function historyView(signal) {
  return filteredView(signal, ["owner", "agent", "tool", "status"], null, (filter, signal, refuse) => {
    const empty = nothing("No calls", "Calls are listed here, newest first, for as long as their sessions are kept.");
    const listing = new Listing({ ...filter, order: "newest" }, { empty, open: false });
    const follow = () => {
      if (listing.cards.size === 0) return listing.load().catch(refuse);
      const open = [...listing.cards.values()].filter((card) => card.element.open && !card.settled);
      return Promise.all(open.map((card) => card.refresh()));
    };
    poll(follow, 3 * POLL_MILLISECONDS, signal);
    return listing.element;
  });
}

/** One call, whatever has become of it, and the others that wait in its session. */
export function callView(id, signal) {
  const body = h("div.cards");
  let card, others;
  async function refresh() {
    if (!card) {
      const call = await read("GetToolCall", { call_id: id });
      const { session_id } = call;
      card = new CallCard(call, { listing: true });
      if (session_id && ["approver", "own_approver"].some(me.has))
        others = new Listing({ ...PENDING, session_id }, { skips: (other) => other.call_id === call.call_id });
      fill(body, card.element, others && h("section.others", h("h2", "Others in its session"), others.element));
    } else if (!card.settled) await card.refresh();
    await others?.load();
  }
  const explain = (error) => card || fill(body, nothing("This call cannot be shown", sentence(error.message)));
  poll(() => refresh().catch(explain), POLL_MILLISECONDS, signal);
  return frame(`Call ${plain(shortId(id))}`, body);
}

const nothing = (title, text) => h("div.empty", h("h2", title), h("p", text));

function frame(title, ...content) {
  const about = ["approver", "own_approver"].some(me.has)
    ? "An approved call runs once, exactly as shown."
    : "Your calls that wait for an approver.";
  return h("div.scroller", h("div.column", h("header.heading", h("h1", title), h("p", about)), content));
}

/** `draw` is called afresh for each filter. The filters last as long as the tab does. */
function filteredView(signal, names, control, draw) {
  const [body, fault] = [h("div"), h("p.note.bad", { role: "alert", hidden: true })];
  const boxes = names.filter((name) => name !== "owner" || me.has("approver")).map(filterBox);
  let round;
  function apply() {
    round?.abort();
    round = new AbortController();
    const over = AbortSignal.any([signal, round.signal]);
    const filter = Object.fromEntries(boxes.map((box) => [box.name, box.value.trim()]).filter(([, value]) => value));
    for (const box of boxes) sessionStorage.setItem(`filter:${box.name}`, box.value);
    // The inbox's own polling tells of an outage.
    const refuse = (error) => {
      if (error.code === "invalid_filter" && !over.aborted) fill(fault, sentence(error.message)).hidden = false;
      else if (!error.code) reportError(error);
    };
    fault.hidden = true;
    fill(body, draw(filter, over, refuse));
  }
  apply();
  const tab = (label, href) => h("a.item", { href, "aria-current": location.hash === href && "page" }, label);
  const tabs = h("div.tabs", tab("Waiting", "#/inbox"), tab("History", "#/inbox/history"), control);
  return frame("Inbox", tabs, h("div.filters", { role: "search", onchange: apply }, boxes), fault, body);
}

function filterBox(name) {
  const label = name[0].toUpperCase() + name.slice(1);
  const options = PAST_STATUSES.map((value) => h("option", { value }, STATUSES[value][0]));
  const box =
    name === "status"
      ? h("select", { name, "aria-label": label }, h("option", { value: "" }, "Any status"), options)
      : h("input", { name, "aria-label": label, placeholder: label, autocapitalize: "none", spellcheck: "false" });
  box.value = sessionStorage.getItem(`filter:${name}`) ?? "";
  return box;
}
