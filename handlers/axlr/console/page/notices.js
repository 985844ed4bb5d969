// What interrupts the user: passing messages, outages and dialogs. None of them moves the page beneath.

import { pause, Refusal } from "./api.js";
import { button, fill, h } from "./dom.js";
import { label, stopped } from "./text.js";

const TOAST_MILLISECONDS = 8000;
const RETRY_MILLISECONDS = 1000;
const NO_REPLY = new Set(["closed", "unreachable", "server_stopping"]);
const outages = new Map();
let toastTimer;

export function toast(message) {
  const element = document.getElementById("toast");
  fill(element, sentence(message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), TOAST_MILLISECONDS);
}

/** An event handler that runs once at a time, and shows its failure. */
export function attempt(action) {
  let running = false;
  return async (event) => {
    event?.preventDefault();
    if (running) return;
    running = true;
    try {
      await action(event);
    } catch (error) {
      toast(error.message);
      if (!(error instanceof Refusal)) throw error;
    } finally {
      running = false;
    }
  };
}

/** A command that fails so may or may not have happened. */
export const isUnanswered = (error) => NO_REPLY.has(error.code);

/** Repeats `action` until the server answers. If `element` leaves the page first, it never settles. */
export async function patiently(action, element, onWaiting) {
  do {
    try {
      return await action();
    } catch (error) {
      if (!isUnanswered(error)) throw error;
      onWaiting?.();
      await pause(RETRY_MILLISECONDS);
    }
  } while (element.isConnected);
  return new Promise(() => {});
}

/** A repeated action whose failure is on show until it works again. */
export function watched(action) {
  return async () => {
    try {
      await action();
      outages.delete(action);
    } catch (error) {
      const passing = !["closed", "locked", "forbidden"].includes(error.code);
      outages.set(action, passing ? `${error.message}. Trying again…` : error.message);
      if (!(error instanceof Refusal)) reportError(error);
    }
    const [message = ""] = outages.values();
    const element = document.getElementById("outage");
    if (element.textContent !== sentence(message)) fill(element, sentence(message));
  };
}

export const sentence = (message) =>
  label(stopped(message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase())));

/** Resolves to whether the user chose `action`. Without one, the dialog only informs. It ends with its view. */
export function dialog(title, content, action, style = ".primary") {
  const close = (value) => () => element.close(value);
  const form = h(
    "form",
    { onsubmit: attempt(close("yes")) },
    h("h2", title),
    content,
    h("footer", button(action ? "Cancel" : "Close", close("")), action && h(`button${style}`, action)),
  );
  const element = h("dialog", { "aria-label": title }, form);
  document.body.append(element);
  element.showModal();
  const leave = close("");
  addEventListener("hashchange", leave);
  return new Promise((resolve) => {
    element.addEventListener("close", () => {
      removeEventListener("hashchange", leave);
      element.remove();
      resolve(element.returnValue === "yes");
    });
  });
}

/** Resolves to a line of text, or to null if the user cancels. */
export async function askFor(title, label, value, maxlength) {
  const input = h("input", { value, maxlength, autofocus: true, onfocus: () => input.select() });
  return (await dialog(title, h("label.field", label, input), "Save")) ? input.value.trim() : null;
}
