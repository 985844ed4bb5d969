// The views of a session and of a new one: the heading with its controls, the transcript and the prompt box.

import { command, me, poll, read } from "./api.js";
import { pill } from "./call.js";
import { Composer } from "./composer.js";
import { fill, h, painter } from "./dom.js";
import { exportSession } from "./export.js";
import { Feed } from "./feed.js";
import { askFor, attempt, dialog, isUnanswered, sentence } from "./notices.js";
import { Panel } from "./panel.js";
import { titleOf } from "./sidebar.js";
import { count, label, plain } from "./text.js";
import { Transcript } from "./transcript.js";

const POLL_MILLISECONDS = 3000;
const STATUSES = {
  streaming: ["Running", "busy"],
  approval: ["Needs approval", "warn"],
  awaiting_result: ["Waits for the caller", "busy"],
  packing: ["Packing", "busy"],
  interrupted: ["Interrupted", "bad"],
};

const visit = (id) => (location.hash = `#/sessions/${id}`);

const sendMessage = (session_id, { key, prompt, attachments, when }) =>
  command("SendMessage", { session_id, prompt, attachments, when, idempotency_key: key });

export function newSessionView() {
  const composer = new Composer("new", async (request) => {
    const { key, agent, model, effort } = request;
    const terms = { agent, model, reasoning_effort: effort || undefined };
    const { id } = await command("CreateSession", { ...terms, idempotency_key: `${key}-session` });
    try {
      await sendMessage(id, request);
    } catch (error) {
      if (!isUnanswered(error)) await command("DeleteSession", { session_id: id }).catch(() => {}); // it is empty
      throw error;
    }
    if (composer.element.isConnected) visit(id);
  });
  queueMicrotask(() => composer.focus());
  const about = h("p", "The agent asks before any call that no rule allows.");
  const heading = h("header.heading", h("h1", "New session"), about);
  return composer.takeFiles(h("div.scroller", h("div.column.start", heading, composer.element)));
}

export function sessionView(id, around, signal) {
  const [title, facts] = [h("h1"), h("p.facts")];
  const paintTitle = painter(title, label);
  const paintFacts = painter(facts, describe);
  const query = new URLSearchParams(location.hash.split("/")[4]).get("q") ?? "";
  let opened = false;

  const feed = new Feed(id, {
    reset: () => transcript.reset(),
    prepend: (messages) => transcript.prepend(messages),
    streamed: (deltas) => transcript.streamed(deltas),
    lost: (error) =>
      fill(element, h("div.empty", h("h1", "This session is not here"), h("p", sentence(error.message)))),
    synced(messages, deltas) {
      const { session } = feed;
      heading.inert = composer.element.inert = false;
      titleOf(session).then(paintTitle);
      const { status, packing, owner, agent, usage, parent_id, forked_from } = session;
      paintFacts({ status: packing ? "packing" : status, owner, agent, parent_id, forked_from }, usage);
      pin.textContent = session.pinned ? "Unpin" : "Pin";
      composer.element.hidden = Boolean(parent_id); // only its parent speaks to a child
      composer.show(session);
      transcript.synced(messages, deltas);
      panel.show();
      if (!opened) around ? transcript.reveal(around, query) : composer.focus();
      opened = true;
    },
  });
  const update = (changes) => feed.command("UpdateSession", changes, { anyRevision: true });
  const fork = async (through_message) => visit((await command("ForkSession", { session_id: id, through_message })).id);

  async function send(request) {
    const { model, effort } = request;
    if (!feed.atEnd) await feed.open();
    const changes = {};
    if (model && model !== feed.session.model) changes.model = model;
    if (effort !== undefined && effort !== (feed.session.reasoning_effort ?? ""))
      changes.reasoning_effort = effort || null;
    if (Object.keys(changes).length) await update(changes);
    await sendMessage(id, request);
    await feed.sync().catch(() => {}); // `follow` tries again
    transcript.toEnd();
  }

  async function withdraw(message_id) {
    composer.focus();
    await command("WithdrawMessage", { session_id: id, message_id });
  }

  async function rename() {
    const name = await askFor("Rename the session", "Title", feed.session.title ?? "", 200);
    if (name !== null) await update({ title: name || null });
  }

  async function clear() {
    const effect = h("p", "The model forgets the conversation so far. The transcript stays.");
    if (await dialog("Clear the context?", effect, "Clear")) await feed.command("ClearSession");
  }

  async function remove() {
    const effect = h("p", "Its transcript, events and calls are removed for good. Audit records stay.");
    if (!(await dialog(`Delete “${label(await titleOf(feed.session))}”?`, effect, "Delete", ".danger"))) return;
    await command("DeleteSession", { session_id: id });
    location.hash = "#/new";
  }

  function showDetails() {
    panel.toggle();
    details.ariaExpanded = !panel.element.hidden;
  }

  const control = (name, action, title) => h("button.quiet", { onclick: attempt(action), title }, name);
  const details = control("Details", showDetails, "Delegated tasks, remembered approvals, changes and files");
  details.ariaExpanded = false;
  const pin = control("Pin", () => update({ pinned: !feed.session.pinned }));
  const controls = h(
    "div.controls",
    { role: "group", "aria-label": "Session" },
    control("Rename", rename),
    pin,
    control("Fork", () => fork(), "Copy the transcript into a new session"),
    control("Pack", () => feed.command("PackContext"), "Summarise the model's context now"),
    control("Clear", clear, "Start the model's context afresh"),
    control("Export", async () => exportSession(id, await titleOf(feed.session)), "Save the session as Markdown"),
    control("Delete", remove),
    details,
  );
  const transcript = new Transcript(feed, { fork, withdraw, say: (prompt) => composer.say(prompt) });
  const panel = new Panel(feed);
  const composer = new Composer(id, send, () => feed.command("CancelSessionTurn", {}, { anyRevision: true }));
  const heading = h("header.top", h("div.name", title, facts), controls);
  const talk = h("div.talk", transcript.element, h("div.column.dock", composer.element));
  const element = h("div.session", heading, h("div.sides", talk, panel.element));
  heading.inert = composer.element.inert = true;

  feed.follow(around, signal);
  poll(() => catchUp(feed).catch(() => {}), POLL_MILLISECONDS, signal); // `follow` deals with an outage
  return composer.takeFiles(element);
}

/** A rename, a pin or a generated title makes no event. */
async function catchUp(feed) {
  if (!feed.session) return;
  const { revision, title } = await read("GetSession", { session_id: feed.id, max_messages: 0 });
  if (revision > feed.session.revision || title !== feed.session.title) await feed.sync();
}

function describe({ status, owner, agent, parent_id, forked_from }, usage) {
  const { requests, unmetered_requests: unmetered, cost_usd: cost } = usage;
  const number = (tokens) => tokens.toLocaleString("en");
  const details = `${count(requests, "request")}, ${number(usage.cached_input_tokens)} tokens cached, ${number(usage.reasoning_tokens)} for reasoning`;
  return [
    STATUSES[status] && pill(...STATUSES[status]),
    owner !== me.principal_id && h("span", plain(owner)),
    agent !== "default" && h("span", `Agent ${agent}`),
    parent_id && h("a", { href: `#/sessions/${parent_id}` }, "Delegated by another session"),
    forked_from && h("a", { href: `#/sessions/${forked_from}` }, "Forked from another session"),
    requests === 0 && h("span", "No usage yet"),
    requests > unmetered &&
      h("span", { title: details }, `${number(usage.input_tokens)} tokens in, ${number(usage.output_tokens)} out`),
    unmetered > 0 && h("span", `${count(unmetered, "request")} not metered`),
    requests > unmetered && cost !== null && h("span", `$${cost.toFixed(cost < 1 ? 4 : 2)}`),
  ];
}
