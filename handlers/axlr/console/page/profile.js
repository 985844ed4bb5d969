// What the caller's sessions tell the model about them.

import { command, read } from "./api.js";
import { fill, h } from "./dom.js";
import { attempt } from "./notices.js";

const TEXTS = [
  ["preferred_name", "What the model should call you", "input", 200],
  ["about", "What it should know about you", "textarea", 8000],
  ["response_preferences", "How it should answer", "textarea", 8000],
];
const CONSENT = [
  "A new context gets the title, date and first 200 characters of your ten pinned and ten latest sessions, and so does the model's provider.",
  "Turning this on reads the sessions that you already have.",
  "Turning it off does not remove digests that were already given.",
  "Deleting a session does not erase such copies.",
];

export function profileView() {
  const about = h(
    "p",
    "A session takes this when its context begins: at the first prompt, and after a clear or a pack.",
  );
  const column = h("div.column", h("header.heading", h("h1", "Profile"), about));
  attempt(async () => column.append(form(await read("GetProfile"))))();
  return h("div.scroller", column);
}

function form(profile) {
  const inputs = TEXTS.map(([name, , tag, maxlength]) =>
    Object.assign(h(tag, { name, maxlength }), { value: profile[name] ?? "" }),
  );
  const share = h("input", { type: "checkbox", checked: profile.share_recent_sessions, "aria-describedby": "consent" });
  const state = h("span.aside", { role: "status" });
  const save = attempt(async () => {
    const texts = Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim() || null]));
    await command("UpdateProfile", { ...texts, share_recent_sessions: share.checked });
    fill(state, "Saved.");
  });
  return h(
    "form.profile",
    { onsubmit: save, oninput: () => fill(state) },
    inputs.map((input, index) => h("label.field", TEXTS[index][1], input)),
    h(
      "div.consent",
      h("label", share, "Share my recent sessions with the model"),
      h(
        "ul",
        { id: "consent" },
        CONSENT.map((line) => h("li", line)),
      ),
    ),
    h("footer", h("button.primary", "Save"), state),
  );
}
