// Getting in: by a link that `axlrctl console` printed, or by signing in.

import { enter, me, pause, read } from "./api.js";
import { button, fill, h } from "./dom.js";
import { attempt, sentence } from "./notices.js";
import { hosted, issuers, resumeSignIn, signedOut, signIn, signOut } from "./signin.js";
import { plain } from "./text.js";

const RETRY_MILLISECONDS = 2000;

export const linkToken = () => !hosted && location.hash.match(/^#token=(.*)/)?.[1];

/** Resolves once the caller is known, and has a role that the page can serve. */
export async function identify() {
  await (hosted ? bySignIn() : byLink());
  if (["session_client", "approver", "own_approver", "tool_operator"].some(me.has)) return;
  const leave = me.signOut && button("Sign out", me.signOut);
  await halt("No access", `${me.principal_id} has no role that the console can use.`, leave);
}

/** A used link still opens the console in a browser that has entered before. */
async function byLink() {
  let refusal;
  if (linkToken()) {
    refusal = await enter(linkToken()).catch((error) => error);
    history.replaceState(null, "", "/");
  }
  await ask((error) =>
    show(error.code === "locked" ? "The console is locked" : "No connection", (refusal ?? error).message),
  );
}

/** Straight after a sign-in, a refusal is shown: to sign in again unasked would never end. */
async function bySignIn() {
  me.signOut = () => {
    show("Signed out", "Reload the page to sign in again."); // at once, since the next page may never load
    signOut();
  };
  const returning = new URLSearchParams(location.search).has("state");
  if (!(await resumeSignIn().catch(offerSignIn))) await offerSignIn();
  await ask((error) =>
    error.code === "unauthenticated" ? offerSignIn(returning ? error : null) : show("No connection", error.message),
  );
}

async function ask(onRefusal) {
  for (;;) {
    try {
      return Object.assign(me, await read("GetInfo"));
    } catch (error) {
      await onRefusal(error);
      await pause(RETRY_MILLISECONDS);
    }
  }
}

async function offerSignIn(fault) {
  const offers = await issuers().catch((error) => halt("No connection", error.message));
  if (offers.length === 0) await halt("Nobody can sign in", "No entry of auth.issuers has a client_id.");
  if (offers.length === 1 && !fault && !signedOut()) fault = await signIn(offers[0]).catch((error) => error);
  const choice = (offer) =>
    button(
      `Sign in with ${plain(offer.id)}`,
      attempt(() => signIn(offer).catch(offerSignIn)),
      ".primary",
    );
  await halt("Sign in", fault?.message ?? "The console acts with your own roles.", offers.map(choice));
}

function show(heading, message, controls) {
  const content = [h("img", { src: "icon.svg", alt: "" }), h("h1", heading), h("p", sentence(message)), controls];
  fill(document.getElementById("app"), h("main", h("div.empty", content)));
}

/** Only loading a page leads on from here. */
function halt(...content) {
  show(...content);
  return new Promise(() => {});
}
