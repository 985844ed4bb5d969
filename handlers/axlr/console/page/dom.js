// Building elements. A string child is always a text node: nothing on this page parses markup.

/** `h("button.quiet", { onclick }, "Label")`. Attributes and children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (present(child)) element.append(child);
  return element;
}

export const button = (label, onclick, style = "") => h(`button${style}`, { type: "button", onclick }, label);

/** A function that redraws `element` only when its data has changed, so that focus and selection survive a poll. */
export function painter(element, draw) {
  let painted;
  return (...data) => {
    const next = JSON.stringify(data);
    if (next !== painted) fill(element, draw(...data));
    painted = next;
  };
}

const present = (value) => value != null && value !== false;
