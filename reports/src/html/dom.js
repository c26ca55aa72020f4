// DOM helpers. Strings are inserted only as text nodes, so user-supplied text is never parsed as HTML.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | ((event: Event) => void)>} attributes A function value is an event listener.
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 */
export function createTable(headings, rows) {
  const head = headings.map((heading) => createElement("th", { scope: "col" }, heading));
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, head)),
    createElement("tbody", {}, rows),
  );
}

/**
 * Opens a modal dialog, which is removed when it closes.
 * @param {string} label
 * @param {HTMLElement} content
 * @param {string} closeLabel
 */
export function openDialog(label, content, closeLabel) {
  const dialog = createElement(
    "dialog",
    { "aria-label": label, closedby: "any", close: () => dialog.remove() },
    content,
    createElement("button", { click: () => dialog.close() }, closeLabel),
  );
  document.body.appendChild(dialog).showModal();
  return dialog;
}

/** @param {number} micros Simulated time. */
export function formatTimestamp(micros) {
  const seconds = micros / 1e6;
  if (seconds < 1) return `${(micros / 1e3).toFixed(1)} ms`;
  if (seconds < 1e3) return `${seconds.toFixed(3)} s`;
  return seconds < 1e4 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
