// Text from models, tools and other people. A character that draws as nothing, or reorders others, is spelled out.

import { h } from "./dom.js";

const UNSEEN = /([[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n\t]]+)/v;
// The CR of a CRLF; wide and no-break spaces; and after a character outside ASCII, what shapes an emoji or a word.
const TYPOGRAPHY =
  /(\r(?=\n)|[\xa0\u2002-\u2009\u202f\u3000]|(?<=[^\0-\x7f\u200c\u200d\ufe0f])(?:\ufe0f\u200d|[\u200c\u200d\ufe0f]))/u;
const FENCED = /^```[\w+#-]*\r?\n([^]*?)\r?\n```[ \t]*(?:\r?\n|$)/m;
const MOST_MARKS = 2000;

const spell = (run) =>
  Array.from(run, (each) => `‹U+${each.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`).join("");

const alternate = (parts, even, odd) => parts.map((part, index) => (index % 2 ? odd : even)(part));
const same = (text) => text;

/** For what a decision rests on. Past `MOST_MARKS` the spellings lose their highlight, and nothing else. */
export function exact(text) {
  const parts = text.split(UNSEEN);
  if (parts.length > 2 * MOST_MARKS) return alternate(parts, same, spell).join("");
  return alternate(parts, same, (run) => h("mark.unseen", { title: "Invisible characters" }, spell(run)));
}

/** For what is only read, never run. */
export const prose = (text) => alternate(text.split(TYPOGRAPHY), exact, same);

/** For a title or an option, where there can be no elements. */
export const plain = (text) => alternate(text.split(UNSEEN), same, spell).join("");

/** Prose whose code is set in a fixed width. All other markup stays as it was typed. */
export function answer(text) {
  const inline = (part) => alternate(part.split(/`([^`\n]+)`/), prose, (code) => h("code", exact(code)));
  const paragraphs = (part) =>
    part.trim() !== "" && h("p.prose", { dir: "auto" }, inline(part.replace(/^\n+/, "").trimEnd()));
  return alternate(text.split(FENCED), paragraphs, (code) => h("pre.exact", exact(code)));
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const shortId = (id) => id.slice(-8);

/** The time of day for today, and otherwise the date. */
export function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const shown = (today ? CLOCK : CALENDAR).format(date);
  return h("time", { datetime: time, title: FULL.format(date) }, shown);
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
