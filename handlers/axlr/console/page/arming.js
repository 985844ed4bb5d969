// An Approve button that acts only on a press that was meant for it.
//
// It is disarmed for a moment when it appears, and whenever the page moves it. If it lands under a resting pointer,
// the first click only draws attention to it. The user's own scrolling disarms nothing. A held key and the second
// half of a double click never count.

import { h } from "./dom.js";

const SETTLE_MILLISECONDS = 600;
const SAMPLE_MILLISECONDS = 100;
let pointer = null;

addEventListener("pointermove", (event) => (pointer = event.pointerType === "touch" ? null : event), { passive: true });

/** `hint` is told why a press did not count. */
export function approveButton(approve, hint) {
  const element = h("button.primary.approve", { type: "button", "aria-disabled": "true" }, "Approve");
  let last = null;
  let stillSince = Infinity;
  let underPointer = false;

  function armed() {
    const now = place(element);
    if (!last || shifted(last, now)) {
      stillSince = performance.now();
      underPointer = true;
    }
    last = now;
    underPointer &&= covers(now.box, pointer);
    return performance.now() - stillSince >= SETTLE_MILLISECONDS;
  }

  const sampling = setInterval(() => {
    if (!element.isConnected) return clearInterval(sampling);
    const disarmed = String(!armed());
    if (element.ariaDisabled !== disarmed) element.ariaDisabled = disarmed;
  }, SAMPLE_MILLISECONDS);

  element.addEventListener("keydown", (event) => event.repeat && event.key !== "Tab" && event.preventDefault());
  element.addEventListener("click", (event) => {
    const byPointer = event.detail > 0;
    if (armed() && event.detail < 2 && !(byPointer && underPointer)) return approve();
    stillSince = performance.now();
    underPointer = false;
    element.ariaDisabled = "true";
    if (event.detail < 2) hint("This call has just moved here. Check it, then press Approve again.");
  });
  return element;
}

function place(element) {
  const box = element.getBoundingClientRect();
  const { scrollTop, scrollHeight, clientHeight } = element.closest(".scroller");
  return { box, top: box.top + scrollTop, room: scrollHeight - clientHeight };
}

/** It moved on the screen, and not by scrolling alone. */
function shifted(before, after) {
  const differ = (one, other) => Math.abs(one - other) > 2;
  const relaid = differ(before.top, after.top) || differ(before.room, after.room);
  return differ(before.box.left, after.box.left) || (relaid && differ(before.box.top, after.box.top));
}

const covers = (box, point) =>
  point !== null && point.x >= box.left && point.x <= box.right && point.y >= box.top && point.y <= box.bottom;
