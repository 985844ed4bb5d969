// The keyboard. No plain key decides a call, so typing in the wrong place decides nothing.

import { h } from "./dom.js";
import { dialog } from "./notices.js";

const go = (place) => () => document.querySelector(`nav a[href="#/${place}"]`)?.click();
const SHORTCUTS = {
  i: ["Inbox", go("inbox")],
  n: ["New session", go("new")],
  "/": ["Search", go("search")],
  p: ["The prompt box", () => document.querySelector(".composer textarea")?.focus()],
  j: ["The next waiting call", () => step(1)],
  k: ["The previous waiting call", () => step(-1)],
  d: ["Write a reason; Enter then denies", () => focusedCall()?.querySelector(".decision input")?.focus()],
  "?": ["This list", showKeys],
};
const OTHER_KEYS = {
  "Ctrl+Enter": "Approve the call that j or k selected",
  Enter: "Send the prompt; Shift+Enter starts a new line",
  Esc: "Leave a text box",
};

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    const { key, target, repeat } = event;
    const chord = event.ctrlKey || event.metaKey;
    if (document.querySelector("dialog")) return;
    if (target.matches("input, textarea, select")) {
      if (key === "Escape") (focusedCall()?.firstChild ?? document.querySelector("main")).focus();
    } else if (key === "Enter" && chord && target.matches(".call > summary")) {
      event.preventDefault();
      if (!repeat && focusedCall().open) focusedCall().querySelector(".approve")?.click();
    } else if (!chord && !event.altKey && Object.hasOwn(SHORTCUTS, key)) {
      event.preventDefault();
      SHORTCUTS[key][1]();
    }
  });
}

export function showKeys() {
  const meanings = [
    ...Object.entries(SHORTCUTS).map(([key, [meaning]]) => [key, meaning]),
    ...Object.entries(OTHER_KEYS),
  ];
  dialog(
    "Keys",
    h(
      "dl.keys",
      meanings.map(([key, meaning]) => [h("dt", h("kbd", key)), h("dd", meaning)]),
    ),
  );
}

const focusedCall = () => document.activeElement.closest(".call");

function step(direction) {
  const current = focusedCall();
  const calls = [...document.querySelectorAll(".call")].filter(
    (call) => call === current || call.dataset.status === "pending_approval",
  );
  const next = current ? calls[calls.indexOf(current) + direction] : calls[0];
  next?.firstChild.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}
