// One call, in the inbox or in a transcript: what will run, the decision, and how it ended.

import { me, read } from "./api.js";
import { decision, review } from "./decision.js";
import { button, fill, h, painter } from "./dom.js";
import { sentence } from "./notices.js";
import { fields, requested } from "./request.js";
import { count, exact, plain, prose, shortId, stopped, when } from "./text.js";

const GIST_CHARACTERS = 120;
const OUTPUT_CHARACTERS = 4000;
const LIVE_CHARACTERS = 20_000;
export const STATUSES = {
  pending_approval: ["Needs approval", "warn"],
  approved: ["Approved", "busy"],
  running: ["Running", "busy"],
  awaiting_result: ["With the caller", "busy"],
  awaiting_child: ["With another agent", "busy"],
  completed: ["Completed", "good"],
  failed: ["Failed", "bad"],
  timed_out: ["Timed out", "bad"],
  cancelled: ["Cancelled", "idle"],
  rejected: ["Rejected", "idle"],
  uncertain: ["Uncertain", "bad"],
  copied: ["Not run here", "idle"],
  gone: ["Session deleted", "idle"],
};

export const isPending = (call) => call.status === "pending_approval";

/** Whether it needs a person: for a decision, or for a review. */
export const needsPerson = (call) => isPending(call) || (call.status === "uncertain" && call.reviewed === false);

export function pill(label, tone) {
  return h(`span.pill.${tone}`, label);
}

export class CallCard {
  #listing;
  #home;
  #asked = false;
  #live = h("pre.live-output.exact", { hidden: true });
  #liveText = "";
  #paintGist;
  #paintByline;
  #paintStatus;
  #paintOrigin;
  #paintRequest;
  #paintEnding;

  /**
   * In a `listing` it says whose call it is, shows no output, and does not shrink when it ends.
   * In a transcript, `session` is the one on show. A fork's calls have the ids of the original's, and decide nothing.
   */
  constructor(call, { listing = false, open = listing, session } = {}) {
    const [status, from, request, ending] = [h("span.status"), h("div"), h("div.request"), h("div.ending")];
    const [reminder, byline] = [h("span.gist.exact"), listing && h("span.byline.facts")];
    const summary = h("summary", h("strong.exact", exact(call.tool)), reminder, status, byline);
    const parts = [summary, from, request, this.#live, ending];
    this.element = h("details.call", { open, ontoggle: () => this.update({}) }, parts);
    this.#listing = listing;
    this.#home = call.session_id ?? session;
    this.#paintGist = painter(reminder, () => gist(this.call.arguments));
    this.#paintByline = byline ? painter(byline, () => whoAndWhen(this.call)) : () => {};
    this.#paintStatus = painter(status, (name) => name && pill(...(STATUSES[name] ?? [name, "idle"])));
    this.#paintOrigin = painter(from, () => [listing && origin(this.call), relatives(this.call)]);
    this.#paintRequest = painter(request, () => requested(this.call, isPending(this.call)));
    this.#paintEnding = painter(ending, () => [
      isPending(this.call) ? [lostDecision(this.call), decision(this)] : outcome(this.call, listing),
      !isPending(this.call) && needsPerson(this.call) && review(this),
    ]);
    this.call = {};
    this.update(call);
  }

  /** Fields that are left out stay, so the diff outlives the decision. A folded card draws no body. */
  update(news) {
    const { call, element } = this;
    if (news.session_id && this.#home && news.session_id !== this.#home)
      news = { copied_from: news.session_id, ...(!call.result && { status: "copied", result: {} }) };
    if (news.revision < call.revision) return;
    const changed = news.status !== undefined && news.status !== call.status;
    const edited = news.edited_by && !call.edited_by;
    if (edited || (isPending(news) && news.revision > call.revision)) delete call.preview; // It was for another text.
    if (changed && isPending(news)) delete call.decision; // An approval that was withdrawn.
    if (news.approved_diff && !this.#listing) call.preview = news.approved_diff;
    if (changed && isPending(call) && this.#listing && element.open)
      for (const part of element.querySelectorAll(".request, .ending"))
        part.style.minHeight = `${part.getBoundingClientRect().height}px`;
    const { status, revision, warning, preview, result, approver, reviewed, lost } = Object.assign(call, news);
    if (changed && ["pending_approval", "uncertain"].includes(status) && !reviewed) element.open = true;
    this.#paintGist(call.edited_by);
    this.#paintByline(approver, call.decision);
    element.dataset.status = status ?? "";
    element.toggleAttribute("data-waits", needsPerson(call));
    this.#paintStatus(status);
    this.#live.hidden = !this.#liveText || result?.output !== undefined;
    if (!element.open) return;
    const focused = element.contains(document.activeElement);
    this.#paintOrigin(call.delegated_by, call.child_id, call.copied_from);
    this.#paintRequest(isPending(call), warning, preview, call.edited_by);
    this.#paintEnding(status, revision, warning, result !== undefined, approver, reviewed, lost, call.barred);
    if (focused && !element.contains(document.activeElement)) this.select();
    // Only GetToolCall tells who delegated a call that waits, and who decided one that a transcript holds.
    if (!this.#asked && (call.owner ? call.session_id && needsPerson(call) : result)) this.refresh();
  }

  /** Whether nothing more will become of it. */
  get settled() {
    return this.call.result !== undefined && !needsPerson(this.call);
  }

  async refresh() {
    this.#asked = true;
    const gone = (error) => (error.code === "not_found" && !this.settled ? { status: "gone", result: {} } : {});
    this.update(await read("GetToolCall", { call_id: this.call.call_id }).catch(gone));
  }

  /** The user's approval, denial or review, which was meant for `revision`, came too late. */
  async overtaken(noun, revision) {
    await this.refresh();
    if (!needsPerson(this.call) || this.call.revision !== revision) this.update({ lost: noun });
  }

  select() {
    this.element.firstChild.focus({ preventScroll: true });
  }

  /** Adds to what a running command has printed, of which the end is shown. */
  output(text) {
    if (!this.#liveText) this.element.open = true;
    this.#liveText = (this.#liveText + text).slice(-LIVE_CHARACTERS);
    fill(this.#live, prose(this.#liveText.toWellFormed())).hidden = false;
    this.#live.scrollTop = this.#live.scrollHeight;
  }
}

/** A reminder of what a call is. Never the ground for a decision. */
function gist(given) {
  const { path, url, query, program, args = [] } = given;
  const main = path ?? url ?? query ?? (program && [program, args].flat()) ?? Object.values(given);
  const words = [main].flat().map((value) => (typeof value === "string" ? value : JSON.stringify(value)));
  return plain(words.join(" ").slice(0, GIST_CHARACTERS).replaceAll("\n", " ↵ ").toWellFormed());
}

/** A link for whoever may read it. */
function sessionLink(id, owner = me.principal_id) {
  const readable = me.has("admin") || (me.has("session_client") && owner === me.principal_id);
  return h(readable ? "a" : "span", { href: readable && `#/sessions/${id}` }, `session ${shortId(id)}`);
}

/** What a folded row of a list tells. */
function whoAndWhen({ owner, decision, approver, created_at }) {
  return [h("span", exact(owner)), decision && h("span", exact(decidedBy(decision, approver))), when(created_at)];
}

const decidedBy = (decision, approver) => `${decision === "approve" ? "Approved" : "Denied"} by ${approver}`;

function origin({ call_id, owner, agent, session_id, created_at }) {
  return h(
    "p.origin.facts",
    h("span", exact(owner)),
    agent && agent !== "default" && h("span", `agent ${agent}`),
    session_id ? sessionLink(session_id, owner) : h("span", "direct call"),
    h("span", `call ${shortId(call_id)}`),
    when(created_at),
  );
}

function relatives({ owner, agent, delegated_by: ancestors, child_id, copied_from }) {
  const ancestor = (each) => [`${each.agent} (`, sessionLink(each.session_id, owner), ") → "];
  return [
    ancestors && h("p.origin", "Delegated: ", ancestors.map(ancestor), agent),
    child_id && h("p.origin", "Carried out in ", sessionLink(child_id, owner), "."),
    copied_from && h("p.origin", "Copied by a fork. The call belongs to ", sessionLink(copied_from), "."),
  ];
}

const lostDecision = ({ lost }) =>
  lost && h("p.warning", { role: "alert" }, `Your ${lost} was not applied, because the call changed. Check it again.`);

function outcome(call, brief) {
  const { result, lost } = call;
  const told = [verdict(call), failure(call), finding(call)].filter(Boolean).join(" ");
  const doubt = call.status === "uncertain" ? "Check its effect by hand." : "Its effect may be partial.";
  const stressed = [result?.uncertain && !call.review && doubt, lost && `Your ${lost} was not applied.`];
  const alerts = stressed.map((text) => text && h("strong", { role: "alert" }, ` ${text}`));
  return [
    !brief && result?.output && h("section.output", h("h3", "Result"), fields(result.output, excerpt)),
    (told !== "" || brief || lost) && h("p.verdict", h("span", prose(told), alerts)),
  ];
}

function verdict({ decision, approver, reason, edited_by, grant_id }) {
  if (!decision) return null;
  const how = (edited_by && ", with edited arguments") || (grant_id && ", who had it remembered") || "";
  return `${decidedBy(decision, approver)}${how}${reason ? `: ${stopped(reason)}` : "."}`;
}

function failure({ decision, result }) {
  const error = result?.error;
  return error && !(decision && error.code === "denied") && sentence(error.message);
}

function finding({ review }) {
  if (!review) return null;
  const found = review.finding === "happened" ? "it happened" : "it did not happen";
  return `Reviewed by ${review.reviewer}: ${found}.${review.note ? ` ${stopped(review.note)}` : ""}`;
}

function excerpt(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  if (text.length <= OUTPUT_CHARACTERS) return prose(text);
  const showAll = button(`Show all ${count(text.length, "character")}`, () => fill(shown, prose(text)), ".quiet");
  const shown = h("div", prose(text.slice(0, OUTPUT_CHARACTERS).toWellFormed()), "…\n", showAll);
  return shown;
}
