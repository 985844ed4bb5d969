// Beside a transcript: the session's children, the approvals that it remembers, and its workspace.

import { command, read } from "./api.js";
import { button, fill, h, painter } from "./dom.js";
import { bytesOf, download, size } from "./files.js";
import { attempt, patiently, sentence } from "./notices.js";
import { diff } from "./request.js";
import { sessionLink, titleOf } from "./sidebar.js";
import { code, count, exact } from "./text.js";

const MOST_CHILDREN = 200;
const PREVIEW_BYTES = 100_000;

export class Panel {
  #children = h("section");
  #grants = h("section");
  #changes = h("section");
  #files = h("section");
  #paintChildren = painter(this.#children, children);
  #paintGrants = painter(this.#grants, (grants) => this.#remembered(grants));
  #paintChanges = painter(this.#changes, changes);
  #feed;
  /** The folder or file that was asked for last. A reply about another is dropped. */
  #place = [];
  #viewing = false;
  /** The messages and status that what is on show was read at. */
  #readAt;

  constructor(feed) {
    this.#feed = feed;
    const sections = [this.#children, this.#grants, this.#changes, this.#files];
    this.element = h("aside.panel", { hidden: true, "aria-label": "Details" }, sections);
  }

  toggle() {
    this.element.hidden = !this.element.hidden;
    this.#readAt = undefined;
    this.show();
  }

  /** A hidden panel asks for nothing, since a comparison of a workspace is costly. */
  show() {
    if (this.element.hidden) return;
    const { grants, message_count, status } = this.#feed.session;
    this.#paintGrants(grants);
    attempt(() => patiently(() => this.#readChildren(), this.element))();
    const now = `${message_count} ${status}`;
    if (now !== this.#readAt) attempt(() => patiently(() => this.#readWorkspace(), this.element))();
    this.#readAt = now;
  }

  #read(verb, parameters) {
    return read(verb, { session_id: this.#feed.id, ...parameters });
  }

  async #readChildren() {
    const { sessions } = await read("ListSessions", { parent_id: this.#feed.id, limit: MOST_CHILDREN });
    const row = async (child) => ({ ...child, title: `${child.agent}: ${await titleOf(child)}` });
    this.#paintChildren(await Promise.all(sessions.map(row)));
  }

  async #readWorkspace() {
    try {
      if (!this.#viewing) await this.#open(this.#place).catch(() => this.#open([])); // it may have been removed
    } catch (error) {
      if (error.code !== "forbidden") throw error;
      return fill(this.#files, h("h2", "Files"), h("p.aside", sentence(error.message)));
    }
    this.#paintChanges((await this.#read("GetSessionChanges")).diff);
  }

  #remembered(grants) {
    const row = ({ grant_id, tool, approver, path, arguments_sha256 }) => {
      const withdraw = attempt(async () => {
        await command("WithdrawGrant", { session_id: this.#feed.id, grant_id });
        await this.#feed.sync();
      });
      const scope = [
        arguments_sha256 ? "One command" : "Any call",
        path && [" at ", exact(path)],
        ", by ",
        exact(approver),
      ];
      return h("div.row", h("div", h("code", exact(tool)), h("small", scope)), button("Withdraw", withdraw, ".quiet"));
    };
    return [h("h2", "Remembered approvals"), grants.length ? grants.map(row) : h("p.aside", "None.")];
  }

  /** `names` lead from the workspace to a folder or a file. */
  async #open(names) {
    const path = [".", ...names].join("/");
    this.#place = names;
    const page = await this.#read("GetSessionFile", { path });
    if (this.#place !== names) return;
    this.#viewing = !page.entries;
    const go = (text, to) =>
      button(
        text,
        attempt(() => this.#open(to)),
        ".quiet",
      );
    const trail = names.map((name, index) => ["/", go(exact(name), names.slice(0, index + 1))]);
    const entry = ({ name, type, size: bytes }) =>
      h(
        "div.row",
        go(exact(type === "folder" ? `${name}/` : name), [...names, name]),
        bytes != null && h("small", size(bytes)),
      );
    const listing = ({ entries, next_offset: offset }) => {
      const next = attempt(async () => more.replaceWith(listing(await this.#read("GetSessionFile", { path, offset }))));
      const more = button("Show more", next, ".quiet");
      return h("div", entries.map(entry), offset != null && more, !entries.length && h("p.aside", "It is empty."));
    };
    const save = attempt(async () => download(names.at(-1), await this.#whole(path)));
    fill(
      this.#files,
      h("h2", "Files", !page.entries && button(`Download ${size(page.size)}`, save, ".quiet")),
      names.length > 0 && h("p.trail", go("Workspace", []), trail),
      page.entries ? listing(page) : preview(page),
    );
  }

  async #whole(path) {
    const parts = [];
    for (let offset = 0; offset != null;) {
      const page = await this.#read("GetSessionFile", { path, offset });
      parts.push(bytesOf(page.data));
      offset = page.next_offset;
    }
    return parts;
  }
}

const children = (rows) => rows.length > 0 && [h("h2", "Delegated tasks"), rows.map(sessionLink)];

function preview({ data, size: total }) {
  const bytes = bytesOf(data).subarray(0, PREVIEW_BYTES);
  if (bytes.includes(0)) return h("p.aside", "This file is not UTF-8 text.");
  const text = new TextDecoder().decode(bytes, { stream: bytes.length < total });
  return [
    h("pre.exact", code(text)),
    bytes.length < total && h("p.aside", `The first ${size(bytes.length)} are shown.`),
  ];
}

/** Every line of a hunk has a prefix, so only a file's header begins with `diff --git`. */
function changes(patch) {
  const files = patch.split(/(?<=\n)(?=diff --git )/).filter(Boolean);
  const save = button("Download patch", () => download("changes.patch", [patch]), ".quiet");
  if (!files.length) return [h("h2", "Changes"), h("p.aside", "None.")];
  return [h("h2", `Changes in ${count(files.length, "file")}`, save), files.map(changedFile)];
}

function changedFile(text) {
  const name = text.slice(0, text.indexOf("\n")).replace(/^diff --git a\/(.*) b\/\1$/, "$1");
  const hunks = text.indexOf("\n--- ") + 1;
  const draw = () =>
    fill(body, hunks ? diff(text.slice(hunks)) : h("pre.exact", exact(text.split("GIT binary patch")[0])));
  const body = h("div");
  return h("details.change", { ontoggle: draw }, h("summary.exact", exact(name)), body);
}
