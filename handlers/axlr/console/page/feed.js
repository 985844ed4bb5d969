// One session, kept up to date. It draws nothing.
//
// Its state is always that of one sequence number: a window of stored messages, the last event that is not a delta (the
// milestone), and the deltas since. Deltas before a milestone are either in a stored message or, at `turn.restarted`,
// void. So a delta is appended, and anything else, a lost connection included, is met by reading the session again.

import { command, events, pause, read } from "./api.js";

export const PAGE = 60;
const MOST_EVENTS = 256;
const RETRY_MILLISECONDS = 1000;
const FINAL = new Set(["not_found", "forbidden", "invalid_id"]);

/** What a running call reports. */
const isReport = (event) => event.type === "tool.output" || event.type === "tool.progress";
const isDelta = (event) => event.type.endsWith(".delta") || isReport(event);
/** These may fall among a step's deltas or after an ending, and change neither. */
const isAside = (event) => event.type === "input.queued" || event.type === "input.withdrawn";

export class Feed {
  session = null;
  milestone = null;
  /** Of the whole session, oldest first. */
  marks = [];
  #sequence = 0;
  #queue = Promise.resolve();
  #lastCommand = null;
  #view;
  /** The window is the messages after `first`, through `last`. */
  first = 0;
  last = 0;

  /** `view` has `reset`, `prepend`, `synced`, `streamed` and `lost`. */
  constructor(id, view) {
    this.id = id;
    this.#view = view;
  }

  get atEnd() {
    return this.last >= this.session.message_count;
  }

  /** A browser has six connections for a host, so a hidden tab gives its stream up. */
  async follow(around, signal) {
    while (!signal.aborted) {
      const round = new AbortController();
      const over = AbortSignal.any([signal, round.signal]);
      document.addEventListener("visibilitychange", () => round.abort(), { signal: over });
      try {
        await (this.session ? this.sync() : this.open(around));
        if (document.hidden && !over.aborted) await new Promise((resolve) => over.addEventListener("abort", resolve));
        for await (const batch of events(this.id, this.#sequence, over)) await this.#inTurn(() => this.#take(batch));
      } catch (error) {
        if (FINAL.has(error.code)) return this.#view.lost(error);
        if (!error.code && !(error instanceof TypeError)) reportError(error);
      }
      if (!over.aborted) await pause(RETRY_MILLISECONDS);
      round.abort();
    }
  }

  /** Puts the window around a message, or at the end. */
  open(around) {
    return this.#inTurn(() => this.#open(around));
  }

  sync() {
    return this.#inTurn(() => this.#sync(this.atEnd));
  }

  later() {
    return this.#inTurn(() => this.#sync(true));
  }

  earlier() {
    return this.#inTurn(async () => {
      const start = Math.max(this.first - PAGE, 0);
      const messages = [];
      while (start + messages.length < this.first) {
        const after = start + messages.length;
        const page = await this.#read(after, this.first - after);
        if (!page.messages.length) return;
        messages.push(...page.messages);
      }
      this.first = start;
      this.#view.prepend(messages);
    });
  }

  /** A command at the revision on show after the user's last one. With `anyRevision`, at whichever is current. */
  command(verb, parameters = {}, { anyRevision = false } = {}) {
    return (this.#lastCommand = this.#command(verb, parameters, anyRevision));
  }

  async #command(verb, parameters, anyRevision) {
    if (!anyRevision) await Promise.allSettled([this.#lastCommand]);
    try {
      const { revision } = anyRevision ? await this.#read(0, 0) : this.session;
      return await command(verb, { session_id: this.id, expected_revision: revision, ...parameters });
    } catch (error) {
      if (error.code === "stale_revision") error.message = "The session has just changed. Look at it, and try again.";
      throw error;
    } finally {
      await this.sync().catch(() => {}); // `follow` tries again, and the command's own outcome is what matters here
    }
  }

  #inTurn(action) {
    const done = this.#queue.then(action);
    this.#queue = done.catch(() => {});
    return done;
  }

  #read(after, most, marks_after) {
    return read("GetSession", { session_id: this.id, after_message: after, max_messages: most, marks_after });
  }

  async #open(around) {
    const { message_count } = await this.#read(0, 0);
    const end = Math.min((around ?? Infinity) + PAGE / 2, message_count);
    this.first = this.last = Math.max(end - PAGE, 0);
    this.marks = [];
    this.#sequence = 0;
    this.#view.reset();
    await this.#sync(true, end === message_count);
  }

  async #take(batch) {
    const fresh = batch.filter((event) => event.sequence > this.#sequence);
    if (!fresh.every(isDelta)) return this.#sync(this.atEnd, this.atEnd, fresh.filter(isReport));
    this.#sequence = fresh.at(-1)?.sequence ?? this.#sequence;
    this.#view.streamed(fresh);
  }

  /** With `extend` the window gains a page, and with `toEnd` as many as there are. No message holds `reports`. */
  async #sync(extend, toEnd = this.atEnd, reports = []) {
    const messages = [];
    let session;
    do {
      session = await this.#read(this.last + messages.length, extend ? PAGE : 0, this.#sequence);
      messages.push(...session.messages);
    } while (toEnd && session.next_after_message != null);
    if (session.message_count < this.last) return this.#open(); // the server was restored from a backup
    const recent = await this.#sinceMilestone(session.last_sequence);
    this.session = session;
    this.marks.push(...session.marks);
    this.#sequence = session.last_sequence;
    this.last += messages.length;
    this.milestone = recent.length && !isDelta(recent[0]) ? recent.shift() : null;
    this.#view.synced(messages, session.status === "streaming" ? [...reports, ...recent] : []);
  }

  async #sinceMilestone(through) {
    let recent = [];
    for (let span = 1; through > 0; span = Math.min(span * 8, MOST_EVENTS)) {
      const start = Math.max(through - span, 0);
      const page = [];
      while (start + page.length < through) {
        const after = start + page.length;
        const reply = await read("StreamEvents", { session_id: this.id, after, max_events: through - after });
        if (!reply.events.length) await pause(RETRY_MILLISECONDS); // the server is stopping
        page.push(...reply.events);
      }
      const milestone = page.findLastIndex((event) => !isDelta(event) && !isAside(event));
      recent = page.slice(Math.max(milestone, 0)).concat(recent);
      through = milestone < 0 ? start : 0;
    }
    return recent.filter((event) => !isAside(event));
  }
}
