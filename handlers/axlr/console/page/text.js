// Text from models, tools and other people. A character that draws as nothing, or reorders others, is spelled out.

import { h } from "./dom.js";

const UNSEEN = /([[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n\t]]+)/v;
// The CR of a CRLF; wide and no-break spaces; keycaps and regional flags; and after a character outside ASCII, what
// shapes an emoji or a word.
const TYPOGRAPHY =
  /(\r(?=\n)|[\xa0\u2002-\u2009\u202f\u3000]|\p{Emoji_Keycap_Sequence}|\p{RGI_Emoji_Tag_Sequence}|(?<=[^\0-\x7f\u200c\u200d\ufe0e\ufe0f])(?:\ufe0f\u200d|[\u200c\u200d\ufe0e\ufe0f]))/v;
const EMOJI = /(\p{RGI_Emoji})/v;
const IN_EMOJI = /[\u200d\ufe0f\u{e007f}]/u;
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

/** For code that is only read. Nothing but a whole emoji may hold an invisible character. */
export const code = (text) => (IN_EMOJI.test(text) ? alternate(text.split(EMOJI), exact, same) : exact(text));

/** As `exact`, where there can be no elements. */
export const plain = (text) => alternate(text.split(UNSEEN), same, spell).join("");

/** As `prose`, where there can be no elements: for a title or a name. */
export const label = (text) => alternate(text.split(TYPOGRAPHY), plain, same).join("");

/** The first characters as a reader counts them, so that no emoji is cut in two. */
export const opening = (text, most) =>
  Array.from(GRAPHEMES.segment(text.slice(0, 16 * most)), ({ segment }) => segment)
    .slice(0, most)
    .join("")
    .toWellFormed();

/** With a full stop, unless it ends in one or the like, so that another sentence can follow. */
export const stopped = (text) => (/(^|[\p{Sentence_Terminal}…]["”')]?)$/u.test(text.trim()) ? text : `${text.trim()}.`);

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const shortId = (id) => id.slice(-8);

/** The time of day for today, and otherwise the date. */
export function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const shown = (today ? CLOCK : CALENDAR).format(date);
  return h("time", { datetime: time, title: FULL.format(date) }, shown);
}

const GRAPHEMES = new Intl.Segmenter();
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
