// The prompt box, with its attachments and the choice of agent, model and effort.

import { me, read } from "./api.js";
import { button, fill, h, painter } from "./dom.js";
import { Draft } from "./drafts.js";
import { attach, size } from "./files.js";
import { askFor, attempt, patiently } from "./notices.js";
import { label, plain } from "./text.js";

// No model's name starts with a space.
const ANOTHER = " another";

const isBusy = ({ status, packing, pending, awaiting }) =>
  status === "streaming" || Boolean(packing) || pending.length + awaiting.length > 0;

export class Composer {
  #text = h("textarea", { rows: 2, "aria-label": "Prompt", dir: "auto" });
  #agents = select("Agent", (agent) => this.#pick({ agent, model: undefined, effort: undefined }));
  #models = select("Model", (model) => this.#chooseModel(model));
  #efforts = select("Reasoning effort", (effort) => this.#pick({ effort }));
  #when = select("When the model gets it", () => {});
  #picker = h("input", { type: "file", multiple: true, hidden: true, "aria-label": "Files to attach" });
  #attach = button("Attach", () => this.#picker.click(), ".quiet");
  #chips = h("div.chips");
  #trouble = h("p.trouble", { role: "status" });
  #send = h("button.primary");
  #cancel;
  #deliver;
  #draft;
  /** Apart from the draft, which is written at every key. */
  #files;
  #adding = Promise.resolve();
  #submission = null;
  #listed = { models: [], agents: [] };
  /** Null in a new session. */
  #session = null;
  #paintChips = painter(this.#chips, (files, sending) =>
    files.map((file, index) => {
      const remove = button("×", () => this.#keepFiles(this.#attached.toSpliced(index, 1)), ".quiet");
      Object.assign(remove, { ariaLabel: `Remove ${label(file.name)}`, disabled: sending });
      return h("span.chip", `${label(file.name)} · ${size(file.size)}`, remove);
    }),
  );

  /**
   * `send` gets `{key, prompt, attachments, when, agent, model, effort}`, and gets the same again until there is an
   * answer. What the user did not pick is undefined. Without `cancel` the box is for a new session.
   */
  constructor(name, send, cancel) {
    const text = this.#text;
    [this.#draft, this.#files, this.#deliver] = [new Draft(name), new Draft(`${name} files`), send];
    text.value = this.#draft.fields.text ?? "";
    text.addEventListener("input", () => this.#draft.keep({ text: text.value }));
    text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!event.repeat) this.element.requestSubmit();
    });
    const stop = attempt(() => {
      this.focus(); // the button is about to go, and typing must not reach the shortcuts
      return cancel();
    });
    this.#cancel = button("Cancel turn", stop);
    this.#when.offer({ next_step: "At the next step", after_turn: "After this turn" }, "next_step");
    const choices = [this.#agents, this.#models, this.#efforts, this.#when].map(({ element }) => element);
    const bar = h("div.toolbar", this.#attach, this.#picker, choices, h("span.grow"), this.#cancel, this.#send);
    this.element = h(
      "form.composer",
      { onsubmit: attempt(() => (this.#submission = this.#submit())) },
      this.#chips,
      text,
      this.#trouble,
      bar,
    );
    this.#picker.addEventListener("change", () => {
      this.#addFiles(this.#picker.files);
      this.#picker.value = "";
    });
    this.#paint();
    this.#list("models", "ListModels", { limit: 1000 });
    if (cancel) return;
    this.#list("agents", "ListAgents");
    queueMicrotask(() => this.#resume());
  }

  focus() {
    this.#text.focus();
  }

  /** Takes the files that are pasted or dropped anywhere in `view`. The browser would open one that missed the box. */
  takeFiles(view) {
    view.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
    for (const type of ["paste", "drop"]) {
      view.addEventListener(type, (event) => {
        const { files, types } = event.clipboardData ?? event.dataTransfer;
        // An office program copies text together with a picture of it.
        if (!files.length || (type === "paste" && types.includes("text/plain") && types.includes("text/html"))) return;
        event.preventDefault();
        if (!this.#draft.fields.sending && !this.element.hidden) this.#addFiles(files);
      });
    }
    return view;
  }

  show(session) {
    const first = !this.#session;
    this.#session = session;
    this.#paint();
    if (first) this.#resume();
  }

  /** Sends a prompt that was not typed here, and leaves the draft alone. */
  async say(prompt) {
    // A turn can fail before the reply to its prompt is here.
    if (this.#draft.fields.sending?.typed) await Promise.allSettled([this.#submission]);
    if (this.#draft.fields.sending) return;
    this.#draft.keep({ sending: { ...this.#request(prompt), typed: false } });
    this.#resume();
  }

  get #attached() {
    return this.#files.fields.attached ?? [];
  }

  #resume() {
    if (this.#draft.fields.sending) this.element.requestSubmit();
  }

  #request(prompt) {
    const { model, effort, agent } = this.#draft.fields;
    const key = crypto.randomUUID();
    if (!this.#session) {
      return { key, prompt, effort, agent: this.#agents.value || agent, model: this.#models.value || undefined };
    }
    return isBusy(this.#session) ? { key, prompt, when: this.#when.value } : { key, prompt, model, effort };
  }

  /** The request stays in the draft until the server has answered, so even after a reload it goes under its key. */
  async #submit() {
    const text = this.#text;
    await this.#adding; // a file that was dropped just now goes too
    if (!this.#draft.fields.sending && !text.value.trim()) return;
    const sending = this.#draft.fields.sending ?? { ...this.#request(text.value), typed: true };
    const files = sending.typed ? this.#attached.map(({ name, media_type, data }) => ({ name, media_type, data })) : [];
    this.#pick({ sending });
    this.focus();
    try {
      const deliver = () => this.#deliver({ ...sending, attachments: files.length ? files : undefined });
      const waiting = () => fill(this.#trouble, "No reply yet. Trying again; it will not be sent twice.");
      await patiently(deliver, this.element, waiting);
    } catch (error) {
      this.#pick({ sending: undefined });
      throw error;
    } finally {
      fill(this.#trouble);
    }
    if (sending.typed) {
      if (text.value.startsWith(sending.prompt)) text.value = text.value.slice(sending.prompt.length);
      this.#keepFiles([]);
    }
    const used = sending.when ? {} : { model: undefined, effort: undefined };
    this.#pick({ ...used, text: text.value, sending: undefined });
  }

  /** One batch after another, since each adds to what the one before has left. */
  #addFiles(list) {
    const files = [...list];
    const add = attempt(async () => this.#keepFiles(await attach(this.#attached, files)));
    this.#adding = this.#adding.finally(add);
  }

  #keepFiles(attached) {
    this.#files.keep({ attached });
    this.#paint();
  }

  #pick(changes) {
    this.#draft.keep(changes);
    this.#paint();
  }

  #list(name, verb, parameters) {
    attempt(async () => {
      this.#listed[name] = (await patiently(() => read(verb, parameters), this.element))[name];
      this.#paint();
    })();
  }

  async #chooseModel(picked) {
    const model = picked === ANOTHER ? await askFor("Another model", "Its name at the provider", "", 256) : picked;
    this.#pick(model ? { model, effort: undefined } : {});
  }

  #paint() {
    const [session, picked, { models, agents }] = [this.#session, this.#draft.fields, this.#listed];
    const [busy, sending] = [Boolean(session) && isBusy(session), Boolean(picked.sending)];
    const agent = agents.find(({ id }) => id === (picked.agent ?? "default")) ?? agents[0];
    const usual = session?.model || agent?.model || me.default_model || models[0]?.id || "";
    const model = picked.model ?? usual;
    const own = model === usual ? session?.reasoning_effort : undefined;
    const levels = models.find(({ id }) => id === model)?.effort_levels ?? [own, picked.effort].filter(Boolean);
    const effort = picked.effort ?? session?.reasoning_effort;
    const names = [...models.map(({ id }) => id), usual, model];
    const agentIds = agents.map(({ id }) => id);
    this.#agents.offer(named(agentIds, "Agent"), agent?.id, agents.length < 2);
    this.#agents.element.title = label(agent?.description ?? "");
    this.#models.offer({ ...named(names, "Model"), ...(!usual && { "": "Choose a model" }), [ANOTHER]: "Another model…" }, model, busy);
    this.#efforts.offer(named(["", ...levels], "Effort"), levels.includes(effort) ? effort : "", busy || !levels.length);
    this.#when.element.hidden = this.#cancel.hidden = !busy;
    this.#cancel.textContent = session?.packing ? "Stop packing" : "Cancel turn";
    this.#send.textContent = sending ? "Sending…" : "Send";
    this.#send.ariaDisabled = this.#attach.disabled = sending;
    this.#text.placeholder = busy ? "Write a message for the running turn" : "Write a prompt";
    this.#paintChips(
      this.#attached.map(({ name, size }) => ({ name, size })),
      sending,
    );
  }
}

/** A closed select shows only its option, so each option says what it is a choice of. */
const named = (names, kind) => Object.fromEntries(names.map((name) => [name, `${kind}: ${plain(name) || "default"}`]));

function select(name, onpick) {
  const element = h("select", { "aria-label": name, onchange: attempt(() => onpick(element.value)) });
  const paint = painter(element, (options) =>
    Object.entries(options).map(([value, text]) => h("option", { value }, text)),
  );
  return {
    element,
    get value() {
      return element.value;
    },
    offer(options, value, hidden = false) {
      paint(options);
      Object.assign(element, { value, hidden });
    },
  };
}
