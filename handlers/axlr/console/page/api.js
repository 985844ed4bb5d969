// The verbs and the event stream, through the console's own server.

const ATTEMPTS = 3;
const PASSING = new Set(["unreachable", "server_stopping"]);

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** The caller, as GetInfo gives it. */
export const me = { roles: [], has: (role) => me.roles.includes(role) || me.roles.includes("admin") };

/** Tells of a `change`: a command has been accepted, so what is on show is out of date. */
export const commands = new EventTarget();

export async function enter(token) {
  const response = await post("/enter", {}, token);
  localStorage.setItem("credential", (await response.json()).credential);
}

export async function read(verb, parameters = {}) {
  for (let attempt = 1; ; attempt++) {
    try {
      return parse(await (await post(`/verbs/${verb}`, { body: JSON.stringify(parameters) })).text()).body;
    } catch (error) {
      if (!PASSING.has(error.code) || attempt === ATTEMPTS) throw error;
      await pause(200 * attempt);
    }
  }
}

/** Every attempt carries the same key, so a command whose answer was lost does not happen twice. */
export async function command(verb, parameters) {
  const reply = await read(verb, { ...parameters, idempotency_key: crypto.randomUUID() });
  commands.dispatchEvent(new Event("change"));
  return reply;
}

/** A session's events after a sequence number, in batches as they arrive, until the connection ends. */
export async function* events(sessionId, after, signal) {
  const response = await post(`/events/${sessionId}/${after}`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    if (lines.length) yield lines.map((line) => JSON.parse(line));
  }
}

/** Runs `action` now, then after each pause and each command, until `signal` aborts. Runs never overlap. */
export async function poll(action, milliseconds, signal) {
  let wake;
  commands.addEventListener("change", () => wake(), { signal });
  document.addEventListener("visibilitychange", () => wake(), { signal });
  while (!signal?.aborted) {
    const woken = new Promise((resolve) => (wake = resolve));
    await action();
    await Promise.race([woken, pause(document.hidden ? 5 * milliseconds : milliseconds)]);
  }
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** As `JSON.parse`, but an integer past 2^53 keeps its digits, for `JSON.stringify` to give back. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    return context ? JSON.rawJSON(context.source) : `about ${value}: this browser rounds such numbers`;
  });
}

async function post(path, options, secret = localStorage.getItem("credential")) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(secret)}` };
  const response = await fetch(path, { method: "POST", headers, ...options }).catch(() => {
    throw new Refusal({ code: "closed", message: "`axlrctl console` has ended. Run it again, and open its link." });
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Refusal((refusal.body ?? refusal).error ?? { code: "unreachable", message: `HTTP ${response.status}` });
}
