// Renders the contents of tables, logs, offsets and ledgers at one step.

import { createElement, createTable, openDialog } from "./dom.js";

/** A store with more rows shows only the most recently written ones. */
const MAX_ROWS = 12;

/**
 * Returns the rows of `store` after `eventCount` events, each with the event count at which it was written.
 * @param {Store} store
 * @param {number} eventCount
 */
function getRowsAt(store, eventCount) {
  /** @type {({ cells: string[], writtenAt: number } | null)[]} */
  const rows = [];
  /** @type {Map<string, number[]>} The indexes of the rows, keyed by their contents. */
  const indexesByKey = new Map();
  for (const edit of store.edits) {
    if (edit.after > eventCount) break;
    const index = (edit.old && indexesByKey.get(edit.old.join("\0"))?.pop()) ?? rows.length;
    rows[index] = edit.new && { cells: edit.new, writtenAt: edit.after };
    if (edit.new) {
      const key = edit.new.join("\0");
      (indexesByKey.get(key) ?? indexesByKey.set(key, []).get(key))?.push(index);
    }
  }
  return rows.filter((row) => row !== null);
}

/**
 * Opens a dialog with every row of a store, and the whole text of each cell.
 * @param {string} title
 * @param {string[]} columns
 * @param {string[][]} rows
 */
function openStoreDialog(title, columns, rows) {
  const rowElements = rows.map((cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell) => createElement("td", {}, cell)),
    ),
  );
  const content = [createElement("h3", {}, title), createTable(columns, rowElements)];
  openDialog(title, createElement("div", { class: "store whole", tabindex: "0" }, content), "Close");
}

/**
 * @param {Store[]} stores
 * @param {number} step
 */
export function renderStores(stores, step) {
  return stores.map((store) => {
    const rows = getRowsAt(store, step + 1);
    const latest = new Set(rows.toSorted((a, b) => a.writtenAt - b.writtenAt).slice(-MAX_ROWS));
    const rowElements = rows
      .filter((row) => latest.has(row))
      .map(({ cells, writtenAt }) => {
        const columns = cells.map((cell) => createElement("td", { title: cell }, cell));
        return createElement("tr", writtenAt === step + 1 ? { class: "changed" } : {}, columns);
      });
    const size = rows.length > MAX_ROWS ? `the latest ${MAX_ROWS} of ${rows.length.toLocaleString("en")}` : "";
    const name = [createElement("span", { class: "muted" }, `${store.service} / `), store.name];
    const title = `${store.service} / ${store.name}`;
    const click = () =>
      openStoreDialog(
        `${title} at step ${(step + 1).toLocaleString("en")}`,
        store.columns,
        rows.map((row) => row.cells),
      );
    const showAll = createElement("button", { class: "link", "aria-label": `Show all of ${title}`, click }, "show all");
    const heading = createElement(
      "h3",
      {},
      name,
      createElement("span", { class: "muted size" }, rows.length > 0 ? [size, " ", showAll] : "empty"),
    );
    return createElement(
      "section",
      { class: "store" },
      heading,
      rows.length > 0 && createTable(store.columns, rowElements),
    );
  });
}
